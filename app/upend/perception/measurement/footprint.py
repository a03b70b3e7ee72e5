"""The footprint of (n, 2) or (n, 3) table-frame points: their projection onto the table."""

import cv2
import numpy as np

from upend.common.arrays import Array
from upend.perception.segmentation.masks import make_square_kernel

_GRID_PADDING_CELLS = 3
_CLUSTER_RADIUS_CELLS = 3
_MAX_SMEAR_HEIGHT_M = 0.01
_MAX_SMEAR_HEIGHT_FRACTION = 0.25
_MIN_CORE_CLEARANCE_CELLS = 2
_CORE_CLEARANCE_FRACTION = 0.5
_LOBE_CLEARANCE_FRACTION = 0.7


def _compute_hull(points: Array) -> Array:
    return cv2.convexHull(np.ascontiguousarray(points[:, :2], np.float32))


def compute_footprint_axes(points: Array) -> Array:
    """Return a (2, 2) rotation whose rows are the long and short sides of the minimum-area rectangle."""
    _, (first_side, second_side), angle_deg = cv2.minAreaRect(_compute_hull(points))
    angle_rad = np.radians(angle_deg if first_side >= second_side else angle_deg + 90)
    return np.array([[np.cos(angle_rad), np.sin(angle_rad)], [-np.sin(angle_rad), np.cos(angle_rad)]])


def compute_span(points: Array) -> float:
    """Return the length in metres of the minimum-area rectangle."""
    return max(cv2.minAreaRect(_compute_hull(points))[1])


def compute_roundness(points: Array) -> float:
    """Return the fraction of the minimum enclosing circle that the convex hull fills: 0.64 for a square."""
    hull = _compute_hull(points)
    # In millimetres, since OpenCV pads the radius by a fixed amount.
    radius_m = cv2.minEnclosingCircle(hull * 1000)[1] / 1000
    return cv2.contourArea(hull) / (np.pi * radius_m**2)


def _rasterize_points(points: Array, cell_size_m: float) -> tuple[Array, tuple[Array, Array]]:
    """Return a padded uint8 occupancy grid, and each point's row and column in it."""
    columns, rows = (
        ((points[:, axis] - points[:, axis].min()) / cell_size_m).astype(int) + _GRID_PADDING_CELLS
        for axis in (0, 1)
    )
    shape = (rows.max() + 1 + _GRID_PADDING_CELLS, columns.max() + 1 + _GRID_PADDING_CELLS)
    occupancy = np.zeros(shape, np.uint8)
    occupancy[rows, columns] = 1
    return occupancy, (rows, columns)


def compute_inlier_mask(points: Array, cell_size_m: float) -> Array:
    """Return the mask of the largest cluster, without the low, thin smears that stereo matching adds."""
    occupancy, cell_indices = _rasterize_points(points, cell_size_m)
    dilated_occupancy = cv2.dilate(occupancy, make_square_kernel(3), iterations=_CLUSTER_RADIUS_CELLS)
    labels = cv2.connectedComponents(dilated_occupancy)[1][cell_indices]
    cluster_mask = labels == np.bincount(labels.astype(np.intp)).argmax()
    is_wide = cv2.morphologyEx(occupancy, cv2.MORPH_OPEN, make_square_kernel(3))[cell_indices] > 0
    max_smear_height_m = min(_MAX_SMEAR_HEIGHT_FRACTION * points[cluster_mask, 2].max(), _MAX_SMEAR_HEIGHT_M)
    return cluster_mask & (is_wide | (points[:, 2] > max_smear_height_m))


def compute_lobe_labels(points: Array, cell_size_m: float) -> Array:
    """Return a label for each point that differs between wide parts joined only by a narrow neck.

    A core is a connected area far from the footprint's boundary. Each point takes the label of the nearest
    core whose clearance is close to the largest.
    """
    occupancy, cell_indices = _rasterize_points(points, cell_size_m)
    closed_occupancy = cv2.morphologyEx(occupancy, cv2.MORPH_CLOSE, make_square_kernel(3))
    clearances = cv2.distanceTransform(closed_occupancy, cv2.DIST_L2, 3)
    core_mask = clearances > max(_CORE_CLEARANCE_FRACTION * clearances.max(), _MIN_CORE_CLEARANCE_CELLS)
    core_labels = cv2.connectedComponents(core_mask.view(np.uint8))[1]
    lobe_labels = np.setdiff1d(core_labels[clearances > _LOBE_CLEARANCE_FRACTION * clearances.max()], 0)
    outside_mask = ~np.isin(core_labels, lobe_labels)
    return cv2.distanceTransformWithLabels(outside_mask.view(np.uint8), cv2.DIST_L2, 3)[1][cell_indices]
