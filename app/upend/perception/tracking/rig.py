"""The fixed sensing geometry of a cell: camera pose, gripper dimensions and tag sizes.

In the cell frame the table is the plane z = 0 and the wall's face is the plane x = 0.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from upend.common.arrays import Array, Vector
from upend.perception.camera import Intrinsics
from upend.perception.tracking.poses import compute_look_at_pose, transform_to_pose
from upend.task.grippers import WSG32

D435_COLOUR_INTRINSICS = Intrinsics(615.0, 615.0, 423.5, 239.5, (848, 480))
DEFAULT_TAG_SETS = ((0, 19, 0.011), (20, 39, 0.016), (40, 51, 0.024), (52, 57, 0.04))
"""`(first_id, last_id, size_m)` for each group of tags on the default sheet."""
_RECOMMENDED_CAMERA_POSITION_M = (0.18, -0.3, 0.31)
_RECOMMENDED_CAMERA_TARGET_M = (0.17, 0.0, -0.02)


def get_recommended_camera_pose() -> Array:
    """Return the recommended (7,) camera pose in the cell frame.

    The camera is above and beside the object, because only the side face stays visible throughout a pivot.
    """
    return transform_to_pose(
        compute_look_at_pose(_RECOMMENDED_CAMERA_POSITION_M, _RECOMMENDED_CAMERA_TARGET_M)
    )


def _get_default_tag_sizes() -> dict[int, float]:
    return {tag_id: size_m for first, last, size_m in DEFAULT_TAG_SETS for tag_id in range(first, last + 1)}


@dataclass(frozen=True)
class TagSpec:
    """The tag36h11 tags used in a cell. A tag's size is the side of its black square, in metres."""

    sizes_m: Mapping[int, float] = field(default_factory=_get_default_tag_sizes)
    """Size by id of the tags that may be on an object. Other tags in view are ignored."""
    gripper_id: int = 100
    """The id of the calibration tag on the gripper."""
    gripper_size_m: float = 0.04
    gripper_position_m: Vector = (0.0, -0.03, 0.1)
    """The calibration tag's centre in the gripper frame. The default is the middle of the body's -y face."""


@dataclass(frozen=True, eq=False)
class Rig:
    """Everything that a tracker knows about a cell before it sees an object."""

    camera: Array = field(default_factory=get_recommended_camera_pose)
    """(7,) pose of the colour camera in the cell frame. Its x is right, y down and z forward."""
    tags: TagSpec = field(default_factory=TagSpec)
    finger_size: Vector = WSG32.finger_size_m
    """Width, thickness and length of a finger, in metres."""
    body_size: Vector = WSG32.body_size_m
    """Size of the gripper's body in metres: along the finger travel, across it, and along the tool axis."""
    has_wall: bool = True
    """False for a recording that was not made in a cell."""


@dataclass(frozen=True, eq=False)
class Hand:
    """The gripper's state at a frame's exposure."""

    pose: Array
    """(7,) pose in the cell frame, as in the state: between the fingertips, with z toward the wrist."""
    width: float = 0.0
    """Distance between the fingers, in metres."""
