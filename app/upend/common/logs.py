"""Logging to standard error: one JSON object per line, or plain text at a terminal."""

import json
import logging
import os
import queue
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from upend.common.terminal import escape_control_characters, sanitize_standard_streams

_STDERR_DESCRIPTOR = 2
MAX_QUEUED_LINES = 10_000
FLUSH_TIMEOUT_S = 1.0
FLUSH_POLL_INTERVAL_S = 0.005


def log_event(log: logging.Logger, message: str, level: int = logging.INFO, **fields: Any) -> None:
    """Log `message`, a fixed and searchable phrase, with those `fields` that are not None."""
    log.log(
        level, message, extra={"fields": {name: value for name, value in fields.items() if value is not None}}
    )


class _LineFormatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        header = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage().strip(),
        }
        fields = getattr(record, "fields", {})
        traceback = {"traceback": self.formatException(record.exc_info)} if record.exc_info else {}
        if self._as_json:
            return json.dumps(header | fields | traceback, default=str)
        line = " ".join((*header.values(), *(f"{name}={value!r}" for name, value in fields.items())))
        return "\n".join((line, *traceback.values()))


class _NonBlockingHandler(logging.Handler):
    """Drops lines when its reader falls far behind, since a full pipe must not stall the server."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: queue.Queue[str] = queue.Queue(MAX_QUEUED_LINES)
        threading.Thread(target=self._write_lines, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(queue.Full):
            self._lines.put_nowait(self.format(record))

    def _write_lines(self) -> None:
        while True:
            line = self._lines.get()
            with suppress(OSError):
                os.write(_STDERR_DESCRIPTOR, f"{escape_control_characters(line)}\n".encode(errors="replace"))
            self._lines.task_done()

    def flush(self) -> None:
        deadline = time.monotonic() + FLUSH_TIMEOUT_S
        while self._lines.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(FLUSH_POLL_INTERVAL_S)


def configure_logging(level: str | None = None) -> None:
    """Log Upend's events at `level`. Libraries stay at WARNING, below which they leak URLs and headers."""
    sanitize_standard_streams()  # Plug-ins and libraries may also print directly.
    is_terminal = os.isatty(_STDERR_DESCRIPTOR)
    handler = _NonBlockingHandler()
    handler.setFormatter(_LineFormatter(as_json=not is_terminal))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("upend").setLevel((level or ("warning" if is_terminal else "info")).upper())
