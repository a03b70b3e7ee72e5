"""Messages to and from the control process."""

from collections.abc import Sequence
from dataclasses import dataclass

from upend.hardware.faults import Fault
from upend.task.limits import NOMINAL_FORCE_N

# The server sends these, or a `Fault` to stop the arm.
HEARTBEAT = "heartbeat"
ENABLE = "enable"


@dataclass(frozen=True)
class EnableResponse:
    """The reply to ENABLE."""

    fault: Fault | None


@dataclass(frozen=True)
class StepCommand:
    """One policy step. The arm stays compliant after it, for as long as the object is tracked."""

    action: Sequence[float]
    pitch_range_rad: tuple[float, float]
    duration_s: float | None = None
    """If set, the step ends by the cell's clock instead of the compliance law's."""
    force_limit_n: float = NOMINAL_FORCE_N
    """The greatest commanded force along each axis. The control process clamps it to the cell file's."""


@dataclass(frozen=True)
class MoveCommand:
    """A stiff, straight move to a configuration. Contact is a collision unless `stop_on_contact` is set."""

    goal: Sequence[float]
    stop_on_contact: bool = False


@dataclass(frozen=True)
class HoldCommand:
    duration_s: float
    should_zero_force: bool = False
    """Whether to use the mean wrench during the hold as the sensor bias."""


MotionCommand = StepCommand | MoveCommand | HoldCommand


@dataclass(frozen=True)
class MotionRequest:
    """A request from the policy process.

    The reply comes when the command is done, or `max_wait_s` after the previous reply.
    """

    command: MotionCommand | Fault | None
    """None continues the current command."""
    max_wait_s: float
    last_pose_time: float
    """When the object was last seen, on the cell's clock."""


@dataclass(frozen=True)
class ArmStatus:
    time: float
    is_done: bool
    fault: Fault | None
    """None while the cell is enabled."""
    configuration: Sequence[float] | None
    """Measured by the encoders. None while the arm is silent."""
    force: Sequence[float]
    peak_force_n: float
    """Since the command began."""
    is_in_contact: bool
    """Whether a fault left the gripper against something, with the sensor not zeroed since."""
    device_fault: Fault | None
    """What is wrong with the arm or the force sensor now, whether or not the cell is enabled."""
