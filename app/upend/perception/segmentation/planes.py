"""Detection of the large planes in a depth image, by RANSAC and trimmed least squares."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from upend.common.arrays import Array
from upend.perception.camera import Intrinsics

_SAMPLE_COUNT = 3000
_HYPOTHESIS_COUNT = 48
_SCORING_POINT_COUNT = 500
_MAX_PLANE_COUNT = 5
_MIN_INLIER_COUNT = 30
_MIN_INLIER_FRACTION = 0.04
_INLIER_TOLERANCE_FRACTION = 0.007
"""A fraction of the depth, so that the same planes are found whatever the image's unit."""
_MAD_TO_STD = 1.4826
"""The ratio of a Gaussian's standard deviation to its median absolute deviation."""
_TRIM_ITERATION_COUNT = 3
_TRIM_STD_COUNT = 3
_TRIM_MARGIN_FRACTION = 5e-4
"""A fraction of the inverse depth. It keeps the inliers of a noise-free image."""


@dataclass(frozen=True, eq=False)
class Plane:
    """A plane in the camera frame. It defines a frame of its own: origin under the camera, z up."""

    normal: Array
    """The unit normal that points toward the camera."""
    distance_m: float
    """The perpendicular distance from the camera."""
    noise_m: float
    """The standard deviation of its inliers about it."""
    median_depth_m: float
    """The median depth of its inliers."""

    @property
    def tilt_rad(self) -> float:
        """The angle between the optical axis and the downward normal."""
        return float(np.arccos(np.clip(-self.normal[2], -1, 1)))

    @cached_property
    def axes(self) -> Array:
        """The plane frame's axes as rows, with x toward the image's right."""
        x_axis = np.array([1.0, 0.0, 0.0]) - self.normal[0] * self.normal
        x_axis /= np.linalg.norm(x_axis)
        return np.stack([x_axis, np.cross(self.normal, x_axis), self.normal])

    def compute_heights(self, points: Array) -> Array:
        """Return the signed heights in metres of (..., 3) camera-frame points."""
        return points @ self.normal + self.distance_m

    def from_camera(self, points: Array) -> Array:
        """Transform (..., 3) points from the camera frame to the plane frame."""
        return points @ self.axes.T + (0, 0, self.distance_m)

    def to_camera(self, points: Array) -> Array:
        """Transform (..., 3) points from the plane frame to the camera frame."""
        return (points - (0, 0, self.distance_m)) @ self.axes


def estimate_robust_std(residuals: Array) -> float:
    """Return the standard deviation of zero-mean `residuals` from their median magnitude."""
    median_index = len(residuals) // 2
    return _MAD_TO_STD * float(np.partition(np.abs(residuals), median_index)[median_index])


def fit_plane(points: Array) -> Plane:
    """Fit (n, 3) camera-frame points by trimmed least squares.

    The fit is in inverse depth, where a depth camera's noise is uniform.
    """
    inverse_depths = 1 / points[:, 2]
    rays = points * inverse_depths[:, None]
    inlier_mask = np.ones(len(points), bool)
    for _ in range(_TRIM_ITERATION_COUNT):
        weighted_rays = rays.T * inlier_mask
        coefficients = np.linalg.lstsq(weighted_rays @ rays, weighted_rays @ inverse_depths)[0]
        residuals = rays @ coefficients - inverse_depths
        tolerances = _TRIM_STD_COUNT * estimate_robust_std(residuals) + _TRIM_MARGIN_FRACTION * inverse_depths
        inlier_mask = np.abs(residuals) <= tolerances
    distance_m = 1 / float(np.linalg.norm(coefficients))
    noise_m = estimate_robust_std(points @ coefficients - 1) * distance_m
    return Plane(-coefficients * distance_m, distance_m, noise_m, float(np.median(points[:, 2])))


def sample_points(depth_m: Array, intrinsics: Intrinsics) -> tuple[Array, int]:
    """Return a few thousand (n, 3) camera-frame points on a regular pixel grid, and the grid's stride."""
    stride = max(1, round(np.sqrt(depth_m.size / _SAMPLE_COUNT)))
    grid_depth_m = depth_m[stride // 2 :: stride, stride // 2 :: stride]
    rows, columns = np.nonzero(grid_depth_m > 0)
    rays = intrinsics.compute_rays(columns * stride + stride // 2, rows * stride + stride // 2)
    return rays * grid_depth_m[rows, columns, None], stride


def _compute_tolerances(points: Array) -> Array:
    return _INLIER_TOLERANCE_FRACTION * points[:, 2]


def _find_ransac_inliers(points: Array, rng: np.random.Generator) -> Array:
    """Return the inlier mask of the best plane through three random points."""
    first, second, third = points[rng.integers(len(points), size=(3, _HYPOTHESIS_COUNT))]
    normals = np.cross(second - first, third - first)
    normal_lengths = np.linalg.norm(normals, axis=1)
    normals /= np.maximum(normal_lengths, 1e-30)[:, None]
    offsets = (normals * first).sum(axis=1)
    scoring_points = points[:: max(1, len(points) // _SCORING_POINT_COUNT)]
    distances = np.abs(normals @ scoring_points.T - offsets[:, None])
    inlier_counts = (distances < _compute_tolerances(scoring_points)).sum(axis=1)
    best_index = np.argmax(inlier_counts * (normal_lengths > 0))
    return np.abs(points @ normals[best_index] - offsets[best_index]) < _compute_tolerances(points)


def find_planes(points: Array) -> list[tuple[Plane, Array]]:
    """Return each large plane with its inlier points, the largest first. The result is deterministic."""
    rng = np.random.default_rng(0)
    min_inlier_count = max(_MIN_INLIER_COUNT, _MIN_INLIER_FRACTION * len(points))
    planes: list[tuple[Plane, Array]] = []
    while len(points) >= min_inlier_count and len(planes) < _MAX_PLANE_COUNT:
        inlier_mask = _find_ransac_inliers(points, rng)
        if inlier_mask.sum() < min_inlier_count:
            break
        initial_plane = fit_plane(points[inlier_mask])
        inlier_mask = np.abs(initial_plane.compute_heights(points)) < 2 * _compute_tolerances(points)
        if inlier_mask.sum() < min_inlier_count:
            break
        planes.append((fit_plane(points[inlier_mask]), points[inlier_mask]))
        points = points[~inlier_mask]
    return planes
