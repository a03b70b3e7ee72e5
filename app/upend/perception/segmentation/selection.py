"""Selection of the segment to measure, and the errors for scenes that have none or several."""

from collections.abc import Sequence

from upend.common.arrays import Vector
from upend.errors import InvalidInputError
from upend.perception.measurement.result import PixelBox
from upend.perception.segmentation.segments import (
    MIN_HEIGHT_TO_NOISE_RATIO,
    MIN_OBJECT_HEIGHT_M,
    PIVOT_LENGTH_RANGE_M,
    RejectionReason,
    Segment,
    SegmentedScene,
    compute_min_object_height,
    find_faint_segments,
)

_PIVOT_HEIGHT_RANGE_M = (0.007, 0.065)
_MIN_INTERSECTION_OVER_UNION = 0.7
_MIN_SEGMENT_OVERLAP_FRACTION = 0.6
_MIN_ROI_OVERLAP_FRACTION = 0.4


def has_pivot_size(size_m: Vector) -> bool:
    """Return whether an object of `size_m` can be pivoted, with a tolerance for measurement error."""
    length_m, _, height_m = size_m
    return (
        PIVOT_LENGTH_RANGE_M[0] <= length_m <= PIVOT_LENGTH_RANGE_M[1]
        and _PIVOT_HEIGHT_RANGE_M[0] <= height_m <= _PIVOT_HEIGHT_RANGE_M[1]
    )


def _compute_area(box: PixelBox) -> int:
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])


def _compute_overlap_area(box: PixelBox, roi: PixelBox) -> int:
    return _compute_area((max(box[0], roi[0]), max(box[1], roi[1]), min(box[2], roi[2]), min(box[3], roi[3])))


def _format_box(box: PixelBox) -> str:
    return ",".join(map(str, box))


def format_segment_boxes(segments: Sequence[Segment]) -> str:
    """Return the segments' boxes, each in the syntax of the `roi` parameter."""
    return "; ".join(map(_format_box, sorted(segment.box for segment in segments)))


def check_roi(roi: PixelBox, width_px: int, height_px: int) -> None:
    """Raise `invalid_roi` unless `roi` overlaps the image."""
    if not _compute_overlap_area((0, 0, width_px, height_px), roi):
        raise InvalidInputError(
            "invalid_roi",
            f"The roi {_format_box(roi)} covers nothing of the {width_px} x {height_px} image. "
            "Give x0,y0,x1,y1 in pixels from the top left, with x0 < x1 and y0 < y1.",
        )


def select_segments_in_roi(segments: list[Segment], roi: PixelBox | None) -> list[Segment]:
    """Return the segment that matches `roi`, else those mostly inside it, else those that cover much of it.

    Segments are never cropped, so a tight `roi` cannot shorten an object.
    """
    if roi is None:
        return segments
    roi_area = _compute_area(roi)
    contained_segments, covering_segments = [], []
    for segment in segments:
        box_area, overlap_area = _compute_area(segment.box), _compute_overlap_area(segment.box, roi)
        if overlap_area > _MIN_INTERSECTION_OVER_UNION * (box_area + roi_area - overlap_area):
            return [segment]
        if overlap_area > _MIN_SEGMENT_OVERLAP_FRACTION * box_area:
            contained_segments.append(segment)
        if overlap_area > _MIN_ROI_OVERLAP_FRACTION * roi_area:
            covering_segments.append(segment)
    return contained_segments or covering_segments


def _make_segments_error(code: str, template: str, segments: Sequence[Segment]) -> InvalidInputError:
    """Return an error that lists the segments' boxes, as an extra and at `{boxes}` in `template`."""
    boxes = sorted(list(segment.box) for segment in segments)
    return InvalidInputError(code, template.format(boxes=format_segment_boxes(segments)), {"boxes": boxes})


def _filter_by_reason(segments: list[Segment], reason: RejectionReason) -> list[Segment]:
    return [segment for segment in segments if segment.rejection_reason == reason]


def make_multiple_objects_error(segments: Sequence[Segment]) -> InvalidInputError:
    return _make_segments_error(
        "several_objects",
        f"{len(segments)} objects lie on the table. Choose one by sending its box as roi: {{boxes}}.",
        segments,
    )


def _make_too_low_error(segments: list[Segment]) -> InvalidInputError:
    return _make_segments_error(
        "object_too_low",
        f"What lies at {{boxes}} is about {segments[0].height_m * 1000:.0f} mm high, and the image's noise "
        f"there is {segments[0].noise_m * 1000:.1f} mm. An object must be {MIN_HEIGHT_TO_NOISE_RATIO} times "
        f"the noise, and {MIN_OBJECT_HEIGHT_M * 1000:.0f} mm at least. "
        "Move the camera closer, or send its mesh or size.",
        segments,
    )


def make_no_object_error(scene: SegmentedScene, roi: PixelBox | None) -> InvalidInputError:
    """Return the error for a scene with no measurable segment, from the segments most like an object."""
    segments = select_segments_in_roi(scene.segments, roi)
    if sparse_segments := _filter_by_reason(segments, "sparse_depth"):
        return _make_segments_error(
            "object_not_seen",
            "The camera returned only sparse depth at {boxes}, as it does for clear, shiny or black "
            "surfaces, so no size would be right. Cover the object with matt tape, or send its mesh or size.",
            sparse_segments,
        )
    occluded_segments = _filter_by_reason(segments, "occluded")
    if not occluded_segments:
        low_segments = _filter_by_reason(segments, "too_low")
        if low_segments := low_segments or select_segments_in_roi(find_faint_segments(scene), roi):
            return _make_too_low_error(low_segments)
    if partial_segments := occluded_segments + _filter_by_reason(segments, "truncated"):
        return _make_segments_error(
            "no_whole_object",
            "No whole object is in view: what stands at {boxes} is cut by the frame or hidden by something "
            "nearer. Move the object or the camera until all of it shows.",
            partial_segments,
        )
    location = "on the table" if roi is None else "inside the roi"
    return InvalidInputError(
        "no_object",
        f"No object lies {location}. Put one in full view, 25-400 mm long and at least "
        f"{compute_min_object_height(scene.height_image.noise_m) * 1000:.0f} mm high.",
    )
