"""Boolean images that classify the pixels of a height image, and the morphology that they share."""

import cv2
import numpy as np

from upend.common.arrays import Array
from upend.perception.segmentation.height_image import MIN_SURFACE_HEIGHT_M, HeightImage

DEPTH_DISCONTINUITY_M = 0.025
"""A depth step between adjacent pixels that is too large for one surface."""
_RAISED_STD_COUNT = 2.5
_DISCONTINUITY_STD_COUNT = 4
_MAX_SURFACE_SLOPE = 4
"""The largest depth step of a surface, in pixel sizes. A steeper pixel is a flying pixel."""
_DROPOUT_KERNEL_SIZE_PX = 5
_MIN_VALID_LINE_FRACTION = 0.05


def make_square_kernel(size_px: int) -> Array:
    return np.ones((size_px, size_px), np.uint8)


def dilate_mask(mask: Array, radius_px: int) -> Array:
    return cv2.dilate(mask.view(np.uint8), make_square_kernel(3), iterations=radius_px).view(bool)


def close_mask(mask: Array, kernel_size_px: int) -> Array:
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, make_square_kernel(kernel_size_px)).view(
        bool
    )


def compute_nearest_depths(depth_m: Array, mask: Array, radius_px: int) -> Array:
    """Return the smallest depth of the `mask` pixels within `radius_px` of each pixel."""
    masked_depth_m = np.where(mask, depth_m, np.float32(np.inf))
    return cv2.erode(masked_depth_m, make_square_kernel(2 * radius_px + 1))


def find_raised_pixels(image: HeightImage) -> Array:
    """Return the pixels above the table's noise, by a majority of the readings in each 3 x 3 window."""
    noise_per_depth = np.float32(_RAISED_STD_COUNT * image.noise_m / image.table.median_depth_m)
    thresholds_m = np.maximum(image.depth_m * noise_per_depth, np.float32(MIN_SURFACE_HEIGHT_M))
    valid_mask = image.valid_mask
    votes = (image.heights_m > thresholds_m).astype(np.int16) * 2 - valid_mask
    return (cv2.boxFilter(votes, -1, (3, 3), normalize=False) > 0) & valid_mask


def find_discontinuity_pixels(image: HeightImage, raised_mask: Array) -> Array:
    """Return the pixels just behind a depth step, and the flying pixels within one.

    They would connect surfaces that overlap only in the image.
    """
    step_to_nearest_m = image.depth_m - compute_nearest_depths(image.depth_m, raised_mask, 1)
    step_to_farthest_m = cv2.dilate(image.depth_m, make_square_kernel(3)) - image.depth_m
    noise_margin_m = _DISCONTINUITY_STD_COUNT * image.noise_m
    max_step_m = _MAX_SURFACE_SLOPE * image.pixel_size_m + noise_margin_m
    is_flying = (step_to_nearest_m > max_step_m) & (step_to_farthest_m > max_step_m)
    return (step_to_nearest_m > DEPTH_DISCONTINUITY_M + noise_margin_m) | is_flying


def find_dropout_pixels(image: HeightImage, foreground_mask: Array) -> Array:
    """Return the pixels without a reading between two parts of one surface, such as a specular highlight."""
    nearest_m = compute_nearest_depths(image.depth_m, foreground_mask, _DROPOUT_KERNEL_SIZE_PX // 2)
    farthest_m = cv2.dilate(image.depth_m * foreground_mask, make_square_kernel(_DROPOUT_KERNEL_SIZE_PX))
    is_enclosed = close_mask(foreground_mask, _DROPOUT_KERNEL_SIZE_PX)
    return is_enclosed & (image.depth_m == 0) & (farthest_m - nearest_m < DEPTH_DISCONTINUITY_M)


def find_border_pixels(valid_mask: Array) -> Array:
    """Return the image's outermost pixels, with the blank bands that stereo matching and alignment leave."""
    border_mask = np.ones(valid_mask.shape, bool)
    rows, columns = (
        np.flatnonzero(np.count_nonzero(valid_mask, axis) > _MIN_VALID_LINE_FRACTION * valid_mask.shape[axis])
        for axis in (1, 0)
    )
    if len(rows) and len(columns):
        border_mask[rows[0] + 1 : rows[-1], columns[0] + 1 : columns[-1]] = False
    return border_mask
