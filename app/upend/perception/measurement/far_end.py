"""The shape of an object's far end, where a fingertip pushes it."""

import numpy as np

from upend.common.arrays import Array
from upend.perception.measurement.result import Measurement

STRIP_POSITIONS = np.array([-0.36, -0.18, 0.0, 0.18, 0.36])
"""The centres of strips along the length, as fractions of the width from the middle."""
LEVEL_HEIGHTS = np.array([0.1, 0.35, 0.6, 0.85])
"""As fractions of the object's height."""
MAX_SETBACK_M = 0.08
_STRIP_HALF_WIDTH_M = 0.01
"""About half a fingertip."""


def _compute_median_of_three(heights_m: Array) -> Array:
    """Filter along the rows in numpy, since trial workers import this module and do not load OpenCV."""
    padded_m = np.pad(heights_m, ((0, 0), (1, 1)), "edge")
    before_m, after_m = padded_m[:, :-2], padded_m[:, 2:]
    return heights_m.clip(np.minimum(before_m, after_m), np.maximum(before_m, after_m))


def measure_end_setbacks(measurement: Measurement) -> Array:
    """Return (strips, levels) distances in metres from the +x end back to where the top reaches each level.

    A flat end gives zeros. A hang tab on the table gives its length at every level above it, whether or
    not the camera saw it. A camera above cannot see an undercut.
    """
    heights_m, (length_m, width_m, height_m) = measurement.top_heights[:, ::-1], measurement.size
    row_count, column_count = heights_m.shape
    if not heights_m.size:
        return np.zeros((len(STRIP_POSITIONS), len(LEVEL_HEIGHTS)))
    # A pixel without a reading, inside a gap, is filled to the height of its sides.
    heights_m = _compute_median_of_three(_compute_median_of_three(heights_m).T).T
    reaches_level = heights_m[:, None, :] >= LEVEL_HEIGHTS[:, None] * height_m
    first_columns = np.where(reaches_level.any(axis=2), reaches_level.argmax(axis=2), column_count)
    setbacks_m = np.minimum(first_columns * length_m / column_count, MAX_SETBACK_M)
    row_positions_m = ((np.arange(row_count) + 0.5) / row_count - 0.5) * width_m
    half_width_m = max(min(_STRIP_HALF_WIDTH_M, width_m / 8), width_m / row_count)
    is_in_strip = np.abs(row_positions_m - STRIP_POSITIONS[:, None] * width_m) <= half_width_m
    # A fingertip meets what protrudes, so a strip takes its lower quartile: a minimum would follow noise.
    return np.array([np.sort(setbacks_m[mask], axis=0)[mask.sum() // 4] for mask in is_in_strip])
