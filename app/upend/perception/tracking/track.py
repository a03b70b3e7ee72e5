"""The interface that every tracker implements, and its result type."""

from dataclasses import dataclass
from typing import Literal, Protocol, get_args

from upend.common.arrays import Array
from upend.perception.measurement.result import Measurement, PixelBox
from upend.perception.tracking.frame import CameraFrame
from upend.perception.tracking.rig import Hand

TrackerName = Literal["apriltag", "markerless"]
TRACKER_NAMES: tuple[TrackerName, ...] = get_args(TrackerName)
MAX_OCCLUSION_S = 0.5
"""The longest time for which an object may be hidden before it is reported as lost."""


@dataclass(frozen=True, eq=False)
class Track:
    """The object's state in one frame. With the tilt of its quaternion, this suffices to score a trial."""

    pose: Array
    """(7,) pose of the bounding box's centre in the cell frame. Its x is along the object's length and
    initially points away from the wall. Always finite: while the object is hidden, it is a prediction."""
    time: float
    """The frame's timestamp, in seconds."""
    confidence: float
    """In [0, 1]; 0 while the object is hidden."""
    unseen: float
    """Seconds since the last frame that showed the object."""
    on_table: bool
    """Whether the object rests on the table."""
    touched: bool
    """Whether the gripper is in contact with the object."""
    tags: tuple[int, ...] = ()
    """The ids of the tags that support this pose."""

    @property
    def lost(self) -> bool:
        """Whether the pose is too old to move a robot by. A later frame may find the object again."""
        # Negated so that a NaN timestamp counts as lost.
        return not self.unseen <= MAX_OCCLUSION_S


class Tracker(Protocol):
    """Tracks one object. Time comes only from frame timestamps, so callers must detect a stalled camera."""

    @property
    def measurement(self) -> Measurement:
        """The object as measured in the first frame, for `Bundle.features`."""

    def start(self, frame: CameraFrame, hand: Hand | None, roi: PixelBox | None = None) -> Track:
        """Start tracking the object that lies on the table, discarding any earlier one.

        Args:
            frame: A view of the whole object. The gripper may be visible, but must not occlude it.
            hand: The gripper's state at the exposure, or None if it is unknown.
            roi: Pixel bounds (x0, y0, x1, y1) that select one object among several.

        Raises:
            InvalidInputError: There is not exactly one whole object or, for `apriltag`, no tag on it.
        """

    def update(self, frame: CameraFrame, hand: Hand | None) -> Track:
        """Process the next frame, at 10 Hz or more. It does not raise, whatever the frame contains."""
