"""The result of measuring one object in one depth image."""

from dataclasses import dataclass, field

import numpy as np

from upend.common.arrays import Array, Vector

HEIGHT_MAP_SIZE_PX = 64
HEIGHT_MAP_PIXEL_SIZE_M = 0.00375
"""The map spans 240 mm."""
PROFILE_SLICE_COUNT = 8

type PixelBox = tuple[int, int, int, int]
"""x0, y0, x1, y1 in pixels. x1 and y1 are exclusive."""


@dataclass(frozen=True, eq=False)
class SelectionMask:
    """The pixels selected as the object, in the downsampled image."""

    heights: Array
    """The heights above the table in metres."""
    valid_mask: Array
    object_mask: Array


@dataclass(frozen=True, eq=False)
class Measurement:
    """An object in metres and in its own frame: centred, length along x, and the blunter end at -x."""

    height_map: Array
    """Square float32 heights above the table, and 0 off the object. Columns run along x."""
    size: Vector
    """Length, width and height."""
    profile: Array
    """(2, PROFILE_SLICE_COUNT): the width and the top's height in equal slices of the length, from -x."""
    is_disc: bool
    """Whether the footprint is a circle."""
    warnings: tuple[str, ...] = ()
    top_heights: Array = field(default_factory=lambda: np.empty((0, 0), np.float32))
    """Heights as in `height_map`, on finer cells that tile the object's length and width exactly."""
    selection: SelectionMask | None = None
    object_to_camera: Array | None = None
    """The 4 x 4 transform from the object frame to the camera frame."""
