"""A clock for timeouts on low-priority processes."""

import time
from contextlib import suppress
from pathlib import Path


def read_unstarved_clock(pid: int) -> float:
    """Return monotonic seconds, minus the time that process `pid` has waited for a core (on Linux)."""
    starved_ns = 0
    with suppress(OSError):
        starved_ns = int(Path(f"/proc/{pid}/schedstat").read_text().split()[1])
    return time.monotonic() - starved_ns / 1e9
