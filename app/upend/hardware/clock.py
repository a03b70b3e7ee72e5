"""The time source and the timeout policy of a cell."""

import time


class Clock:
    """Real time with exact timeouts, as on a physical cell. `emulation` has the only subclasses."""

    is_real_time = True
    has_controller_timing = True
    """Whether the measured cycle time is a property of the arm controller, and not of this machine's load."""
    feedback_grace_s = 0.0
    """Added to each wait for an arm that replied in the previous cycle."""
    feedback_retry_s = 0.0
    """The length of a second wait after a cycle in which neither the arm nor the force sensor replied."""
    min_frame_period_s = 0.0
    """The minimum time between two camera frames within a policy step."""

    def get_time(self, cycle_time_s: float) -> float:
        """Return the cell's time in seconds. `cycle_time_s` is the cycle count times the cycle period."""
        return time.monotonic()

    def extend_timeout(self, timeout_s: float, wait_count: int = 1) -> float:
        """Return the timeout to apply to an operation that waits for `wait_count` peers in sequence."""
        return timeout_s

    def record_heartbeat(self) -> None:
        """Record that the control loop received a heartbeat."""

    def record_status(self) -> None:
        """Record that the control loop replied to the policy process."""

    def should_pause(
        self, *, is_enabled: bool, is_compliant: bool, is_heartbeat_overdue: bool, has_request: bool
    ) -> bool:
        """Return whether the control loop must wait for a message before its next cycle."""
        return False
