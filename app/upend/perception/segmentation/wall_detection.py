"""Detection of walls. They are long, straight and vertical, so they project to lines on the table.

RANSAC proposes a line through the foreground's contour. The points are binned into strips that cross the
line, and the extents of the strips give the wall's faces.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from upend.common.arrays import Array
from upend.perception.segmentation.height_image import HeightImage
from upend.perception.segmentation.masks import dilate_mask
from upend.perception.segmentation.walls import Wall

# Line search.
_CONTOUR_WIDTH_PX = 2
_CONTOUR_SAMPLE_COUNT = 400
_MIN_CONTOUR_POINT_COUNT = 21
_POINT_SAMPLE_COUNT = 12_000
_HYPOTHESIS_COUNT = 96
_MAX_WALL_COUNT = 6
_MAX_REJECTED_LINE_COUNT = 3
_MARGIN_STD_COUNT = 2.5

# Fitting.
_STRIP_WIDTH_M = 0.015
_MAX_POINT_GAP_M = 0.012
_MAX_STRIP_INDEX_STEP = 2
_MIN_STRIP_COUNT = 4
_LOW_FACE_QUANTILE = 0.8
_HIGH_FACE_QUANTILE = 0.2
_HEIGHT_QUANTILE = 0.95
_MIN_TOP_HEIGHT_FRACTION = 0.9

# Distinguishing a wall from an object.
_MIN_LENGTH_M = 0.14
_LONG_WALL_LENGTH_M = 0.3
_MAX_OBJECT_LENGTH_M = 0.42
_LONG_WALL_MIN_HEIGHT_TO_THICKNESS = 1.5
_SHORT_WALL_MIN_HEIGHT_M = 0.055
_SHORT_WALL_MAX_THICKNESS_TO_LENGTH = 0.4
_MIN_PROTRUSION_M = 0.02
_PROTRUSION_HEIGHT_QUANTILE = 0.9
_MIN_PROTRUSION_DROP_M = 0.005

# Distinguishing a wall from an arm's link.
_MIN_ARM_HEIGHT_M = 0.07
_TABLE_HEIGHT_TOLERANCE_M = 0.001
_MAX_VISIBLE_TABLE_FRACTION = 0.4


class _Strips(NamedTuple):
    """Consecutive strips of a line, as (n,) arrays in the line's frame."""

    centres_m: Array
    low_ends_m: Array
    high_ends_m: Array


def _make_axes(direction: Array) -> Array:
    """Return (2, 2) unit rows along `direction` and across it."""
    x, y = direction / np.linalg.norm(direction)
    return np.array([[x, y], [-y, x]])


def _find_ransac_line(points_2d: Array, tolerance_m: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the axes of the line with the most inliers, and its inlier mask."""
    starts, ends = points_2d[rng.integers(len(points_2d), size=(2, _HYPOTHESIS_COUNT))]
    lengths_m = np.linalg.norm(ends - starts, axis=1)
    normals = (ends - starts)[:, ::-1] * (-1, 1) / np.maximum(lengths_m, 1e-9)[:, None]
    inlier_masks = np.abs(normals @ points_2d.T - (normals * starts).sum(axis=1)[:, None]) < tolerance_m
    inlier_mask = inlier_masks[np.argmax(inlier_masks.sum(axis=1) * (lengths_m > 0))]
    centred_inliers = points_2d[inlier_mask] - points_2d[inlier_mask].mean(axis=0)
    return _make_axes(np.linalg.eigh(centred_inliers.T @ centred_inliers)[1][:, 1]), inlier_mask


def _find_strip_extents(
    strip_indices: Array, across_m: Array, line_offset_m: float, tolerance_m: float
) -> tuple[Array, Array, Array]:
    """Return the strip index, low end and high end of each unbroken run of points that meets the line."""
    # One key sorts by strip and then by position, since no position differs by 100 m.
    sort_order = np.argsort(strip_indices * 100.0 + across_m)
    strip_indices, across_m = strip_indices[sort_order], across_m[sort_order]
    is_break = (np.diff(strip_indices) != 0) | (np.diff(across_m) > _MAX_POINT_GAP_M)
    run_starts = np.flatnonzero(np.append(True, is_break))
    low_ends_m = across_m[run_starts]
    high_ends_m = across_m[np.append(run_starts[1:], len(across_m)) - 1]
    meets_line = (low_ends_m < line_offset_m + tolerance_m) & (high_ends_m > line_offset_m - tolerance_m)
    return strip_indices[run_starts][meets_line], low_ends_m[meets_line], high_ends_m[meets_line]


def _find_strips(points: Array, axes: Array, line_point: Array, margin_m: float) -> _Strips | None:
    """Return the longest sequence of strips on the line through `line_point`, or None if it is too short."""
    along_m, across_m = axes @ points[:, :2].T
    strip_indices, low_ends_m, high_ends_m = _find_strip_extents(
        np.floor(along_m / _STRIP_WIDTH_M), across_m, float(line_point @ axes[1]), margin_m
    )
    break_indices = np.flatnonzero(np.diff(strip_indices) > _MAX_STRIP_INDEX_STEP) + 1
    sequence = max(np.split(np.arange(len(strip_indices)), break_indices), key=len)
    if len(sequence) < _MIN_STRIP_COUNT or np.ptp(strip_indices[sequence]) * _STRIP_WIDTH_M < _MIN_LENGTH_M:
        return None
    centres_m = (strip_indices[sequence] + 0.5) * _STRIP_WIDTH_M
    return _Strips(centres_m, low_ends_m[sequence], high_ends_m[sequence])


def _fit_side_slope(along_m: Array, across_m: Array, tolerance_m: float) -> float | None:
    """Return a side's Theil-Sen slope, or None if its median absolute residual exceeds `tolerance_m`."""
    later, earlier = np.nonzero(along_m[:, None] > along_m)
    slope = float(np.median((across_m[later] - across_m[earlier]) / (along_m[later] - along_m[earlier])))
    intercepts_m = across_m - slope * along_m
    return slope if float(np.median(np.abs(intercepts_m - np.median(intercepts_m)))) <= tolerance_m else None


def _refine_axes(strips: _Strips, axes: Array, line_point: Array, margin_m: float) -> Array | None:
    """Return `axes` aligned with a straight side of `strips`, or None if neither side is straight."""
    sides_m = [strips.low_ends_m, strips.high_ends_m]
    # The side toward the camera is tried first. The other may be the image's border, which is as straight.
    for side_m in sides_m if line_point @ axes[1] > 0 else sides_m[::-1]:
        if (slope := _fit_side_slope(strips.centres_m, side_m, margin_m / 2)) is not None:
            return _make_axes(axes[0] + slope * axes[1])
    return None


def _extend_far_face(wall: Wall, points: Array, strips: _Strips) -> Wall:
    """Move the far face to the end of the longest strip, if the points that this adds are the wall's top.

    Where the image's border cuts the top, the far side is ragged, and only the longest strip is complete.
    """
    low_face_m, high_face_m = wall.faces_m
    if low_face_m + high_face_m > 0:
        extended_wall = replace(wall, faces_m=(low_face_m, strips.high_ends_m.max()))
    else:
        extended_wall = replace(wall, faces_m=(strips.low_ends_m.min(), high_face_m))
    added_heights_m = points[
        (extended_wall.compute_face_distances(points) <= 0) & ~wall.contains_points(points), 2
    ]
    is_top = len(added_heights_m) and np.median(added_heights_m) > _MIN_TOP_HEIGHT_FRACTION * wall.height_m
    return extended_wall if is_top else wall


def _fit_slab(points: Array, axes: Array, line_point: Array, margin_m: float) -> Wall | None:
    """Return the straight slab along the line through `line_point`, or None if there is none."""
    if (strips := _find_strips(points, axes, line_point, margin_m)) is None:
        return None
    if (refined_axes := _refine_axes(strips, axes, line_point, margin_m)) is None:
        return None
    if (strips := _find_strips(points, refined_axes, line_point, margin_m)) is None:
        return None
    # An object that touches the wall lengthens some strips, so the wall is what the shorter ones share.
    faces_m = (
        np.quantile(strips.low_ends_m, _LOW_FACE_QUANTILE),
        np.quantile(strips.high_ends_m, _HIGH_FACE_QUANTILE),
    )
    slab = Wall(refined_axes, (strips.centres_m[0], strips.centres_m[-1]), faces_m, margin_m, 0.0)
    heights_m = points[slab.compute_face_distances(points) < margin_m, 2]
    if not len(heights_m):
        return None
    slab = replace(slab, height_m=float(np.quantile(heights_m, _HEIGHT_QUANTILE)))
    return _extend_far_face(slab, points, strips)


def _has_protrusion(slab: Wall, points: Array) -> bool:
    """Return whether something lower than `slab` protrudes from it."""
    distances_m = slab.compute_face_distances(points)
    is_adjoining = (distances_m > slab.margin_m) & (distances_m < slab.margin_m + _MAX_POINT_GAP_M)
    is_protruding = (distances_m > _MIN_PROTRUSION_M) & (distances_m < _MIN_PROTRUSION_M + _MAX_POINT_GAP_M)
    if not (is_adjoining.any() and is_protruding.any()):
        return False
    protrusion_height_m = np.quantile(points[is_adjoining, 2], _PROTRUSION_HEIGHT_QUANTILE)
    return bool(protrusion_height_m < slab.height_m - _MIN_PROTRUSION_DROP_M)


def _is_wall(slab: Wall, points: Array) -> bool:
    """Return whether `slab` is a wall rather than an object."""
    length_m, thickness_m = np.ptp(slab.ends_m), np.ptp(slab.faces_m)
    is_long = length_m >= _LONG_WALL_LENGTH_M
    if length_m >= _MAX_OBJECT_LENGTH_M or (
        is_long and slab.height_m > _LONG_WALL_MIN_HEIGHT_TO_THICKNESS * thickness_m
    ):
        return True
    # A short wall differs from a box only in that an object lies against it.
    is_high_and_thin = (
        slab.height_m >= _SHORT_WALL_MIN_HEIGHT_M
        and thickness_m < _SHORT_WALL_MAX_THICKNESS_TO_LENGTH * length_m
    )
    return bool(is_long or is_high_and_thin) and _has_protrusion(slab, points)


def _fit_walls(points: Array, contour_mask: Array, margin_m: float) -> list[Wall]:
    """Return the walls among the (n, 3) foreground `points`, from lines through those in `contour_mask`."""
    rng = np.random.default_rng(0)
    contour_points = points[contour_mask, :2]
    contour_points = contour_points[:: max(1, len(contour_points) // _CONTOUR_SAMPLE_COUNT)]
    points = points[:: max(1, len(points) // _POINT_SAMPLE_COUNT)]
    walls: list[Wall] = []
    rejected_line_count = 0
    while (
        len(contour_points) >= _MIN_CONTOUR_POINT_COUNT
        and len(points)
        and len(walls) < _MAX_WALL_COUNT
        and rejected_line_count < _MAX_REJECTED_LINE_COUNT
    ):
        axes, inlier_mask = _find_ransac_line(contour_points, margin_m, rng)
        if np.ptp(contour_points[inlier_mask] @ axes[0]) < _MIN_LENGTH_M:
            break
        slab = _fit_slab(points, axes, contour_points[inlier_mask].mean(axis=0), margin_m)
        if slab is not None and _is_wall(slab, points):
            walls.append(slab)
            points = points[~slab.contains_points(points)]
            contour_points = contour_points[~slab.contains_points(contour_points)]
        else:
            rejected_line_count += 1
            contour_points = contour_points[~inlier_mask]
    return walls


def _is_suspended(wall: Wall, image: HeightImage) -> bool:
    """Return whether the table is visible beneath `wall`, as it is beneath an arm's straight link."""
    table_points = image.table.to_camera(wall.sample_occluded_table_points())
    columns, rows = np.rint(image.intrinsics.project_points(table_points)).astype(int)
    row_count, column_count = image.depth_m.shape
    is_in_image = (columns >= 0) & (columns < column_count) & (rows >= 0) & (rows < row_count)
    pixels = rows[is_in_image], columns[is_in_image]
    is_table = (image.depth_m[pixels] > 0) & (
        image.heights_m[pixels] < image.noise_m + _TABLE_HEIGHT_TOLERANCE_M
    )
    is_table_visible = bool(is_table.sum() > _MAX_VISIBLE_TABLE_FRACTION * is_in_image.sum())
    return is_table_visible and wall.height_m > _MIN_ARM_HEIGHT_M


def find_walls(image: HeightImage, foreground_mask: Array) -> tuple[list[Wall], Array]:
    """Return the walls among the pixels of `foreground_mask`, and the mask of their pixels."""
    rows, columns = np.nonzero(foreground_mask)
    points = image.compute_points(rows, columns)
    contour_mask = dilate_mask(~foreground_mask & image.valid_mask, _CONTOUR_WIDTH_PX)[rows, columns]
    margin_m = image.pixel_size_m + _MARGIN_STD_COUNT * image.noise_m
    walls = [wall for wall in _fit_walls(points, contour_mask, margin_m) if not _is_suspended(wall, image)]
    wall_mask = np.zeros_like(foreground_mask)
    for wall in walls:
        wall_mask[rows, columns] |= wall.contains_points(points)
    return walls, wall_mask
