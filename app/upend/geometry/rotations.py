"""Vectors and rotations over any leading axes. Quaternions are (w, x, y, z).

All arithmetic is elementwise, so a row's result does not depend on the batch around it.
"""

import numpy as np

from upend.common.arrays import Array, Column, split_columns, stack_columns

_MIN_NORM = 1e-9


def dot(a: Array, b: Array) -> Array:
    return a[..., 0] * b[..., 0] + a[..., 1] * b[..., 1] + a[..., 2] * b[..., 2]


def norm(vectors: Array) -> Array:
    return np.sqrt(dot(vectors, vectors))


def normalize_vectors(vectors: Array) -> Array:
    """Scale (..., 3) `vectors` to unit length. A zero vector stays zero."""
    return vectors / np.maximum(norm(vectors), _MIN_NORM)[..., None]


def compute_axis_columns(w: Column, x: Column, y: Column, z: Column) -> list[list[Column]]:
    """Return a frame's x, y and z axes in the world, given the columns of its quaternion."""
    return [
        [2 * (0.5 - y * y - z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)],
        [2 * (x * y - w * z), 2 * (0.5 - x * x - z * z), 2 * (y * z + w * x)],
        [2 * (x * z + w * y), 2 * (y * z - w * x), 2 * (0.5 - x * x - y * y)],
    ]


def compute_axes(quaternion: Array) -> Array:
    """Return a frame's x, y and z axes in the world as the rows of (..., 3, 3): its rotation, transposed."""
    x_axis, y_axis, z_axis = compute_axis_columns(*split_columns(quaternion.reshape(-1, 4)))
    return stack_columns([*x_axis, *y_axis, *z_axis]).reshape(*quaternion.shape[:-1], 3, 3)


def multiply_quaternions(a: Array, b: Array) -> Array:
    """Return the rotation `b` followed by the rotation `a`."""
    aw, ax, ay, az = (a[..., i] for i in range(4))
    bw, bx, by, bz = (b[..., i] for i in range(4))
    return np.stack(
        [
            aw * bw - ax * bx - ay * by - az * bz,
            aw * bx + ax * bw + ay * bz - az * by,
            aw * by - ax * bz + ay * bw + az * bx,
            aw * bz + ax * by - ay * bx + az * bw,
        ],
        axis=-1,
    )


def rotation_vector_to_quaternion(rotation_vector: Array) -> Array:
    half_angle_rad = norm(rotation_vector)[..., None] / 2
    axis = normalize_vectors(rotation_vector)
    return np.concatenate([np.cos(half_angle_rad), np.sin(half_angle_rad) * axis], axis=-1)


def canonicalize_quaternion(quaternion: Array) -> Array:
    """Return the same rotation with w >= 0."""
    return np.where(quaternion[..., :1] < 0, -quaternion, quaternion)
