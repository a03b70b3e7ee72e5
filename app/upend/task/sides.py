"""The sides that an object can stand on, and the object as it lies with one of them toward the wall."""

from dataclasses import dataclass, replace

import numpy as np

from upend.common.arrays import Array, Vector
from upend.geometry.hull import simplify_hull
from upend.geometry.true_shape import TrueShape
from upend.task.irregular import create_loft_vertices
from upend.task.objects import PEG_SHAFT_RATIO, Solid


@dataclass(frozen=True)
class Side:
    """A face that a quarter turn brings onto the table, and on which the object then stands by itself."""

    yaw_rad: float
    """The direction in the object's xy plane that points away from the face. It becomes a trial's x axis."""
    up: Vector
    """The direction in the object frame that points up when it stands."""
    standing_height_m: float


def compute_yaw_rotation(yaw_rad: float) -> Array:
    """Return the (3, 3) matrix that turns the direction at `yaw_rad` onto x. Quarter turns are exact."""
    cos, sin = np.round([np.cos(yaw_rad), np.sin(yaw_rad)], 15)
    return np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


def _convert_peg_to_parts(peg: Solid) -> Solid:
    """Return the peg as polyhedra, since its class can describe it only with its head toward the wall."""
    shaft_sections = [(x, PEG_SHAFT_RATIO, PEG_SHAFT_RATIO) for x in (0.5, 1)]
    head_m = create_loft_vertices(peg.size, [(0, 1, 1), (0.5, 1, 1)], np.inf)
    shaft_m = create_loft_vertices(peg.size, shaft_sections, 2)
    vertices = simplify_hull(np.concatenate([head_m, shaft_m]))
    return replace(peg, vertices=vertices, true_shape=TrueShape.from_parts([head_m, shaft_m]))


def turn_solid(solid: Solid, yaw_rad: float) -> Solid:
    """Return `solid` in the frame whose x axis lies at `yaw_rad` in its own, with `up` along that axis.

    A primitive turns only by quarter turns, and a cylinder only by half turns.
    """
    rotation = compute_yaw_rotation(yaw_rad)
    if solid.vertices is None and solid.shape == "peg" and yaw_rad:
        solid = _convert_peg_to_parts(solid)
    if solid.vertices is None:
        length_m, width_m, height_m = np.abs(rotation @ solid.size).tolist()
        return replace(solid, size=(length_m, width_m, height_m))
    vertices = solid.vertices @ rotation.T
    centre_m = (vertices.min(axis=0) + vertices.max(axis=0)) / 2
    length_m, width_m, height_m = np.ptp(vertices, axis=0).tolist()
    true_shape = solid.true_shape and solid.true_shape.transform(rotation, -centre_m)
    return Solid(
        solid.shape, (length_m, width_m, height_m), solid.mass, vertices - centre_m, true_shape=true_shape
    )


def orient_solid(solid: Solid, side: Side) -> Solid:
    """Return `solid` in a trial's object frame, in which `side` is its -x end."""
    x, y, z = (compute_yaw_rotation(side.yaw_rad) @ side.up).tolist()
    return replace(turn_solid(solid, side.yaw_rad), up=(x, y, z))
