"""Samples of a mesh's surface, and the space around it that a probe can reach in a straight line.

Depth maps decide reach, so it needs no connectivity: holes, duplicate faces and inner shells do no harm.
"""

from itertools import product

import numpy as np

from upend.common.arrays import Array

_SAMPLE_COUNT = 40_000
_MIN_PIXEL_SIZE_M = 0.0015
_PIXEL_SIZE_PER_SPACING = 1.7
_MIN_FACING_COSINE = 0.3
_NEIGHBOUR_OFFSETS = np.array([offset for offset in product((-1.0, 0.0, 1.0), repeat=3) if any(offset)])
_DIRECTIONS = _NEIGHBOUR_OFFSETS / np.linalg.norm(_NEIGHBOUR_OFFSETS, axis=1, keepdims=True)


def compute_area_vectors(triangles: Array) -> Array:
    """Return the normal of each of (k, 3, 3) `triangles` times its area."""
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]) / 2


def sample_triangles(triangles: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array, float]:
    """Return `count` points spread over (k, 3, 3) `triangles`, their unit normals, and the total area."""
    area_vectors = compute_area_vectors(triangles)
    areas = np.linalg.norm(area_vectors, axis=1)
    cumulative_areas = areas.cumsum()
    indices = cumulative_areas.searchsorted((np.arange(count) + 0.5) / count * cumulative_areas[-1])
    points = np.einsum("ij,ijk->ik", rng.dirichlet(np.ones(3), count), triangles[indices])
    return points, area_vectors[indices] / areas[indices, None], float(cumulative_areas[-1])


class _DepthMap:
    """The greatest height of (n, 3) points along a direction, in each pixel of an orthographic image."""

    def __init__(self, points_m: Array, direction: Array, pixel_size_m: float) -> None:
        right = np.cross(direction, np.eye(3)[np.abs(direction).argmin()])
        right /= np.linalg.norm(right)
        self._direction = direction
        self._image_axes = np.stack([right, np.cross(direction, right)]) / pixel_size_m
        coordinates = self._image_axes @ points_m.T
        # The border stays empty, and points outside the image are clipped onto it.
        self._origin = coordinates.min(axis=1, keepdims=True) - 2
        self._shape = tuple((np.ptp(coordinates, axis=1) + 6).astype(int))
        self._heights_m = np.full(self._shape, -np.inf)
        np.maximum.at(self._heights_m.ravel(), self._find_pixels(points_m), points_m @ direction)
        self._fill_gaps()

    def compute_clearance(self, points_m: Array) -> Array:
        """Return how far each point is in front of the surface. It is negative behind it."""
        return points_m @ self._direction - self._heights_m.ravel()[self._find_pixels(points_m)]

    def block_pixels(self, points_m: Array) -> None:
        """Mark the whole line of sight through each point as occupied."""
        self._heights_m.ravel()[self._find_pixels(points_m)] = np.inf
        self._fill_gaps()

    def _fill_gaps(self) -> None:
        """Fill the pixels that no sample fell into."""
        from scipy.ndimage import grey_closing

        self._heights_m = grey_closing(self._heights_m, 3)

    def _find_pixels(self, points_m: Array) -> Array:
        rows, columns = (self._image_axes @ points_m.T - self._origin).astype(int)
        return np.ravel_multi_index((rows, columns), self._shape, mode="clip")


class SampledSurface:
    """The surface of (k, 3, 3) triangles, as seen from 26 directions.

    A closed surface must be wound counter-clockwise. On an open one, the outer side of a face is the one that
    more directions see, and the space behind its inner side is solid: a scan with no underside is filled.
    """

    def __init__(self, triangles_m: Array, is_closed: bool, rng: np.random.Generator) -> None:
        from scipy.spatial import KDTree

        points_m, normals, area_m2 = sample_triangles(triangles_m, _SAMPLE_COUNT, rng)
        self.sample_area_m2 = area_m2 / _SAMPLE_COUNT
        self._pixel_size_m = max(_MIN_PIXEL_SIZE_M, _PIXEL_SIZE_PER_SPACING * self.sample_area_m2**0.5)
        self._depth_maps = [_DepthMap(points_m, direction, self._pixel_size_m) for direction in _DIRECTIONS]
        is_visible = self._compute_clearances(points_m) > -self._pixel_size_m
        cosines = _DIRECTIONS @ normals.T
        if not is_closed:
            signs = np.where((cosines * is_visible).sum(axis=0) < 0, -1, 1)
            normals, cosines = normals * signs[:, None], cosines * signs
            for depth_map, is_back_face in zip(
                self._depth_maps, is_visible & (cosines < -_MIN_FACING_COSINE), strict=True
            ):
                depth_map.block_pixels(points_m[is_back_face])
        is_touchable = (is_visible & (cosines > _MIN_FACING_COSINE)).any(axis=0)
        self.touchable_points_m, self.touchable_normals = points_m[is_touchable], normals[is_touchable]
        self._normals = normals
        self._tree = KDTree(points_m, balanced_tree=False)

    def is_in_open_space(self, points_m: Array, normals: Array, min_distance_m: float) -> Array:
        """Return which points of another surface can be reached and are over `min_distance_m` from this one.

        `points_m` and their outward `normals` are (n, 3).
        """
        distances_m, indices = self._tree.query(points_m)
        # The nearest sample lies to one side of the nearest point of the surface, by up to a pixel.
        plane_distances_m = np.abs(
            ((points_m - self._tree.data[indices]) * self._normals[indices]).sum(axis=1)
        )
        is_open = np.maximum(plane_distances_m, distances_m - self._pixel_size_m) > min_distance_m
        # Reach is tested behind each point, since a line of sight can graze one that caps a hole in the mesh.
        inner_points_m = (points_m - 1.5 * self._pixel_size_m * normals)[is_open]
        is_open[is_open] = self._compute_clearances(inner_points_m).max(axis=0) > 0
        return is_open

    def is_enclosed(self, points_m: Array) -> Array:
        """Return which of (n, 3) `points_m` are well behind the surface from every direction."""
        return self._compute_clearances(points_m).max(axis=0) < -2 * self._pixel_size_m

    def _compute_clearances(self, points_m: Array) -> Array:
        return np.array([depth_map.compute_clearance(points_m) for depth_map in self._depth_maps])
