"""Measurement of the only object in an image of a known table, such as a rendered one.

Everything above the table is the object, so nothing is segmented, and no image is rejected.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from upend.common.arrays import Array
from upend.perception.camera import Intrinsics
from upend.perception.measurement.outline import measure_surface
from upend.perception.measurement.result import Measurement
from upend.perception.measurement.surface import ObjectSurface, extract_surface
from upend.perception.segmentation.height_image import MIN_SURFACE_HEIGHT_M
from upend.perception.segmentation.masks import dilate_mask
from upend.perception.segmentation.planes import Plane, estimate_robust_std

_BLUR_STDS_PX = (0.7, 1.0, 1.5, 2.0, 3.0, 4.0)
_DETECTION_STD_COUNT = 6.5
"""Noise exceeds this in fewer than one image in 10,000."""
_MIN_HEIGHT_STD_COUNT = 12
"""The blur grows until the object's height is this multiple of the remaining noise."""
_MIN_UNBLURRED_HEIGHT_M = 2 * MIN_SURFACE_HEIGHT_M
_BORDER_WIDTH_PX = 12
"""A blur averages fewer readings at the image's border, so the noise is higher there."""
_NOISE_SAMPLE_STRIDE_PX = 7
_SEARCH_PADDING_PX = 2
_CROP_PADDING_PX = 20
_MIN_POINT_COUNT = 20
_UNDETECTED_RADIUS_PX = 1


@dataclass(frozen=True, eq=False)
class _Detection:
    """The object in an image of heights that is blurred by `blur_std_px`."""

    blur_std_px: float
    heights_m: Array
    noise_m: float
    """The standard deviation of `heights_m` at the table's median depth."""
    mask: Array

    @property
    def height_m(self) -> float:
        """The median height of the detected pixels, or 0 if there are none."""
        return float(np.median(self.heights_m[self.mask])) if self.mask.any() else 0.0


def _iter_detections(heights_m: Array, valid_mask: Array, noise_scales: Array) -> Iterator[_Detection]:
    """Yield a detection for each blur, the least first. `noise_scales` is each pixel's relative noise."""
    interior_mask = np.zeros_like(valid_mask)
    interior_mask[_BORDER_WIDTH_PX:-_BORDER_WIDTH_PX, _BORDER_WIDTH_PX:-_BORDER_WIDTH_PX] = True
    for blur_std_px in _BLUR_STDS_PX:
        weights = cv2.GaussianBlur(valid_mask.astype(np.float32), (0, 0), blur_std_px)
        blurred_m = cv2.GaussianBlur(heights_m, (0, 0), blur_std_px) / weights.clip(0.5)
        scaled_m = blurred_m / noise_scales
        noise_m = estimate_robust_std(scaled_m[::_NOISE_SAMPLE_STRIDE_PX, ::_NOISE_SAMPLE_STRIDE_PX].ravel())
        mask = interior_mask & (scaled_m > _DETECTION_STD_COUNT * noise_m)
        yield _Detection(blur_std_px, blurred_m, noise_m, mask)


def _detect_object(heights_m: Array, valid_mask: Array, noise_scales: Array) -> _Detection:
    """Return the least blurred detection that is well above the noise, or else the furthest above it."""
    detections = []
    for detection in _iter_detections(heights_m, valid_mask, noise_scales):
        if detection.height_m > _MIN_HEIGHT_STD_COUNT * detection.noise_m:
            return detection
        detections.append(detection)
    return max(detections, key=lambda each: each.height_m / each.noise_m)


def _extract_unblurred_surface(
    depth_m: Array, mask: Array, intrinsics: Intrinsics, table: Plane
) -> ObjectSurface:
    """Extract the surface under `mask` as the pipeline does, which preserves its edges."""
    crop_mask = dilate_mask(mask, _CROP_PADDING_PX)
    column, row, column_count, row_count = cv2.boundingRect(crop_mask.view(np.uint8))
    window = np.s_[row : row + row_count, column : column + column_count]
    crop_intrinsics = replace(intrinsics, cx=intrinsics.cx - column, cy=intrinsics.cy - row)
    search_mask = dilate_mask(mask[window], _SEARCH_PADDING_PX)
    return extract_surface(depth_m[window], search_mask, crop_intrinsics, table, [])


def _extract_blurred_surface(detection: _Detection, intrinsics: Intrinsics, table: Plane) -> ObjectSurface:
    """Extract the surface from the blurred heights. A blurred edge is at half the object's height."""
    mask = detection.mask & (detection.heights_m > detection.height_m / 2)
    if not mask.any():
        # The object is smaller than the noise allows to see, and lies where the camera aims.
        mask[round(intrinsics.cy), round(intrinsics.cx)] = True
    if mask.sum() < _MIN_POINT_COUNT:
        mask = dilate_mask(mask, _UNDETECTED_RADIUS_PX)
    rows, columns = np.nonzero(mask)
    rays = intrinsics.compute_rays(columns, rows)
    heights_m = detection.heights_m[rows, columns].clip(detection.noise_m)
    points = table.from_camera(rays * ((heights_m - table.distance_m) / (rays @ table.normal))[:, None])
    pixel_size_m = table.median_depth_m / intrinsics.focal_length_px
    # The highest readings of a level top are this far above it.
    blurred_table = replace(table, noise_m=4 * detection.noise_m)
    return ObjectSurface(points, blurred_table, pixel_size_m, intrinsics, ~mask)


def measure_isolated_object(depth_m: Array, intrinsics: Intrinsics, table: Plane) -> Measurement:
    """Measure everything above `table` as one object, blurring the image as far as its noise requires.

    `depth_m` is (height, width) float32 along the optical axis, with 0 where there is no reading.
    """
    height_per_depth = intrinsics.compute_ray_components(
        table.normal, np.arange(depth_m.shape[1]), np.arange(depth_m.shape[0])
    )
    valid_mask = depth_m > 0
    heights_m = np.where(valid_mask, depth_m * height_per_depth + np.float32(table.distance_m), np.float32(0))
    # A stereo camera's error in height is proportional to the depth.
    noise_scales = np.float32(-table.distance_m / table.median_depth_m) / height_per_depth
    detection = _detect_object(heights_m, valid_mask, noise_scales)
    if detection.blur_std_px == _BLUR_STDS_PX[0] and detection.height_m > _MIN_UNBLURRED_HEIGHT_M:
        surface = _extract_unblurred_surface(depth_m, detection.mask, intrinsics, table)
        if len(surface.points) >= _MIN_POINT_COUNT:
            return measure_surface(surface)
    return measure_surface(_extract_blurred_surface(detection, intrinsics, table))
