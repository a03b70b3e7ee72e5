"""Deferring Ctrl-C while work has been requested and has no id to cancel yet."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Deliver a first SIGINT or SIGTERM when the block ends, and a second one immediately."""
    # Only the main thread is ever interrupted.
    signal_numbers = (
        (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    )
    handlers = {
        signal_number: handler
        for signal_number in signal_numbers
        if callable(handler := signal.getsignal(signal_number))
    }
    deferred_signals: list[int] = []

    def defer_signal(signal_number: int, frame: FrameType | None) -> None:
        if deferred_signals:
            handlers[signal.Signals(deferred_signals.pop())](signal_number, frame)
        else:
            deferred_signals.append(signal_number)

    for signal_number in handlers:
        signal.signal(signal_number, defer_signal)
    try:
        yield
    finally:
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)
        if deferred_signals:
            signal.raise_signal(deferred_signals[0])
