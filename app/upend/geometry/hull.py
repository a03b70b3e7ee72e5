"""Convex hulls: simplification, mass properties and stable resting facets.

scipy is imported on first use, since it takes 0.3 s and trials of primitives never need it.
"""

from typing import NamedTuple

import numpy as np

from upend.common.arrays import Array
from upend.errors import InvalidInputError

MAX_HULL_VERTEX_COUNT = 256
_MIN_THICKNESS_M = 0.001
_SURFACE_TOLERANCE_M = 1e-7
_DENSE_POINT_COUNT = 50_000
_PRESIMPLIFIED_VERTEX_COUNT = 4000


class MassProperties(NamedTuple):
    volume_m3: float
    centroid_m: Array
    facets: Array
    """(k, 4): the outward normal and offset of each facet. Inside, normal @ point + offset <= 0."""


def simplify_hull(points: Array, max_vertex_count: int = MAX_HULL_VERTEX_COUNT) -> Array:
    """Return the hull vertices of (n, 3) `points`, or the `max_vertex_count` that keep most of its shape."""
    from scipy.spatial import ConvexHull

    centred_points = points - points.mean(axis=0)
    thinnest_direction = np.linalg.eigh(centred_points.T @ centred_points)[1][:, 0]
    if np.ptp(centred_points @ thinnest_direction) < _MIN_THICKNESS_M:
        raise InvalidInputError("flat_mesh", "The shape is under 1 mm thick. Send a solid, not a surface.")
    # Qhull adds the farthest point first (Q9), and stops after so many beyond its first four (TA).
    if len(points) > _DENSE_POINT_COUNT:
        # The exact hull of a dense, smooth scan is slow to compute, and little of it is kept.
        points = points[ConvexHull(points, qhull_options=f"Qt Q9 TA{_PRESIMPLIFIED_VERTEX_COUNT}").vertices]
    vertices = points[ConvexHull(points).vertices]
    if len(vertices) <= max_vertex_count:
        return vertices
    return vertices[ConvexHull(vertices, qhull_options=f"Qt Q9 TA{max_vertex_count - 4}").vertices]


def compute_mass_properties(vertices: Array) -> MassProperties:
    """Treat the hull of (n, 3) `vertices` as a solid of uniform density."""
    from scipy.spatial import ConvexHull

    hull = ConvexHull(vertices)
    apex = vertices.mean(axis=0)
    tetrahedra = vertices[hull.simplices] - apex
    weights = np.abs(np.linalg.det(tetrahedra))
    centroid_m = apex + weights @ tetrahedra.sum(axis=1) / (4 * weights.sum())
    return MassProperties(float(hull.volume), centroid_m, hull.equations)


def find_resting_normals(facets: Array, centre_of_mass_m: Array) -> Array:
    """Return the (k, 3) outward normals of the `facets` that the centre of mass projects into.

    These are the facets on which the hull rests by itself.
    """
    normals, offsets_m = facets[:, :3], facets[:, 3]
    projections = centre_of_mass_m - (normals @ centre_of_mass_m + offsets_m)[:, None] * normals
    # A point in a facet's plane lies in the facet exactly if it lies in the hull.
    return normals[(projections @ normals.T + offsets_m).max(axis=1) <= _SURFACE_TOLERANCE_M]


def clip_to_hull(points: Array, hull: MassProperties) -> Array:
    """Move those of (n, 3) `points` that are outside `hull` onto it, toward its centroid."""
    normals, offsets = hull.facets[:, :3], points - hull.centroid_m
    scales = (offsets @ normals.T / -(normals @ hull.centroid_m + hull.facets[:, 3])).max(axis=1)
    return hull.centroid_m + offsets / scales.clip(1)[:, None]


def centre_vertices(vertices: Array) -> Array:
    """Translate (n, 3) `vertices` so that their bounding box is centred on the origin."""
    return vertices - (vertices.min(axis=0) + vertices.max(axis=0)) / 2
