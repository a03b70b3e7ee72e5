"""Robust estimates of an object's extents from its visible points."""

import numpy as np

from upend.common.arrays import Array
from upend.perception.measurement.surface import ObjectSurface

_STRIP_WIDTH_PX = 2
_EDGE_BAND_WIDTH_PX = 1.5
_EDGE_OFFSET_PX = 0.25
"""How far the outermost pixel's centre lies inside the edge."""
_END_MEDIAN_SIZE = 3
_SIDE_MEDIAN_SIZE = 5
"""An end may be pointed, but a side is long, so a wider median can remove its flying pixels."""
_POINTS_PER_HEIGHT_OUTLIER = 50
_MIN_EXTENSION_PX = 1.5
_MAX_EXTENSION_FACTOR = 1.2
_SECTOR_COUNT = 36
_OUTLIER_SECTOR_COUNT = 2
_MIN_RADIUS_RATIO = 0.94


def _estimate_edge(
    positions_m: Array, lateral_m: Array, pixel_size_m: float, median_size: int = _END_MEDIAN_SIZE
) -> float:
    """Return the upper edge of `positions_m`. The plain maximum would grow with noise and outliers.

    The points are binned into strips by `lateral_m`, and the strips' maxima are median-filtered.
    """
    strip_indices = ((lateral_m - lateral_m.min()) / (_STRIP_WIDTH_PX * pixel_size_m)).astype(int)
    maxima_m = np.full(strip_indices.max() + 1, -np.inf)
    np.maximum.at(maxima_m, strip_indices, positions_m)
    maxima_m = maxima_m[np.isfinite(maxima_m)]
    if len(maxima_m) >= median_size:
        maxima_m = np.sort(np.lib.stride_tricks.sliding_window_view(maxima_m, median_size))[
            :, median_size // 2
        ]
    outermost_m = maxima_m[maxima_m > maxima_m.max() - _EDGE_BAND_WIDTH_PX * pixel_size_m]
    return float(outermost_m.mean()) + _EDGE_OFFSET_PX * pixel_size_m


def estimate_ends(x: Array, y: Array, pixel_size_m: float) -> tuple[float, float]:
    """Return the object's lowest and highest x in metres."""
    return -_estimate_edge(-x, y, pixel_size_m), _estimate_edge(x, y, pixel_size_m)


def estimate_sides(x: Array, y: Array, z: Array, surface: ObjectSurface) -> tuple[float, float]:
    """Return the object's near and far y in metres, for a camera above y = 0 and an object toward +y.

    The far side may curve out of sight. A mirror image of the near side can at most touch the line of sight
    over the far side, which locates the plane of symmetry. For a box, that plane is its middle. The far side
    is extended by little more than a cylinder would hide.
    """
    pixel_size_m = surface.pixel_size_m
    near_m = -_estimate_edge(-y, x, pixel_size_m, _SIDE_MEDIAN_SIZE)
    far_m = _estimate_edge(y, x, pixel_size_m, _SIDE_MEDIAN_SIZE)
    ray_slope = float((y / (surface.table.distance_m - z)).max())
    if ray_slope <= 0:
        return near_m, far_m
    far_tangent_m = _estimate_edge(y + ray_slope * z, x, pixel_size_m)
    near_tangent_m = -_estimate_edge(ray_slope * z - y, x, pixel_size_m)
    extension_m = far_tangent_m + near_tangent_m - near_m - far_m
    # Smoothing rounds a box's corner enough to give a small false extension.
    if extension_m <= _MIN_EXTENSION_PX * ray_slope * pixel_size_m:
        return near_m, far_m
    cylinder_hidden_width_m = z.max() / 2 * (1 - 1 / np.hypot(1, ray_slope))
    return near_m, far_m + min(extension_m, _MAX_EXTENSION_FACTOR * cylinder_hidden_width_m)


def estimate_height(heights_m: Array, noise_m: float) -> float:
    """Return the mean of the heights that are at most `noise_m` below their 98th percentile."""
    rank = len(heights_m) - 1 - len(heights_m) // _POINTS_PER_HEIGHT_OUTLIER
    percentile_m = np.partition(heights_m, rank)[rank]
    return float(heights_m[heights_m >= percentile_m - noise_m].mean())


def estimate_diameter(x: Array, y: Array, pixel_size_m: float) -> float | None:
    """Return the diameter of points centred on the origin, or None unless their outline is a circle."""
    sector_indices = ((np.arctan2(y, x) / (2 * np.pi) + 0.5) * _SECTOR_COUNT).astype(int) % _SECTOR_COUNT
    radii_m = np.zeros(_SECTOR_COUNT)
    np.maximum.at(radii_m, sector_indices, np.hypot(x, y))
    radii_m.sort()
    min_radius_m, max_radius_m = radii_m[_OUTLIER_SECTOR_COUNT], radii_m[-1 - _OUTLIER_SECTOR_COUNT]
    is_circle = min_radius_m > max(_MIN_RADIUS_RATIO * max_radius_m - pixel_size_m, 0)
    return 2 * float(radii_m[_SECTOR_COUNT // 2]) if is_circle else None
