"""A rich console that escapes control characters in text, and passes its own control codes."""

from collections.abc import Iterable
from typing import IO, Any, override

import rich
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.text import Text

from upend.common.terminal import EscapingStream, escape_control_characters


class EscapingConsole(Console):
    @property
    @override
    def file(self) -> IO[str]:
        stream = super().file
        return stream.unescaped if isinstance(stream, EscapingStream) else stream

    @file.setter
    def file(self, new_file: IO[str]) -> None:
        self._file = new_file

    @override
    def render_str(self, text: str, **options: Any) -> Text:
        """Escape before the layout, so that a table measures what it will print."""
        return super().render_str(escape_control_characters(text), **options)

    @override
    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            yield (
                segment if segment.control else segment._replace(text=escape_control_characters(segment.text))
            )


def install_global_console() -> None:
    """Make the console of `rich.print` and of progress bars an `EscapingConsole`."""
    # rich has no setter for it, and `rich.reconfigure` replaces its attributes but keeps its class.
    rich.get_console().__class__ = EscapingConsole
