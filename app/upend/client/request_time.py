"""Tell the server when motion was requested, so that it can reject a request that a stop overtook."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

REQUESTED_AT_HEADER = "Upend-Requested-At"
_LATENCY_TOLERANCE_S = 0.25
"""Subtracting a whole round trip would date a request before a stop that had only just preceded it."""

_pinned_at_s: ContextVar[float | None] = ContextVar("pinned_at_s", default=None)


@contextmanager
def pin_request_time() -> Iterator[None]:
    """Timestamp every request in the block with the block's start, as the steps of one command."""
    token = _pinned_at_s.set(get_request_time_s())
    try:
        yield
    finally:
        _pinned_at_s.reset(token)


def get_request_time_s() -> float:
    """Return when the current request was made, by `time.monotonic`."""
    return _pinned_at_s.get() or time.monotonic()


class ServerClock:
    """Converts local times to the server's clock, from the `server_time_s` in its replies."""

    def __init__(self) -> None:
        self._last_reading = (0.0, 0.0)
        """A server time, and the local time at which it was received."""

    def record_sample(self, server_time_s: float) -> None:
        self._last_reading = (server_time_s, time.monotonic())

    def to_server_time_s(self, local_time_s: float, server_now_s: float) -> float:
        """Return the server's time at `local_time_s`, late by at most _LATENCY_TOLERANCE_S.

        `server_now_s` is from a reply that has just arrived, however long it was delayed.
        """
        estimate_s = server_now_s - max(time.monotonic() - local_time_s - _LATENCY_TOLERANCE_S, 0)
        reading_s, received_at_s = self._last_reading
        return max(estimate_s, reading_s) if received_at_s <= local_time_s else estimate_s
