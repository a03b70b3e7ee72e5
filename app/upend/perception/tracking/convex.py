"""Convex polytopes, stored as vertices and bounding planes."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from upend.common.arrays import Array, Vector

_PRISM_SIDE_COUNT = 48
"""Approximates a circle to about 0.2% of its radius."""
_PLANE_DECIMALS = 5
"""Plane equations that agree to this many decimals are one face."""
_MIN_APPROACH_RATE = 1e-9
"""Avoids a division by zero for a ray parallel to a face."""


def make_box_vertices(size_m: Vector | Array) -> Array:
    """Return the (8, 3) vertices of an axis-aligned box centred on the origin."""
    return np.array(list(product((-0.5, 0.5), repeat=3))) * size_m


def make_prism_vertices(size_m: Vector | Array) -> Array:
    """Return the (n, 3) vertices of an elliptic cylinder along z that fills a centred box of `size_m`."""
    angles = np.arange(_PRISM_SIDE_COUNT) * 2 * np.pi / _PRISM_SIDE_COUNT
    ring = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return np.concatenate([np.insert(ring, 2, z, axis=1) for z in (-1, 1)]) * size_m / 2


@dataclass(frozen=True, eq=False)
class ConvexPolytope:
    """The set of points p for which `normals @ p <= offsets`."""

    vertices: Array
    """(vertex_count, 3)."""
    normals: Array
    """(face_count, 3) outward unit normals."""
    offsets: Array
    """(face_count,) signed distances of the faces from the origin."""

    @classmethod
    def from_points(cls, points: Array) -> Self:
        """Build the convex hull of (n, 3) points."""
        from scipy.spatial import ConvexHull

        hull = ConvexHull(points)
        # Qhull gives each triangle of a flat face its own plane. Adding 0.0 turns -0.0 into 0.0.
        _, face_indices = np.unique(hull.equations.round(_PLANE_DECIMALS) + 0.0, axis=0, return_index=True)
        planes = hull.equations[face_indices]
        return cls(points[hull.vertices], planes[:, :3], -planes[:, 3])

    def compute_plane_distances(self, points: Array) -> Array:
        """Return the (n, face_count) signed distances of (n, 3) points to each plane, positive outside."""
        return points @ self.normals.T - self.offsets

    def compute_ray_hits(self, origins: Array, direction: Array) -> tuple[Array, Array]:
        """Intersect parallel rays, from (n, 3) `origins` outside the polytope, with its surface.

        Returns:
            The (n,) distances along `direction`, infinite for a miss, and the (n, 3) normals at the hits.
        """
        approach_rates = self.normals @ direction
        approach_rates = np.where(
            np.abs(approach_rates) < _MIN_APPROACH_RATE, _MIN_APPROACH_RATE, approach_rates
        )
        distances = -self.compute_plane_distances(origins) / approach_rates
        entries = np.where(approach_rates < 0, distances, -np.inf)
        is_hit = entries.max(axis=1) <= np.where(approach_rates > 0, distances, np.inf).min(axis=1)
        return np.where(is_hit, entries.max(axis=1), np.inf), self.normals[entries.argmax(axis=1)]
