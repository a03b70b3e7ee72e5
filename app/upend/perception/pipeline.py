"""The depth pipeline, which training and serving share.

1. `segmentation.table` finds the candidate table planes.
2. `segmentation.height_image` downsamples the image to heights above one of them.
3. `segmentation.segments` removes the walls, and divides the rest into segments.
4. `measurement.surface` and `measurement.outline` measure each segment at full resolution.
5. `segmentation.selection` selects the object, or explains why there is none.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from upend.common.arrays import Array, Vector
from upend.perception.camera import Intrinsics
from upend.perception.measurement.outline import measure_surface
from upend.perception.measurement.result import Measurement, PixelBox, SelectionMask
from upend.perception.measurement.surface import extract_surface
from upend.perception.segmentation.height_image import HeightImage, build_height_image
from upend.perception.segmentation.masks import dilate_mask
from upend.perception.segmentation.planes import Plane
from upend.perception.segmentation.segments import (
    Region,
    Segment,
    SegmentedScene,
    compute_min_object_height,
    segment_scene,
)
from upend.perception.segmentation.selection import (
    check_roi,
    format_segment_boxes,
    has_pivot_size,
    make_multiple_objects_error,
    make_no_object_error,
    select_segments_in_roi,
)
from upend.perception.segmentation.table import find_tables

_MIN_SURFACE_POINT_COUNT = 20
_SEARCH_PADDING_PX = 2

# Beyond these limits, a measurement carries a warning.
_MAX_HEIGHT_TO_WIDTH_RATIO = 1.3
_HEIGHT_TOLERANCE_M = 0.005
_MAX_PIXEL_SIZE_M = 0.002
_EXPECTED_TABLE_DISTANCE_RANGE_M = (0.27, 1.25)


def _measure_region(
    region: Region, scene: SegmentedScene, depth_m: Array, intrinsics: Intrinsics
) -> Measurement | None:
    """Measure `region` on a full-resolution crop. Return None if too few points survive filtering."""
    image = scene.height_image
    rows, columns = (slice(side.start * image.stride, side.stop * image.stride) for side in region.window)
    crop_m = depth_m[rows, columns]
    crop_intrinsics = replace(intrinsics, cx=intrinsics.cx - columns.start, cy=intrinsics.cy - rows.start)

    # The padding recovers the object's pixels that downsampling or a wall's margin removed.
    wall_margin_m = max((wall.margin_m for wall in scene.walls), default=0)
    padding_px = _SEARCH_PADDING_PX + round(wall_margin_m / image.pixel_size_m / 2)
    search_mask = region.mask | (
        dilate_mask(region.mask, padding_px) & ~dilate_mask(region.neighbour_mask, 1)
    )
    search_mask = search_mask.repeat(image.stride, 0).repeat(image.stride, 1)
    search_mask = search_mask[: crop_m.shape[0], : crop_m.shape[1]]

    surface = extract_surface(crop_m, search_mask, crop_intrinsics, image.table, scene.walls)
    return measure_surface(surface) if len(surface.points) >= _MIN_SURFACE_POINT_COUNT else None


def _measure_segments(
    scene: SegmentedScene, roi: PixelBox | None, depth_m: Array, intrinsics: Intrinsics
) -> tuple[dict[Segment, Measurement], SegmentedScene]:
    """Measure each segment that may be the object. Also return `scene` with the too low ones rejected."""
    measurements = {}
    segments = list(scene.segments)
    for segment in select_segments_in_roi(scene.segments, roi):
        if segment.rejection_reason not in (None, "occluded"):
            continue
        if (measurement := _measure_region(segment.region, scene, depth_m, intrinsics)) is None:
            continue
        height_m = measurement.size[2]
        if height_m >= compute_min_object_height(segment.noise_m):
            measurements[segment] = measurement
        else:
            segments[segments.index(segment)] = replace(
                segment, rejection_reason="too_low", height_m=height_m
            )
    return measurements, replace(scene, segments=segments)


def _select_segment(measurements: dict[Segment, Measurement], has_roi: bool) -> Segment | None:
    """Return the object's segment, preferring sizes that can be pivoted, or raise `several_objects`."""
    candidates = [
        segment for segment, measurement in measurements.items() if has_pivot_size(measurement.size)
    ]
    candidates = candidates or list(measurements)
    # A segment that may be occluded is selected only by a roi.
    if has_roi and len(candidates) == 1:
        return candidates[0]
    if all(segment.rejection_reason is not None for segment in candidates):
        return None
    if len(candidates) > 1:
        raise make_multiple_objects_error(candidates)
    return candidates[0]


def _generate_scene_warnings(
    segment: Segment, size_m: Vector, other_segments: list[Segment]
) -> Iterator[str]:
    _, width_m, height_m = size_m
    if other_segments:
        yield (
            f"Other things are in view, at {format_segment_boxes(other_segments)}. "
            "Send a box as roi to measure one of them."
        )
    if segment.rejection_reason == "occluded":
        yield "Something nearer the camera borders the object, so part of it may be hidden."
    if height_m > _MAX_HEIGHT_TO_WIDTH_RATIO * width_m + _HEIGHT_TOLERANCE_M:
        yield "The object is higher than it is wide, so it may be standing. Lay it flat."


def _generate_camera_warnings(distance_m: float, focal_length_px: float) -> Iterator[str]:
    if (pixel_size_m := distance_m / focal_length_px) > _MAX_PIXEL_SIZE_M:
        yield f"A pixel covers {pixel_size_m * 1000:.1f} mm, so sizes are coarse. Move the camera closer."
    if not _EXPECTED_TABLE_DISTANCE_RANGE_M[0] < distance_m < _EXPECTED_TABLE_DISTANCE_RANGE_M[1]:
        yield f"The table is {distance_m:.2f} m away, outside 0.3-1.2 m. Check depth_scale."


def _create_selection_mask(image: HeightImage, region: Region) -> SelectionMask:
    object_mask = np.zeros(image.depth_m.shape, bool)
    object_mask[region.window] = region.mask
    return SelectionMask(image.heights_m, image.valid_mask, object_mask)


def measure_object(
    depth_m: Array, intrinsics: Intrinsics, roi: PixelBox | None = None, known_table: Plane | None = None
) -> Measurement:
    """Measure the object on the table.

    `depth_m` is (height, width) float32 along the optical axis, with 0 where there is no reading. `roi`
    selects among several objects, and `known_table` replaces the search for the table.

    Raises:
        InvalidInputError: No object can be measured, or there are several. The code gives the reason.
    """
    if roi is not None:
        check_roi(roi, depth_m.shape[1], depth_m.shape[0])
    scenes = []
    for table in [known_table] if known_table else find_tables(depth_m, intrinsics):
        image = build_height_image(table, depth_m, intrinsics)
        measurements, scene = _measure_segments(segment_scene(image), roi, depth_m, intrinsics)
        scenes.append(scene)
        if (segment := _select_segment(measurements, roi is not None)) is None:
            continue
        measurement = measurements.pop(segment)
        warnings = (
            *measurement.warnings,
            *_generate_scene_warnings(segment, measurement.size, list(measurements)),
            *_generate_camera_warnings(table.median_depth_m, intrinsics.focal_length_px),
        )
        return replace(
            measurement, warnings=warnings, selection=_create_selection_mask(image, segment.region)
        )
    raise make_no_object_error(scenes[0], roi)
