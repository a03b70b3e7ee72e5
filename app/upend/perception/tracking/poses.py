"""Rigid transforms as (4, 4) matrices, and conversions to (7,) poses: position, then (w, x, y, z)."""

import cv2
import numpy as np

from upend.common.arrays import Array, Vector
from upend.geometry.rotations import (
    canonicalize_quaternion,
    compute_axes,
    normalize_vectors,
    rotation_vector_to_quaternion,
)


def make_transform(rotation: Array, translation: Array | Vector) -> Array:
    """Build a (4, 4) transform from a (3, 3) rotation matrix and a (3,) translation."""
    transform = np.eye(4)
    transform[:3, :3], transform[:3, 3] = rotation, translation
    return transform


def rotation_vector_to_matrix(vector: Array | Vector) -> Array:
    """Convert a (3,) rotation vector, in radians, to a (3, 3) rotation matrix."""
    return cv2.Rodrigues(np.asarray(vector, float))[0]


def matrix_to_rotation_vector(rotation: Array) -> Array:
    """Convert a (3, 3) rotation matrix to a (3,) rotation vector, in radians."""
    return cv2.Rodrigues(np.ascontiguousarray(rotation))[0].ravel()


def pose_to_transform(pose: Array) -> Array:
    """Convert a (7,) pose to a (4, 4) transform, normalizing the quaternion."""
    pose = np.asarray(pose, float)
    return make_transform(compute_axes(pose[3:] / np.linalg.norm(pose[3:])).T, pose[:3])


def transform_to_pose(transform: Array) -> Array:
    """Convert a (4, 4) transform to a (7,) pose whose quaternion has the canonical sign."""
    return np.append(
        transform[:3, 3],
        canonicalize_quaternion(rotation_vector_to_quaternion(matrix_to_rotation_vector(transform[:3, :3]))),
    )


def invert_transform(transform: Array) -> Array:
    """Invert a (4, 4) rigid transform."""
    return make_transform(transform[:3, :3].T, -transform[:3, 3] @ transform[:3, :3])


def transform_points(transform: Array, points: Array) -> Array:
    """Apply a (4, 4) transform to (..., 3) points."""
    return points @ transform[:3, :3].T + transform[:3, 3]


def from_increment(increment: Array) -> Array:
    """Build a (4, 4) transform from a (6,) increment: a rotation vector, then a translation."""
    return make_transform(rotation_vector_to_matrix(increment[:3]), increment[3:])


def to_increment(transform: Array) -> Array:
    """Convert a (4, 4) transform to a (6,) increment: a rotation vector, then a translation."""
    return np.append(matrix_to_rotation_vector(transform[:3, :3]), transform[:3, 3])


def compute_look_at_pose(camera_position: Vector, target: Vector) -> Array:
    """Return the (4, 4) camera-to-world transform of a camera aimed at `target`, with its x axis level."""
    forward = normalize_vectors(np.subtract(target, camera_position))
    right = normalize_vectors(np.cross(forward, (0, 0, 1)))
    return make_transform(np.stack([right, np.cross(forward, right), forward], axis=1), camera_position)


def fit_rigid_transform(source: Array, target: Array) -> Array:
    """Fit the least-squares (4, 4) transform from (n, 3) `source` points to `target` points (Kabsch)."""
    source_centroid, target_centroid = source.mean(axis=0), target.mean(axis=0)
    u, _, vt = np.linalg.svd((target - target_centroid).T @ (source - source_centroid))
    rotation = u * (1, 1, np.linalg.det(u @ vt)) @ vt
    return make_transform(rotation, target_centroid - rotation @ source_centroid)


def compute_cross_products(a: Array, b: Array) -> Array:
    """Compute the row-wise cross products of (n, 3) arrays, without the call overhead of `np.cross`."""
    return a[:, [1, 2, 0]] * b[:, [2, 0, 1]] - a[:, [2, 0, 1]] * b[:, [1, 2, 0]]
