"""Descriptions of an object's sides, by which a user identifies the face to turn toward the wall."""

import numpy as np

from upend.common.arrays import Array
from upend.schemas.objects import ObjectSide
from upend.task.objects import Solid
from upend.task.sides import Side, compute_yaw_rotation

_AXIS_FACE_NAMES = ("end at -x", "long edge at -y", "end at +x", "long edge at +y")
"""By the number of quarter turns in a side's yaw."""
_AXIS_TOLERANCE_RAD = np.radians(10)
_MIN_MASS_OFFSET_FRACTION = 0.02
"""Of the extent away from the wall. A user cannot tell the halves apart by a smaller offset."""


def _format_face_name(yaw_rad: float) -> str:
    quarter_turn_count = round(yaw_rad / (np.pi / 2))
    if abs(yaw_rad - quarter_turn_count * np.pi / 2) < _AXIS_TOLERANCE_RAD:
        return _AXIS_FACE_NAMES[quarter_turn_count % 4]
    direction = "anticlockwise" if np.sin(yaw_rad) > 0 else "clockwise"
    return f"face {np.degrees(np.arccos(np.cos(yaw_rad))):.0f} degrees {direction} from -x, seen from above"


def _format_description(solid: Solid, side: Side, rotation: Array) -> str:
    if solid.is_disc:
        return "any point of the rim"
    vertices_m = solid.vertices
    if vertices_m is None:
        vertices_m = np.concatenate([part.vertices_m for part in solid.parts])
    turned_m = vertices_m @ rotation.T
    length_m, width_m, height_m = np.ptp(turned_m, axis=0)
    description = f"the {width_m * 1000:.0f} x {height_m * 1000:.0f} mm {_format_face_name(side.yaw_rad)}"
    mass_offset_fraction = (rotation[0] @ solid.centre_of_mass_m - turned_m[:, 0].min()) / length_m - 0.5
    if abs(mass_offset_fraction) < _MIN_MASS_OFFSET_FRACTION:
        return description
    return f"{description}, on the {'bulkier' if mass_offset_fraction < 0 else 'slimmer'} half"


def describe_side(solid: Solid, index: int, side: Side) -> ObjectSide:
    """Return the wire form of `side`, which has `index` among the sides of `solid`."""
    rotation = compute_yaw_rotation(side.yaw_rad)
    x, y, z = (0.0 - rotation[0]).tolist()
    return ObjectSide(
        side=index,
        standing_height_m=side.standing_height_m,
        up=side.up,
        toward_wall=(x, y, z),
        description=_format_description(solid, side, rotation),
    )
