"""Hole filling and resampling of a height grid, whose cells tile an object's length and width exactly.

Columns run along the length, and a cell off the object holds 0.
"""

import cv2
import numpy as np

from upend.common.arrays import Array
from upend.perception.measurement.result import (
    HEIGHT_MAP_PIXEL_SIZE_M,
    HEIGHT_MAP_SIZE_PX,
    PROFILE_SLICE_COUNT,
)
from upend.perception.segmentation.masks import make_square_kernel

_MAX_ASYMMETRY_FRACTION = 0.1
_MIN_ASYMMETRY_CELLS = 7
_MIN_MIRROR_HEIGHT_FRACTION = 0.7
_PROFILE_BLUR_SIZE = (5, 1)


def _compute_fill_levels(heights_m: Array, axis: int) -> Array:
    """Return, for each cell, the lower of the maxima on its two sides along `axis`."""
    backward_maxima_m = np.flip(np.maximum.accumulate(np.flip(heights_m, axis), axis), axis)
    return np.minimum(np.maximum.accumulate(heights_m, axis), backward_maxima_m)


def _mirror_occluded_cells(heights_m: Array, table_mask: Array) -> Array:
    """Raise the cells that are far below their mirror image, if the object is symmetric across its width."""
    mirrored_m = heights_m[::-1]
    overlap_mask = (heights_m > 0) & (mirrored_m > 0)
    if not overlap_mask.any():
        return heights_m
    if np.median(np.abs(heights_m - mirrored_m)[overlap_mask]) >= _MAX_ASYMMETRY_FRACTION * heights_m.max():
        return heights_m
    # Table seen opposite the object disproves the symmetry, unless it is only along the ragged rim.
    contradiction_mask = (table_mask & (heights_m == 0) & (mirrored_m > 0)).view(np.uint8)
    if cv2.erode(contradiction_mask, make_square_kernel(_MIN_ASYMMETRY_CELLS), borderValue=(0,)).any():
        return heights_m
    is_occluded = heights_m < _MIN_MIRROR_HEIGHT_FRACTION * mirrored_m
    return np.where(is_occluded & ~table_mask, mirrored_m, heights_m)


def fill_holes(heights_m: Array, table_mask: Array) -> Array:
    """Fill the cells that received no point, except for large holes where `table_mask` shows the table."""
    closed_m = cv2.morphologyEx(heights_m, cv2.MORPH_CLOSE, make_square_kernel(3))
    heights_m = np.where(heights_m > 0, heights_m, closed_m)
    heights_m = np.where((heights_m > 0) | table_mask, heights_m, _compute_fill_levels(heights_m, 1))
    heights_m = _mirror_occluded_cells(heights_m, table_mask)
    return np.where((heights_m > 0) | table_mask, heights_m, _compute_fill_levels(heights_m, 0))


def _compute_area_weights(extent_m: float, cell_count: int, span_m: float, bin_count: int) -> Array:
    """Return the (bin_count, cell_count) fraction of each bin that each cell covers.

    The cells tile `extent_m` and the bins tile `span_m`, both centred on the origin.
    """
    cell_edges_m = np.linspace(-extent_m, extent_m, cell_count + 1) / 2
    bin_edges_m = np.linspace(-span_m, span_m, bin_count + 1)[:, None] / 2
    overlaps_m = np.minimum(cell_edges_m[1:], bin_edges_m[1:]) - np.maximum(
        cell_edges_m[:-1], bin_edges_m[:-1]
    )
    return overlaps_m.clip(0) * bin_count / span_m


def compute_height_map(heights_m: Array, length_m: float, width_m: float) -> Array:
    """Resample the grid by area to `Measurement.height_map`."""
    span_m = HEIGHT_MAP_SIZE_PX * HEIGHT_MAP_PIXEL_SIZE_M
    row_weights = _compute_area_weights(width_m, heights_m.shape[0], span_m, HEIGHT_MAP_SIZE_PX)
    column_weights = _compute_area_weights(length_m, heights_m.shape[1], span_m, HEIGHT_MAP_SIZE_PX)
    return (row_weights @ heights_m @ column_weights.T).astype(np.float32)


def compute_profile(heights_m: Array, length_m: float, width_m: float) -> Array:
    """Reduce the grid to `Measurement.profile`."""
    row_count, column_count = heights_m.shape
    is_occupied = heights_m > 0
    spanned_row_counts = row_count - is_occupied.argmax(axis=0) - is_occupied[::-1].argmax(axis=0)
    widths_m = spanned_row_counts * is_occupied.any(axis=0) * width_m / row_count
    max_heights_m = cv2.blur(heights_m, _PROFILE_BLUR_SIZE).max(axis=0)
    slice_weights = _compute_area_weights(length_m, column_count, length_m, PROFILE_SLICE_COUNT)
    return np.stack([slice_weights @ widths_m, slice_weights @ max_heights_m])
