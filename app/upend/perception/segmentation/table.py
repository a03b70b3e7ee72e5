"""Selection of the table among the planes of a depth image."""

import cv2
import numpy as np

from upend.common.arrays import Array
from upend.errors import InvalidInputError
from upend.perception.camera import Intrinsics
from upend.perception.segmentation.planes import Plane, find_planes, sample_points

TABLE_DISTANCE_RANGE_M = (0.22, 1.35)
"""The accepted median depths of a table. They span well under a decade, so at most one depth unit fits."""
_MIN_SAMPLE_COUNT = 100
_MAX_TILT_RAD = np.radians(65)
_EDGE_ON_MAX_NORMAL_Y = -0.5
_WALL_MIN_NORMAL_Y = 0.3
_WALL_PRIOR = 0.3
_MAX_PARALLEL_ANGLE_RAD = np.radians(5)
_MIN_PLATE_HEIGHT_M = 0.015
_MIN_PLATE_AREA_M2 = 0.1
"""More than the top of any object."""
_MIN_PLATE_FILL_FRACTION = 0.6
_MIN_FLOOR_DROP_M = 0.25
"""A plane this far below the highest candidate is the floor."""


def _is_plate(plane: Plane, points: Array, solid_angle_sr: float) -> bool:
    """Return whether a plane is large and filled, unlike the top of an object or the rim of a bin."""
    area_m2 = float((points[:, 2] ** 3).sum()) / plane.distance_m * solid_angle_sr
    hull = cv2.convexHull(plane.from_camera(points)[:, :2].astype(np.float32))
    return area_m2 > _MIN_PLATE_AREA_M2 and area_m2 > _MIN_PLATE_FILL_FRACTION * cv2.contourArea(hull)


def _compute_table_prior(plane: Plane) -> float:
    """Return a weight in [0, 1] for how much the plane's orientation suggests a table.

    In a tilted camera's image, a table recedes toward the top and the wall behind it toward the bottom.
    """
    if plane.tilt_rad > _MAX_TILT_RAD:
        # A table seen nearly edge on must win and be rejected, or its wall would be taken for the table.
        return float(plane.normal[1] < _EDGE_ON_MAX_NORMAL_Y)
    return _WALL_PRIOR if plane.normal[1] > _WALL_MIN_NORMAL_Y else 1.0


def _select_dominant_plane(planes: list[tuple[Plane, Array]]) -> Plane:
    """Return the plane with the most inliers, weighted by its prior, or raise `no_table`."""
    if planes:
        plane, _ = max(planes, key=lambda entry: len(entry[1]) * _compute_table_prior(entry[0]))
        if plane.tilt_rad <= _MAX_TILT_RAD:
            return plane
    raise InvalidInputError(
        "no_table",
        "No table is in view from above. Aim the camera at it, at most 55 degrees from straight down.",
    )


def find_tables(depth_m: Array, intrinsics: Intrinsics) -> list[Plane]:
    """Return the planes that an object may rest on, the highest first: a plate precedes the bench under it.

    Raises:
        InvalidInputError: `no_readings`, `no_table` or `implausible_distance`.
    """
    points, stride = sample_points(depth_m, intrinsics)
    if len(points) < _MIN_SAMPLE_COUNT:
        raise InvalidInputError(
            "no_readings",
            "Almost no pixel holds a distance. Check that the camera is at least 0.3 m from the table, and "
            "that the file is the depth stream.",
        )
    planes = find_planes(points)
    dominant_plane = _select_dominant_plane(planes)
    solid_angle_sr = (stride / intrinsics.focal_length_px) ** 2
    plates = [
        plane
        for plane, inliers in planes
        if plane.normal @ dominant_plane.normal > np.cos(_MAX_PARALLEL_ANGLE_RAD)
        and plane.distance_m < dominant_plane.distance_m - _MIN_PLATE_HEIGHT_M
        and _is_plate(plane, inliers, solid_angle_sr)
    ]
    candidates = sorted([*plates, dominant_plane], key=lambda plane: plane.distance_m)
    top_plane = candidates[0]
    if not TABLE_DISTANCE_RANGE_M[0] <= top_plane.median_depth_m <= TABLE_DISTANCE_RANGE_M[1]:
        raise InvalidInputError(
            "implausible_distance",
            f"The table is {top_plane.median_depth_m:.3g} m from the camera, and must be 0.3-1.2 m away.",
            {"table_distance_m": top_plane.median_depth_m},
        )
    return [plane for plane in candidates if plane.distance_m < top_plane.distance_m + _MIN_FLOOR_DROP_M]
