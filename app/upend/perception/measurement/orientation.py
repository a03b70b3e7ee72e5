"""A measurement expressed in another frame of the same object, such as that of one of its sides."""

import cv2
import numpy as np

from upend.common.arrays import Array
from upend.perception.measurement.outline import create_measurement
from upend.perception.measurement.result import Measurement

_SNAP_TOLERANCE_RAD = np.radians(3)
"""Within this of a quarter turn, the cells are turned exactly instead of being resampled."""
_RESAMPLED_CELL_SIZE_M = 0.0015
_MIN_OFFSET_M = 0.002
"""A smaller offset between two frames is the error of measuring."""


def _resample_heights(measurement: Measurement, yaw_rad: float) -> tuple[Array, float, float, Array]:
    """Return the heights in the turned frame, cropped to the object, with their length, width and centre."""
    heights_m, (length_m, width_m, _) = measurement.top_heights, measurement.size
    cell_count = int(np.hypot(length_m, width_m) / _RESAMPLED_CELL_SIZE_M) + 2
    x_m = (np.arange(cell_count) - (cell_count - 1) / 2) * _RESAMPLED_CELL_SIZE_M
    y_m = x_m[:, None]
    cos, sin = np.cos(yaw_rad), np.sin(yaw_rad)
    columns = ((cos * x_m - sin * y_m) / length_m + 0.5) * heights_m.shape[1] - 0.5
    rows = ((sin * x_m + cos * y_m) / width_m + 0.5) * heights_m.shape[0] - 0.5
    turned = cv2.remap(heights_m, columns.astype(np.float32), rows.astype(np.float32), cv2.INTER_NEAREST)
    # Filling the cells that the camera could not see leaves specks, which would enlarge the turned outline.
    _, _, components, _ = cv2.connectedComponentsWithStats((turned > 0).view(np.uint8))
    column, row, column_count, row_count, _ = max(
        components[1:].tolist(), key=lambda stats: stats[cv2.CC_STAT_AREA]
    )
    cropped = turned[row : row + row_count, column : column + column_count]
    length_m, width_m = column_count * _RESAMPLED_CELL_SIZE_M, row_count * _RESAMPLED_CELL_SIZE_M
    corner_m = x_m[[column, row]] - _RESAMPLED_CELL_SIZE_M / 2
    return cropped, length_m, width_m, corner_m + np.array([length_m, width_m]) / 2


def _pad_heights(heights_m: Array, extent_m: float, offset_m: float, axis: int) -> tuple[Array, float]:
    """Add empty cells on one side, so that a grid whose centre is at `offset_m` becomes centred on 0."""
    if abs(offset_m) < _MIN_OFFSET_M:
        return heights_m, extent_m
    cell_size_m = extent_m / heights_m.shape[axis]
    cell_count = round(2 * abs(offset_m) / cell_size_m)
    padding = [(0, 0), (0, 0)]
    padding[axis] = (cell_count, 0) if offset_m > 0 else (0, cell_count)
    return np.pad(heights_m, padding), extent_m + cell_count * cell_size_m


def orient_measurement(
    measurement: Measurement, yaw_rad: float, origin_m: tuple[float, float] | None = None
) -> Measurement:
    """Return `measurement` in the frame whose x axis lies at `yaw_rad` in its own. It has no camera pose.

    `origin_m` is that frame's origin in the measurement's, if it is not the centre of what was seen. That is
    so where a part of the object, such as a hang tab on the table, is too thin for the camera.
    """
    if measurement.is_disc:
        return measurement
    length_m, width_m, height_m = measurement.size
    quarter_turn_count = round(yaw_rad / (np.pi / 2))
    if abs(yaw_rad - quarter_turn_count * np.pi / 2) < _SNAP_TOLERANCE_RAD:
        heights_m = np.rot90(measurement.top_heights, quarter_turn_count)
        if quarter_turn_count % 2:
            length_m, width_m = width_m, length_m
        centre_m = np.zeros(2)
    else:
        heights_m, length_m, width_m, centre_m = _resample_heights(measurement, yaw_rad)
    if origin_m is not None:
        cos, sin = np.cos(yaw_rad), np.sin(yaw_rad)
        x_m, y_m = centre_m - np.array([[cos, sin], [-sin, cos]]) @ origin_m
        heights_m, length_m = _pad_heights(heights_m, length_m, x_m, axis=1)
        heights_m, width_m = _pad_heights(heights_m, width_m, y_m, axis=0)
    return create_measurement(heights_m, (length_m, width_m, height_m), False, measurement.warnings, None)
