"""The protocols of arm, force sensor and gripper drivers. Units are SI."""

from dataclasses import dataclass
from typing import Protocol

from upend.common.arrays import Array
from upend.errors import UpendError

REPLY_TIMEOUT_S = 1.0
"""The timeout of one request over TCP."""


class DeviceError(UpendError):
    """A device cannot be reached, or reports a fault. The code becomes the reason that the cell stopped."""


@dataclass(frozen=True, slots=True)
class Feedback:
    flange: Array
    """4 x 4, in the robot's base frame, as the encoders have it."""
    wrench: Array | None = None
    """From a built-in sensor, less the tool's weight: on the tool, about the flange and in its axes."""


class Arm(Protocol):
    """Built from the `CellConfig`, which must move nothing. Each cycle has one `send` and one `receive`.

    Any method may raise DeviceError.
    """

    def engage(self) -> None:
        """Take control, and turn on the controller's own timeout if it is not on already."""

    def send(self, flange: Array | None) -> None:
        """Command the 4 x 4 flange pose for this cycle, or only request feedback if it is None."""

    def receive(self, extra_timeout_s: float = 0.0) -> Feedback | None:
        """Block for one cycle plus at most `extra_timeout_s`. Return the newest feedback, or None."""

    def release(self) -> None:
        """Give up control of an arm that is at rest."""

    def close(self) -> None: ...


class ForceSensor(Protocol):
    def start_streaming(self) -> None:
        """Request readings. It may be called again to restart the stream."""

    def read_wrench(self) -> Array | None:
        """Return a new (6,) wrench on the tool, about the flange and in its axes, or None. Never block."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class GripperState:
    width_m: float
    is_holding: bool
    is_moving: bool
    is_ready: bool
    """Homed or activated, so that `width_m` means something."""
    fault: str | None
    """The fault that the gripper reports, with its remedy. `is_ready` is then False."""


class Gripper(Protocol):
    """No method waits for the fingers to move."""

    stroke_m: float

    def acknowledge_fault(self) -> None:
        """Clear a latched fault, if the gripper can do so without moving the fingers."""

    def prepare_fingers(self) -> None:
        """Clear faults and, unless the fingers are ready, start to home them, which moves them."""

    def set_grip_force(self, force_n: float) -> None:
        """Set each finger's force for later grips, clamped to the gripper's range."""

    def move_fingers(self, width_m: float) -> None:
        """Start moving to `width_m`. Fingers that are blocked while closing grip the object."""

    def read_state(self) -> GripperState: ...

    def close(self) -> None:
        """Leave the fingers as they are."""
