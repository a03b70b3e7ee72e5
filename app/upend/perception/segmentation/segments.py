"""The connected regions that stand on the table, and whether each can be measured."""

from dataclasses import dataclass, replace
from typing import Literal

import cv2
import numpy as np

from upend.common.arrays import Array
from upend.perception.measurement.footprint import compute_lobe_labels, compute_span
from upend.perception.measurement.result import PixelBox
from upend.perception.segmentation.height_image import MIN_SURFACE_HEIGHT_M, HeightImage
from upend.perception.segmentation.masks import (
    DEPTH_DISCONTINUITY_M,
    close_mask,
    compute_nearest_depths,
    dilate_mask,
    find_border_pixels,
    find_discontinuity_pixels,
    find_dropout_pixels,
    find_raised_pixels,
)
from upend.perception.segmentation.wall_detection import find_walls
from upend.perception.segmentation.walls import Wall

type RejectionReason = Literal["truncated", "occluded", "sparse_depth", "too_low"]
type Window = tuple[slice, slice]

MIN_HEIGHT_TO_NOISE_RATIO = 3
MIN_OBJECT_HEIGHT_M = 0.006
PIVOT_LENGTH_RANGE_M = (0.055, 0.225)
"""The lengths of an object that can be pivoted, with a tolerance for measurement error."""

# Connected components.
_MAX_COMPONENT_COUNT = 40
_WINDOW_PADDING_PX = 10
_LOBE_CELL_SIZE_PX = 1.5

# What can be an object on the table.
_MIN_PIXEL_COUNT = 6
_MIN_LENGTH_M = 0.025
_MAX_LENGTH_M = 0.45
_MIN_AREA_M2 = 250e-6
_OVERHEAD_HEIGHT_M = 0.12
_HEIGHT_QUANTILE = 0.9
_MIN_STEP_FRACTION = 0.6
"""Of a segment's height. A smaller step from the surrounding table is a warp of the table."""

# The ring of pixels around a segment.
_RING_RADIUS_PX = 4
_RING_TABLE_STD_COUNT = 3
_RING_TABLE_HEIGHT_FRACTION = 0.25
_MIN_RING_TABLE_FRACTION = 0.1
_SPARSE_RING_MAX_VALID_FRACTION = 0.3

# Rejection.
_OCCLUDER_RADIUS_PX = 3
_MIN_OCCLUDER_STEP_M = 2 * DEPTH_DISCONTINUITY_M
_MAX_OCCLUDED_PIXEL_COUNT = 6
_DROPOUT_RADIUS_PX = 5
_MAX_DROPOUT_TO_AREA_RATIO = 1.5

# Segments below the noise.
_FAINT_BLUR_SIZE_PX = (5, 5)
_FAINT_MIN_VALID_FRACTION = 0.2
_FAINT_MIN_HEIGHT_M = 0.001
_FAINT_MIN_AREA_M2 = 4 * _MIN_AREA_M2
_FAINT_EDGE_WIDTH_PX = 2
_FAINT_MIN_STEP_FRACTION = 0.75


@dataclass(frozen=True, eq=False)
class Region:
    """Connected pixels of a height image."""

    window: Window
    """The slices of the height image that contain the region, with padding."""
    mask: Array
    """The region's pixels in `window`."""
    neighbour_mask: Array
    """The pixels of other regions in `window`."""

    def get_pixels(self) -> tuple[Array, Array]:
        """Return the region's rows and columns in the height image."""
        rows, columns = np.nonzero(self.mask)
        return rows + self.window[0].start, columns + self.window[1].start


@dataclass(frozen=True, eq=False)
class Segment:
    """A region that may be an object on the table."""

    region: Region
    box: PixelBox
    """Its bounding box in the full-resolution image."""
    height_m: float
    noise_m: float
    """The standard deviation of the table's heights at the segment's depth."""
    rejection_reason: RejectionReason | None = None


@dataclass(frozen=True, eq=False)
class SegmentedScene:
    height_image: HeightImage
    walls: list[Wall]
    wall_mask: Array
    segments: list[Segment]


def compute_min_object_height(noise_m: float) -> float:
    """Return the height in metres below which an object cannot be measured at `noise_m`."""
    return max(MIN_HEIGHT_TO_NOISE_RATIO * noise_m, MIN_OBJECT_HEIGHT_M)


def _find_components(image: HeightImage, foreground_mask: Array) -> list[Region]:
    """Return the largest connected components of `foreground_mask`, bridging dropouts, the largest first."""
    connected_mask = foreground_mask | find_dropout_pixels(image, foreground_mask)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(connected_mask.view(np.uint8))
    areas_px = statistics[:, cv2.CC_STAT_AREA]
    is_large = areas_px * image.pixel_size_m**2 > _MIN_AREA_M2 / 2
    is_large[0] = False  # The background.
    regions = []
    for label in sorted(np.flatnonzero(is_large), key=lambda label: -areas_px[label])[:_MAX_COMPONENT_COUNT]:
        left, top, width_px, height_px = statistics[label, :4].tolist()
        window = np.s_[
            max(0, top - _WINDOW_PADDING_PX) : top + height_px + _WINDOW_PADDING_PX,
            max(0, left - _WINDOW_PADDING_PX) : left + width_px + _WINDOW_PADDING_PX,
        ]
        mask = (labels[window] == label) & foreground_mask[window]
        neighbour_mask = np.take(is_large, labels[window].astype(int)) & (labels[window] != label)
        regions.append(Region(window, mask, neighbour_mask))
    return regions


def _split_touching_objects(image: HeightImage, region: Region) -> list[Region]:
    """Split a region that is too long to pivot at its necks, since it may be several objects that touch."""
    points = image.compute_points(*region.get_pixels())
    if not PIVOT_LENGTH_RANGE_M[1] < compute_span(points) < _MAX_LENGTH_M:
        return [region]
    labels = np.full(region.mask.shape, -1)
    labels[region.mask] = compute_lobe_labels(points, _LOBE_CELL_SIZE_PX * image.pixel_size_m)
    masks = [labels == label for label in np.unique(labels[region.mask])]
    return [Region(region.window, mask, region.neighbour_mask | (region.mask & ~mask)) for mask in masks]


def _is_occluded(scene: SegmentedScene, region: Region, points: Array) -> bool:
    """Return whether a region much nearer the camera borders `region`, or a wall may hide part of it."""
    image = scene.height_image
    depth_m = image.depth_m[region.window]
    nearest_m = compute_nearest_depths(depth_m, region.neighbour_mask & (depth_m > 0), _OCCLUDER_RADIUS_PX)
    occluded_pixel_count = np.count_nonzero(region.mask & (depth_m - nearest_m > _MIN_OCCLUDER_STEP_M))
    return bool(occluded_pixel_count > _MAX_OCCLUDED_PIXEL_COUNT) or any(
        wall.can_occlude(points, image.table.distance_m) for wall in scene.walls
    )


def _has_sparse_depth(valid_mask: Array, mask: Array) -> bool:
    """Return whether dropouts surround `mask`, as on glass or a mirror. An opaque object's shadow is thin."""
    dropout_count = np.count_nonzero(dilate_mask(mask, _DROPOUT_RADIUS_PX) & ~valid_mask)
    return bool(dropout_count > _MAX_DROPOUT_TO_AREA_RATIO * np.count_nonzero(mask))


def _classify_segment(
    scene: SegmentedScene, segment: Segment, points: Array, length_m: float, border_mask: Array
) -> Segment | None:
    """Return `segment` with its rejection reason, or None if it is structure, a warp or suspended."""
    image, region = scene.height_image, segment.region
    valid_mask = image.depth_m[region.window] > 0
    inner_mask = dilate_mask(region.mask, 1)
    ring_mask = dilate_mask(region.mask, _RING_RADIUS_PX) & ~inner_mask
    is_overhead = segment.height_m > _OVERHEAD_HEIGHT_M
    encloses_scene = length_m > _MAX_LENGTH_M and region.mask.size > image.depth_m.size / 2
    if encloses_scene or (is_overhead and (ring_mask & scene.wall_mask[region.window]).any()):
        return None

    ring_heights_m = image.heights_m[region.window][ring_mask & valid_mask & ~region.neighbour_mask]
    table_tolerance_m = max(
        2 * MIN_SURFACE_HEIGHT_M + _RING_TABLE_STD_COUNT * image.noise_m,
        _RING_TABLE_HEIGHT_FRACTION * segment.height_m,
    )
    table_heights_m = ring_heights_m[np.abs(ring_heights_m) < table_tolerance_m]
    is_truncated = (inner_mask & border_mask[region.window]).any()
    if len(table_heights_m) < _MIN_RING_TABLE_FRACTION * np.count_nonzero(ring_mask):
        # No table surrounds it, so it is an object only if the ring is mostly dropouts.
        if is_truncated or is_overhead or valid_mask[ring_mask].mean() > _SPARSE_RING_MAX_VALID_FRACTION:
            return None
        return replace(segment, rejection_reason="sparse_depth")
    if is_truncated:
        return replace(segment, rejection_reason="truncated")

    step_m = segment.height_m - float(np.median(table_heights_m))
    is_warp = step_m < max(_MIN_STEP_FRACTION * segment.height_m, MIN_SURFACE_HEIGHT_M / 2)
    if length_m > _MAX_LENGTH_M or points[:, 2].min() > _OVERHEAD_HEIGHT_M or is_warp:
        return None
    if step_m < compute_min_object_height(segment.noise_m):
        return replace(segment, rejection_reason="too_low")
    if _has_sparse_depth(valid_mask, region.mask):
        return replace(segment, rejection_reason="sparse_depth")
    if _is_occluded(scene, region, points):
        return replace(segment, rejection_reason="occluded")
    return segment


def _create_segment(scene: SegmentedScene, region: Region, border_mask: Array) -> Segment | None:
    """Return the classified segment of `region`, or None if it cannot be an object on the table."""
    image = scene.height_image
    rows, columns = region.get_pixels()
    if len(rows) < _MIN_PIXEL_COUNT:
        return None
    points = image.compute_points(rows, columns)
    length_m = compute_span(points)
    mean_depth_m = float(image.depth_m[rows, columns].mean())
    area_m2 = len(rows) * (mean_depth_m / image.intrinsics.focal_length_px) ** 2
    if length_m < _MIN_LENGTH_M or area_m2 < _MIN_AREA_M2:
        return None
    x0, y0, x1, y1 = (
        int(index) * image.stride for index in (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    )
    filtered_heights_m = cv2.medianBlur(image.heights_m[region.window], 3)[region.mask]
    height_m = float(np.quantile(filtered_heights_m, _HEIGHT_QUANTILE))
    noise_m = image.noise_m * mean_depth_m / image.table.median_depth_m
    segment = Segment(region, (x0, y0, x1, y1), height_m, noise_m)
    return _classify_segment(scene, segment, points, length_m, border_mask)


def _find_segments(scene: SegmentedScene, foreground_mask: Array) -> list[Segment]:
    image = scene.height_image
    border_mask = find_border_pixels(image.valid_mask)
    regions = []
    for component in _find_components(image, foreground_mask):
        is_truncated = border_mask[component.window][component.mask].any()
        regions += [component] if is_truncated else _split_touching_objects(image, component)
    return [segment for region in regions if (segment := _create_segment(scene, region, border_mask))]


def segment_scene(image: HeightImage) -> SegmentedScene:
    """Divide everything above the table into walls and segments."""
    raised_mask = find_raised_pixels(image)
    foreground_mask = raised_mask & ~find_discontinuity_pixels(image, raised_mask)
    walls, wall_mask = find_walls(image, foreground_mask)
    scene = SegmentedScene(image, walls, wall_mask, [])
    return replace(scene, segments=_find_segments(scene, foreground_mask & ~wall_mask))


def _has_step_edge(region: Region, image: HeightImage) -> bool:
    """Return whether `region` is large and ends in a step, like a thin object. A table's warp fades out."""
    if np.count_nonzero(region.mask) * image.pixel_size_m**2 < _FAINT_MIN_AREA_M2:
        return False
    heights_m = image.heights_m[region.window]
    valid_mask = image.depth_m[region.window] > 0
    filled_mask = close_mask(region.mask, 3)
    interior_mask = valid_mask & ~dilate_mask(~filled_mask, _FAINT_EDGE_WIDTH_PX)
    rim_mask = interior_mask & dilate_mask(~filled_mask, 2 * _FAINT_EDGE_WIDTH_PX)
    ring_mask = valid_mask & dilate_mask(filled_mask, _FAINT_EDGE_WIDTH_PX) & ~filled_mask
    if not (rim_mask.any() and ring_mask.any()):
        return False
    step_m = heights_m[rim_mask].mean() - heights_m[ring_mask].mean()
    return bool(step_m > _FAINT_MIN_STEP_FRACTION * heights_m[interior_mask].mean())


def find_faint_segments(scene: SegmentedScene) -> list[Segment]:
    """Return the segments that appear only after smoothing, and so are too low to measure."""
    image = scene.height_image
    valid_fractions = cv2.blur(image.valid_mask.astype(np.float32), _FAINT_BLUR_SIZE_PX)
    valid_fractions = np.maximum(valid_fractions, np.float32(_FAINT_MIN_VALID_FRACTION))
    smoothed_m = cv2.blur(image.heights_m, _FAINT_BLUR_SIZE_PX) / valid_fractions
    foreground_mask = (smoothed_m > max(_FAINT_MIN_HEIGHT_M, image.noise_m)) & image.valid_mask
    smoothed_scene = replace(scene, height_image=replace(image, heights_m=smoothed_m))
    return [
        replace(segment, rejection_reason="too_low")
        for segment in _find_segments(smoothed_scene, foreground_mask)
        if segment.rejection_reason in (None, "too_low") and _has_step_edge(segment.region, image)
    ]
