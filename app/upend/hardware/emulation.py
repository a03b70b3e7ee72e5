"""The `[emulated]` section of a cell file, and the clocks that apply it.

An emulator shares its machine with the service, so its timeouts must tolerate scheduling delays.
"""

import time
from collections.abc import Iterable

from pydantic import Field

from upend.common.network import is_loopback
from upend.hardware.clock import Clock
from upend.hardware.config_sections import ConfigSection, Port


class EmulatedCellConfig(ConfigSection):
    """Written by `upend cell emulate`. It marks every result from the cell as emulated."""

    control_port: Port
    lockstep: bool = False
    """Whether the cell's time is its cycle count, which pauses while the service computes."""
    patience_s: float = Field(0.5, ge=0, le=60)
    """The scheduling delay of any of the cell's processes that is tolerated without a fault."""
    frame_period_s: float = Field(0.0, ge=0, le=0.4)
    """The minimum time between two camera frames within a policy step."""

    def create_clock(self) -> Clock:
        return LockstepClock(self) if self.lockstep else EmulatedClock(self)


def require_loopback_hosts(hosts: Iterable[str]) -> None:
    """Raise ValueError for any other host, since a physical device must never get extended timeouts."""
    for host in hosts:
        if not is_loopback(host.partition(":")[0], allow_localhost=False):
            raise ValueError(f"an [emulated] cell's devices must be at loopback addresses; got {host!r}")


class EmulatedClock(Clock):
    """Real time, with a margin on every timeout."""

    has_controller_timing = False

    def __init__(self, config: EmulatedCellConfig) -> None:
        self._timeout_margin_s = config.patience_s
        self.min_frame_period_s = config.frame_period_s
        # If all devices are silent at once, the machine has stalled the emulator, and its time with it.
        self.feedback_retry_s = config.patience_s

    def extend_timeout(self, timeout_s: float, wait_count: int = 1) -> float:
        return timeout_s + wait_count * self._timeout_margin_s


class LockstepClock(EmulatedClock):
    """Time that advances only with the arm's cycles, so that results do not depend on the machine's load."""

    is_real_time = False

    def __init__(self, config: EmulatedCellConfig) -> None:
        super().__init__(config)
        self.feedback_grace_s = config.patience_s
        self.feedback_retry_s = 0.0
        self._heartbeat_wall_time = self._status_wall_time = time.monotonic()

    def get_time(self, cycle_time_s: float) -> float:
        return cycle_time_s

    def record_heartbeat(self) -> None:
        self._heartbeat_wall_time = time.monotonic()

    def record_status(self) -> None:
        self._status_wall_time = time.monotonic()

    def should_pause(
        self, *, is_enabled: bool, is_compliant: bool, is_heartbeat_overdue: bool, has_request: bool
    ) -> bool:
        """Pause for a peer whose message is due. After the margin, run on so that its timeout expires."""
        cutoff_wall_time = time.monotonic() - self._timeout_margin_s
        if is_enabled and self._heartbeat_wall_time < cutoff_wall_time:
            return False
        if is_enabled and is_heartbeat_overdue:
            return True
        return not (has_request or (is_compliant and self._status_wall_time < cutoff_wall_time))
