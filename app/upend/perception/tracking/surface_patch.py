"""An object model made of the surface visible in the first frame.

It serves recordings whose camera is too low to measure the object. It fits any shape, including a concave
one, but only while much of that surface stays in view.
"""

from typing import Self

import numpy as np

from upend.common.arrays import Array
from upend.errors import InvalidInputError
from upend.geometry.rotations import dot, norm, normalize_vectors
from upend.perception.measurement.footprint import compute_footprint_axes
from upend.perception.segmentation.planes import Plane
from upend.perception.tracking.poses import invert_transform, make_transform, transform_points

_NORMAL_NEIGHBOUR_COUNT = 24
_MIN_POINT_COUNT = 4 * _NORMAL_NEIGHBOUR_COUNT
_SURFACE_SAMPLE_COUNT = 400
_LINK_RADIUS_IN_SPACINGS = 3
"""Points closer than this many median point spacings are connected."""


def _select_largest_component(points: Array) -> Array:
    """Return the largest connected cluster of (n, 3) points."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    tree = KDTree(points)
    spacing_m = np.median(tree.query(points, [2])[0])
    pairs = tree.query_pairs(_LINK_RADIUS_IN_SPACINGS * spacing_m, output_type="ndarray")
    adjacency = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(points),) * 2)
    labels = connected_components(adjacency, directed=False)[1]
    return points[labels == np.bincount(labels).argmax()]


class SurfacePatch:
    """An `ObjectModel` of oriented points."""

    symmetry_axis = None

    def __init__(self, points: Array, camera_position: Array) -> None:
        """Estimate normals that face `camera_position` for (n, 3) points. Both are in the object frame."""
        from scipy.spatial import KDTree

        self.vertices = points
        self.size_m = np.ptp(points, axis=0)
        self._tree = KDTree(points)
        neighbour_distances, neighbour_indices = self._tree.query(points, _NORMAL_NEIGHBOUR_COUNT)
        deviations = points[neighbour_indices] - points[neighbour_indices].mean(axis=1, keepdims=True)
        normals = np.linalg.eigh(deviations.transpose(0, 2, 1) @ deviations)[1][:, :, 0]
        self._normals = normals * np.sign(dot(normals, camera_position - points))[:, None]
        self._spacing_m = float(np.median(neighbour_distances[:, 4]))
        stride = max(1, len(points) // _SURFACE_SAMPLE_COUNT)
        self.surface_samples = points[::stride], self._normals[::stride]

    @classmethod
    def from_depth_points(cls, points: Array, table: Plane) -> tuple[Self, Array]:
        """Build a patch from the largest connected surface among (n, 3) points in the camera frame.

        Returns:
            The patch and its (4, 4) object-to-camera transform, centred on its bounding box.
        """
        if len(points) >= _MIN_POINT_COUNT:
            points = _select_largest_component(points)
        if len(points) < _MIN_POINT_COUNT:
            raise InvalidInputError(
                "no_object",
                f"`roi` contains no object: {len(points)} depth points are above the table, and "
                f"{_MIN_POINT_COUNT} connected points are required.",
            )
        rotation = np.eye(3)
        rotation[:2, :2] = compute_footprint_axes(table.from_camera(points))
        rotation = (rotation @ table.axes).T
        aligned = points @ rotation
        object_to_camera = make_transform(
            rotation, rotation @ (aligned.min(axis=0) + aligned.max(axis=0)) / 2
        )
        camera_to_object = invert_transform(object_to_camera)
        return cls(transform_points(camera_to_object, points), camera_to_object[:3, 3]), object_to_camera

    def compute_distances(self, points: Array) -> Array:
        """Return the (n,) distances of (n, 3) points. They are unsigned, since a patch has no interior."""
        return np.abs(self.find_correspondences(points, np.zeros(3))[0])

    def find_correspondences(self, points: Array, camera_position: Array) -> tuple[Array, Array]:
        """Match (n, 3) points to their nearest tangent planes. Return (n,) distances and (n, 3) normals.

        A point beyond the patch's boundary is measured from the boundary, so that silhouettes also
        constrain the pose.
        """
        indices = self._tree.query(points)[1]
        offsets, normals = points - self.vertices[indices], self._normals[indices]
        normal_distances = dot(offsets, normals)
        tangential_offsets = offsets - normal_distances[:, None] * normals
        boundary_distances = norm(tangential_offsets) - self._spacing_m
        is_beyond_boundary = boundary_distances > np.abs(normal_distances)
        return (
            np.where(is_beyond_boundary, boundary_distances, normal_distances),
            np.where(is_beyond_boundary[:, None], normalize_vectors(tangential_offsets), normals),
        )
