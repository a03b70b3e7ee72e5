"""When a request was made, on the server's clock, so that a cell can order it against its last stop."""

import time
from dataclasses import dataclass

_UNIX_OFFSET_S = time.time() - time.monotonic()


def get_server_time_s() -> float:
    """Return Unix time that never steps while the server runs, and is comparable across its restarts."""
    return time.monotonic() + _UNIX_OFFSET_S


@dataclass(frozen=True)
class RequestTiming:
    """Times are from `get_server_time_s`."""

    arrived_at_s: float
    """When this attempt's headers arrived."""
    requested_at_s: float
    """The earliest of arrival, the first use of its `Idempotency-Key`, and its `Upend-Requested-At`."""
    is_declared: bool
    """Whether the request has an `Upend-Requested-At`, which distinguishes a new request from a retry."""
