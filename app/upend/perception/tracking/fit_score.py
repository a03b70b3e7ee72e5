"""Scoring of a pose against a depth frame, which gives the trackers' confidence."""

from dataclasses import dataclass

import numpy as np

from upend.common.arrays import Array
from upend.geometry.rotations import dot, norm, normalize_vectors
from upend.perception.tracking.frame import NEAR_PLANE_M, CameraFrame
from upend.perception.tracking.poses import invert_transform, transform_points
from upend.perception.tracking.registration import PointToPlaneConstraints, RegistrationData
from upend.perception.tracking.shape import ObjectModel

_MIN_CONFIRMED_FRACTION = 0.12
"""Below this confirmed fraction the confidence is 0."""
_FULL_CONFIDENCE_FRACTION = 0.3
"""Below this confirmed fraction the confidence is scaled down in proportion."""
_BASE_TOLERANCE_M = 0.001
_ASSOCIATION_DISTANCE_M = 0.015
"""Points this near the model are expected to lie on it. Farther points may belong to something else."""
_MIN_INCIDENCE_COSINE = 0.2
"""Surface seen at a more grazing angle is not scored."""
_MIN_VIOLATION_COUNT = 4
_FREE_SPACE_TOLERANCE_M = 0.002


@dataclass(frozen=True, eq=False)
class FitScore:
    """The agreement between a posed model and a depth frame."""

    confirmed_fraction: float
    """The fraction of the camera-facing surface that the depth confirms."""
    consistency: float
    """In [0, 1]. Lowered by model points in observed free space, and by depth points just off the model."""
    violating_points: Array
    """(n, 3) model points, in the object frame, that lie in observed free space."""

    @property
    def confidence(self) -> float:
        """The consistency, discounted when little of the surface is confirmed."""
        if self.confirmed_fraction < _MIN_CONFIRMED_FRACTION:
            return 0.0
        return self.consistency * min(1.0, self.confirmed_fraction / _FULL_CONFIDENCE_FRACTION)


def compute_fit_score(
    model: ObjectModel, object_to_camera: Array, frame: CameraFrame, data: RegistrationData
) -> FitScore:
    """Compare the posed model's surface with the depth image, and the depth points with the model."""
    tolerance_m = _BASE_TOLERANCE_M + 3 * data.noise_m
    model_points, model_normals = model.surface_samples
    points = transform_points(object_to_camera, model_points)
    cosines = -dot(model_normals @ object_to_camera[:3, :3].T, points) / norm(points)
    is_facing = (cosines > _MIN_INCIDENCE_COSINE) & (points[:, 2] > NEAR_PLANE_M)
    points, cosines = points[is_facing], cosines[is_facing]

    columns, rows = np.rint(frame.intrinsics.project_points(points)).astype(int)
    height, width = frame.depth.shape
    is_in_image = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    depths = frame.depth[rows[is_in_image], columns[is_in_image]]
    # Measured along the surface normal, and positive where the camera sees past the model.
    depth_errors = np.where(depths > 0, (depths - points[is_in_image, 2]) * cosines[is_in_image], -np.inf)
    is_violating = depth_errors > tolerance_m
    confirmed_count = int((np.abs(depth_errors) <= tolerance_m).sum())

    distances = np.abs(
        model.compute_distances(transform_points(invert_transform(object_to_camera), data.points))
    )
    associated_count = int((distances <= tolerance_m + _ASSOCIATION_DISTANCE_M).sum())
    inlier_fraction = int((distances <= tolerance_m).sum()) / max(1, associated_count)
    return FitScore(
        confirmed_fraction=confirmed_count / max(1, len(points)),
        consistency=inlier_fraction * confirmed_count / max(1, confirmed_count + int(is_violating.sum())),
        violating_points=model_points[is_facing][is_in_image][is_violating],
    )


def build_free_space_constraints(
    violating_points: Array, object_to_camera: Array, data: RegistrationData
) -> PointToPlaneConstraints | None:
    """Constrain model points that lie in observed free space toward their nearest depth points.

    Depth points alone cannot correct a face that slides in its own plane while its leading edge is occluded
    or outside the image.

    Returns:
        None if too few of the (n, 3) `violating_points` are far from every depth point.
    """
    if len(violating_points) < _MIN_VIOLATION_COUNT or not len(data.points):
        return None
    offsets = transform_points(object_to_camera, violating_points)[:, None] - data.points
    nearest_indices = norm(offsets).argmin(axis=1)
    offsets = offsets[np.arange(len(violating_points)), nearest_indices]
    is_far = norm(offsets) > 2 * _FREE_SPACE_TOLERANCE_M
    if np.count_nonzero(is_far) < _MIN_VIOLATION_COUNT:
        return None
    normals = normalize_vectors(offsets[is_far])
    max_offsets = dot(normals, data.points[nearest_indices[is_far]]) + _FREE_SPACE_TOLERANCE_M
    return PointToPlaneConstraints(violating_points[is_far], normals, weight=1.0, max_offsets=max_offsets)
