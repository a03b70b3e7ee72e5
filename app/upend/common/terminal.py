"""Control characters from files, names and error messages are escaped before they reach a terminal."""

import io
import os
import re
import sys
from collections.abc import Buffer
from typing import TextIO

_CONTROL_CHARACTER = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f]|\r(?!\n)"  # C0, except tabs and line endings
    r"|[\x7f-\x9f\udc80-\udc9f]"  # DEL and C1, also as bytes that are not UTF-8
    r"|[\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]"  # bidirectional controls and Unicode line breaks
)


def escape_control_characters(text: str) -> str:
    r"""Replace each control character with `\uXXXX`, which preserves the value of JSON."""
    return _CONTROL_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


class _EscapingBuffer(io.BufferedIOBase):
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    @property
    def name(self) -> str:
        return self._stream.name

    def write(self, data: Buffer) -> int:
        content = bytes(data)
        text = escape_control_characters(content.decode(errors="surrogateescape"))
        self._stream.buffer.write(text.encode(errors="surrogateescape"))
        return len(content)

    def writable(self) -> bool:
        return True

    def flush(self) -> None:
        self._stream.flush()

    def fileno(self) -> int:
        return self._stream.fileno()

    def isatty(self) -> bool:
        return self._stream.isatty()


class EscapingStream(io.TextIOWrapper):
    """Escapes all that is written to it or to its `buffer`. `unescaped` is for cursor movement and styles."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__(
            _EscapingBuffer(stream),
            stream.encoding,
            errors="backslashreplace",
            line_buffering=bool(stream.line_buffering or getattr(stream, "write_through", False)),
            write_through=True,
        )
        self.unescaped = stream


def sanitize_standard_streams() -> None:
    """Wrap `sys.stdout` and `sys.stderr`. Every process calls this first, before it imports tyro."""
    # The colours of tracebacks, argparse and tyro would be printed as escaped text.
    os.environ.update(PYTHON_COLORS="0", PYTHON_TYRO_ANSI_CODES="False")
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream and not isinstance(stream, EscapingStream):
            setattr(sys, name, EscapingStream(stream))
