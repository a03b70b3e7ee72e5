"""The object's observed orientation, without the rotations that its symmetry makes meaningless."""

from collections.abc import Sequence

import numpy as np

from upend.common.arrays import Array, Column, select_where, split_columns, stack_columns
from upend.geometry.rotations import compute_axis_columns
from upend.task.state import OBJECT_QUATERNION


def _compute_cross_product(a: Sequence[Column], b: Sequence[Column]) -> list[Column]:
    return [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]


def clip_softly(value: Column) -> Column:
    """Bound `value` to (-3, 3). It is linear near 0, where millimetres matter."""
    return value / np.sqrt(1 + value * value / 9)


def compute_frame_columns(
    quaternion: Sequence[Column], is_disc: Column, is_rod: Column
) -> list[list[Column]]:
    """Return the object's length, width and height axes in the world frame.

    A disc keeps only its z axis and a rod only its x axis; the width axis is then the perpendicular nearest
    to the world's y axis. An object that has rolled onto its back is taken as lying face up.
    """
    x_axis, y_axis, z_axis = compute_axis_columns(*quaternion)
    x, y, z = select_where(is_disc, z_axis, x_axis)
    projected_y = [-y * x, 1 - y * y, -y * z]
    squares = [part * part for part in projected_y]
    length = np.sqrt(squares[0] + squares[1] + squares[2] + 1e-18)
    face_up_y = select_where(y_axis[1] < -0.5, [-part for part in y_axis], y_axis)
    y_axis = select_where(is_disc | is_rod, [part / length for part in projected_y], face_up_y)
    x_axis = select_where(is_disc, _compute_cross_product(y_axis, z_axis), x_axis)
    return [x_axis, y_axis, _compute_cross_product(x_axis, y_axis)]


def compute_working_frame(state: Array, is_disc: Array, is_rod: Array) -> Array:
    """Return the axes of `compute_frame_columns` as the rows of (n, 3, 3), for (n, 17) states."""
    disc_flag, rod_flag = split_columns(np.stack([is_disc, is_rod], axis=1))
    x, y, z = compute_frame_columns(split_columns(state[:, OBJECT_QUATERNION]), disc_flag > 0, rod_flag > 0)
    return stack_columns([*x, *y, *z]).reshape(-1, 3, 3)
