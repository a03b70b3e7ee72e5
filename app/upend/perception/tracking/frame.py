"""The RGB-D frame that cameras produce and trackers consume."""

from dataclasses import dataclass

from upend.common.arrays import Array
from upend.perception.camera import Intrinsics

NEAR_PLANE_M = 0.05
"""Points at a smaller depth are not projected, because the projection diverges at the lens."""


@dataclass(frozen=True, eq=False)
class CameraFrame:
    """A colour image and a depth image aligned to it, so that a pixel is the same ray in both."""

    colour: Array
    """(height, width, 3) uint8 RGB."""
    depth: Array
    """(height, width) float32 metres along the optical axis; 0 where there is no reading."""
    intrinsics: Intrinsics
    time: float
    """Exposure time in seconds on the camera's clock. Only differences are meaningful."""
    age_s: float = 0.0
    """Seconds from exposure to delivery; 0 if the camera does not report it."""
