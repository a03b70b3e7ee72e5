"""Find every side of an object, by standing it on each candidate face in simulation."""

from collections.abc import Iterator

import numpy as np

from upend.geometry.hull import find_resting_normals
from upend.sim.stability import find_resting_up
from upend.task.goal import MAX_STANDING_LEAN_RAD
from upend.task.objects import Solid
from upend.task.sides import Side, compute_yaw_rotation, turn_solid

_QUARTER_TURNS_RAD = (0.0, np.pi, np.pi / 2, -np.pi / 2)
"""The two ends first, since a table lists the released end before any other side."""
_SAME_YAW_RAD = np.radians(0.1)
_SNAP_TOLERANCE_RAD = np.radians(2)
"""A scanned face this near to a quarter turn keeps the axes of the object's bounding box."""


def _compute_angle_between(first_rad: float, second_rad: float) -> float:
    return abs((first_rad - second_rad + np.pi) % (2 * np.pi) - np.pi)


def _iter_candidate_yaws(solid: Solid) -> Iterator[float]:
    """Yield the quarter turns, then the direction away from each steep facet on which the hull can rest."""
    if solid.is_disc:
        yield 0.0
        return
    is_rod = solid.vertices is None and solid.shape == "cylinder"
    yield from _QUARTER_TURNS_RAD[: 2 if is_rod else 4]
    if solid.hull:
        for x, y, z in -find_resting_normals(solid.hull.facets, solid.centre_of_mass_m):
            if abs(z) < np.sin(MAX_STANDING_LEAN_RAD):
                yield float(np.arctan2(y, x))


def _create_side(solid: Solid, yaw_rad: float, is_quasi_static: bool) -> Side | None:
    """Return the side that `solid` settles on from `yaw_rad`, turned so that it starts square to the wall."""
    turned = turn_solid(solid, yaw_rad)
    if (turned_up := find_resting_up(turned, is_quasi_static=is_quasi_static)) is None:
        return None
    if turned.vertices is None or solid.is_disc:
        turned_up = np.array([1.0, 0.0, 0.0])
    standing_height_m = (
        turned.size[0] if turned.vertices is None else float(np.ptp(turned.vertices @ turned_up))
    )
    x, y, z = (compute_yaw_rotation(yaw_rad).T @ turned_up).tolist()
    face_yaw_rad = float(np.arctan2(y, x))
    is_square = _compute_angle_between(face_yaw_rad, yaw_rad) < _SNAP_TOLERANCE_RAD
    return Side(yaw_rad if is_square else face_yaw_rad, (x, y, z), standing_height_m)


def _search_sides(solid: Solid, is_quasi_static: bool) -> tuple[Side, ...]:
    sides: list[Side] = []

    def is_new(yaw_rad: float) -> bool:
        return all(_compute_angle_between(yaw_rad, side.yaw_rad) > MAX_STANDING_LEAN_RAD for side in sides)

    rejected_yaws_rad: list[float] = []
    for yaw_rad in _iter_candidate_yaws(solid):
        was_tried = any(_compute_angle_between(yaw_rad, other) < _SAME_YAW_RAD for other in rejected_yaws_rad)
        if was_tried or not is_new(yaw_rad):
            continue
        if (side := _create_side(solid, yaw_rad, is_quasi_static)) and is_new(side.yaw_rad):
            sides.append(side)
        else:
            rejected_yaws_rad.append(yaw_rad)
    return tuple(sides)


def find_sides(solid: Solid) -> tuple[Side, ...]:
    """Return the sides of `solid`, starting with its -x end if that is one.

    Faces within the task's 20 degrees of each other count as one side, since either is upright for the other.
    A hull that topples from every face when released at the tilt, as one with rounded edges can by rocking,
    gets the faces to which it returns when lowered slowly.
    """
    sides = _search_sides(solid, is_quasi_static=False)
    if sides or solid.vertices is None or solid.is_disc:
        return sides
    return _search_sides(solid, is_quasi_static=True)
