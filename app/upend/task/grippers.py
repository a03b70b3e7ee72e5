"""The geometry of parallel grippers."""

from dataclasses import dataclass
from typing import Literal

from upend.common.arrays import Vector

GripperName = Literal["wsg32", "robotiq-2f85", "franka-hand"]

_FINGER_CLEARANCE_M = 0.004


@dataclass(frozen=True)
class GripperSpec:
    """Two flat-ended fingers on a box-shaped body. They open in the pitch plane."""

    finger_size_m: Vector
    """Width, thickness and length."""
    max_opening_m: float
    body_size_m: Vector = (0.1, 0.06, 0.06)
    """Along the fingers' travel, across it, and along the tool axis."""

    @property
    def max_grasp_thickness_m(self) -> float:
        """The thickest object that both fingers pass with clearance."""
        return self.max_opening_m - 2 * _FINGER_CLEARANCE_M


WSG32 = GripperSpec(finger_size_m=(0.024, 0.005, 0.07), max_opening_m=0.068)
GRIPPERS: dict[GripperName, GripperSpec] = {
    "wsg32": WSG32,
    "robotiq-2f85": GripperSpec(finger_size_m=(0.022, 0.0075, 0.06), max_opening_m=0.085),
    "franka-hand": GripperSpec(finger_size_m=(0.018, 0.009, 0.05), max_opening_m=0.08),
}
