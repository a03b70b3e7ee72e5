"""Registration of a known object's shape to a measurement of it, in the table's plane."""

from dataclasses import dataclass

import cv2
import numpy as np

from upend.common.arrays import Array
from upend.perception.measurement.result import Measurement
from upend.perception.tracking.convex import ConvexPolytope
from upend.task.objects import Solid

_GRID_SIZE_PX = 96
_YAW_COUNT = 180
"""A multiple of 4, so that the quarter turns are among the candidates."""
_COST_TOLERANCE = 0.015
"""As a fraction of the volume. One depth image cannot distinguish poses whose costs differ by less."""
_SNAP_TOLERANCE_RAD = np.radians(5)
"""Within this of a quarter turn, the measurement's axes are more accurate than the search."""
_MIN_VISIBLE_HEIGHT_M = 0.006


@dataclass(frozen=True, eq=False)
class TwinAlignment:
    """A pose of the twin's frame in the measurement's."""

    yaw_rad: float
    origin_m: Array
    """(2,)"""


def compute_planar_rotation(yaw_rad: float) -> Array:
    """Return the (2, 2) matrix that rotates a vector anticlockwise by `yaw_rad`."""
    cos, sin = np.cos(yaw_rad), np.sin(yaw_rad)
    return np.array([[cos, -sin], [sin, cos]])


def snap_to_quarter_turn(yaw_rad: float, tolerance_rad: float) -> float:
    """Return the quarter turn within `tolerance_rad` of `yaw_rad`, or `yaw_rad` if there is none."""
    snapped_rad = round(yaw_rad / (np.pi / 2)) * np.pi / 2
    return snapped_rad if abs(yaw_rad - snapped_rad) <= tolerance_rad else yaw_rad


def _create_grid(extent_m: float) -> Array:
    """Return the (rows, columns, 2) cell centres of a square grid that is centred on the origin."""
    coordinates_m = ((np.arange(_GRID_SIZE_PX) + 0.5) / _GRID_SIZE_PX - 0.5) * extent_m
    return np.stack(np.meshgrid(coordinates_m, coordinates_m), axis=-1)


def _render_top_heights(solid: Solid) -> Array:
    """Return the heights of the top above the table, on cells that tile the length and width of `solid`."""
    points_m = (_create_grid(1.0) * solid.size[:2]).reshape(-1, 2)
    # The rays start 1 m above the table.
    origins_m = np.column_stack([points_m, np.full(len(points_m), 1 - solid.size[2] / 2)])
    distances_m = [
        ConvexPolytope.from_points(part.vertices_m).compute_ray_hits(origins_m, np.array([0.0, 0.0, -1.0]))[0]
        for part in solid.parts
    ]
    return (1 - np.min(distances_m, axis=0)).clip(0).reshape(_GRID_SIZE_PX, -1).astype(np.float32)


def _sample_heights(heights_m: Array, size_m: Array, points_m: Array) -> Array:
    """Interpolate `heights_m`, whose cells tile the (2,) `size_m`, at (rows, columns, 2) points."""
    pixels = (points_m / size_m + 0.5) * heights_m.shape[::-1] - 0.5
    return cv2.remap(
        heights_m, pixels[..., 0].astype(np.float32), pixels[..., 1].astype(np.float32), cv2.INTER_LINEAR
    )


def _compute_centroid(heights_m: Array, size_m: Array) -> Array:
    """Return the (2,) centroid of the volume under `heights_m`, which a thin, unseen part hardly moves."""
    moments = cv2.moments(heights_m)
    centroid_px = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    return ((centroid_px + 0.5) / heights_m.shape[::-1] - 0.5) * size_m


def measure_visible_size(solid: Solid) -> Array:
    """Return the (3,) size of `solid` without the parts that may be too low for a camera, such as a tab."""
    heights_m = _render_top_heights(solid)
    is_visible = heights_m >= min(_MIN_VISIBLE_HEIGHT_M, heights_m.max() / 2)
    _, _, column_count, row_count = cv2.boundingRect(is_visible.view(np.uint8))
    return np.multiply(solid.size, (column_count / _GRID_SIZE_PX, row_count / _GRID_SIZE_PX, 1))


def align_twin(solid: Solid, measurement: Measurement) -> list[TwinAlignment]:
    """Return every pose of `solid` whose top fits `measurement` best. A symmetric object has several."""
    twin_heights_m, twin_size_m = _render_top_heights(solid), np.array(solid.size[:2])
    heights_m, size_m = measurement.top_heights.astype(np.float32), np.array(measurement.size[:2])
    twin_centroid_m = _compute_centroid(twin_heights_m, twin_size_m)
    centroid_m = _compute_centroid(heights_m, size_m)
    grid_m = _create_grid(float(np.linalg.norm(np.maximum(twin_size_m, size_m))))
    measured_m = _sample_heights(heights_m, size_m, grid_m + centroid_m)

    def compute_cost(yaw_rad: float) -> float:
        points_m = grid_m @ compute_planar_rotation(yaw_rad) + twin_centroid_m
        errors_m = _sample_heights(twin_heights_m, twin_size_m, points_m) - measured_m
        return float(np.abs(errors_m).sum() / measured_m.sum())

    yaws_rad = np.linspace(0, 2 * np.pi, _YAW_COUNT, endpoint=False)
    costs = np.array([compute_cost(yaw_rad) for yaw_rad in yaws_rad])
    is_local_minimum = (costs <= np.roll(costs, 1)) & (costs <= np.roll(costs, -1))
    best_yaws_rad = yaws_rad[is_local_minimum & (costs <= costs.min() + _COST_TOLERANCE)].tolist()
    return [
        TwinAlignment(yaw_rad, centroid_m - compute_planar_rotation(yaw_rad) @ twin_centroid_m)
        for yaw_rad in sorted({snap_to_quarter_turn(each, _SNAP_TOLERANCE_RAD) for each in best_yaws_rad})
    ]
