"""The object model that registration uses, and its implementation as a union of convex pieces."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from upend.common.arrays import Array
from upend.perception.tracking.convex import ConvexPolytope

_SURFACE_SAMPLE_COUNT = 600
_INTERIOR_TOLERANCE_M = 1e-4
"""A sample deeper than this lies inside another piece, and is discarded."""


class ObjectModel(Protocol):
    """The geometry of a tracked object. All coordinates are in the object frame, in metres."""

    @property
    def symmetry_axis(self) -> int | None:
        """The index of the axis of rotational symmetry, or None if there is none."""

    @property
    def vertices(self) -> Array:
        """(n, 3) points whose convex hull contains the model."""

    @property
    def size_m(self) -> Array:
        """(3,) extents of the axis-aligned bounding box."""

    @property
    def surface_samples(self) -> tuple[Array, Array]:
        """(n, 3) points spread evenly over the surface, and their (n, 3) outward normals."""

    def compute_distances(self, points: Array) -> Array:
        """Return the (n,) distances of (n, 3) points from the surface, negative inside a closed one."""

    def find_correspondences(self, points: Array, camera_position: Array) -> tuple[Array, Array]:
        """Match (n, 3) points to the surface. Return the (n,) signed distances and (n, 3) normals."""


@dataclass(frozen=True, eq=False)
class ConvexUnion:
    """An `ObjectModel` of a whole object, made of one or two convex pieces."""

    pieces: tuple[ConvexPolytope, ...]
    symmetry_axis: int | None = None

    @cached_property
    def vertices(self) -> Array:
        return np.concatenate([piece.vertices for piece in self.pieces])

    @cached_property
    def size_m(self) -> Array:
        return np.ptp(self.vertices, axis=0)

    def compute_distances(self, points: Array) -> Array:
        """Return the (n,) signed distances of (n, 3) points. Beyond an edge the result is a lower bound."""
        return np.min([piece.compute_plane_distances(points).max(axis=1) for piece in self.pieces], axis=0)

    def find_correspondences(self, points: Array, camera_position: Array) -> tuple[Array, Array]:
        """Match each of (n, 3) points to a face. Return the (n,) signed distances and (n, 3) normals.

        An interior point matches a face visible from `camera_position`, even if a hidden face is nearer. An
        exterior point matches the face that it is farthest outside, so silhouettes also constrain the pose.
        """
        point_indices = np.arange(len(points))
        distances, normals = np.full(len(points), np.inf), np.zeros((len(points), 3))
        for piece in self.pieces:
            plane_distances = piece.compute_plane_distances(points)
            # Subtracting 1 m removes back faces from the argmax for points behind them.
            plane_distances -= (plane_distances < 0) & (piece.normals @ camera_position < piece.offsets)
            face_indices = plane_distances.argmax(axis=1)
            piece_distances = plane_distances[point_indices, face_indices]
            is_nearer = piece_distances < distances
            distances = np.where(is_nearer, piece_distances, distances)
            normals = np.where(is_nearer[:, None], piece.normals[face_indices], normals)
        return distances, normals

    @cached_property
    def surface_samples(self) -> tuple[Array, Array]:
        """(n, 3) points and normals, from seeded rays cast along both directions of each axis."""
        rng = np.random.default_rng(0)
        face_areas = self.size_m.prod() / self.size_m
        points, normals = [], []
        for index, direction in enumerate(np.concatenate([np.eye(3), -np.eye(3)])):
            ray_count = round(_SURFACE_SAMPLE_COUNT / 2 * face_areas[index % 3] / face_areas.sum())
            origins = rng.uniform(-0.5, 0.5, (ray_count, 3)) * self.size_m - direction
            for piece in self.pieces:
                hit_distances, hit_normals = piece.compute_ray_hits(origins, direction)
                is_hit = np.isfinite(hit_distances)
                points.append(origins[is_hit] + hit_distances[is_hit, None] * direction)
                normals.append(hit_normals[is_hit])
        is_on_surface = self.compute_distances(np.concatenate(points)) > -_INTERIOR_TOLERANCE_M
        return np.concatenate(points)[is_on_surface], np.concatenate(normals)[is_on_surface]
