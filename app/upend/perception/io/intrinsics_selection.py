"""Selection of the calibration that belongs to a depth image, and its plausibility checks."""

import math
from pathlib import PurePath

import numpy as np

from upend.errors import InvalidInputError
from upend.perception.camera import Intrinsics
from upend.perception.io.camera_files import CameraCalibration

INTRINSICS_REMEDY = (
    "Send fx, fy, cx and cy, or a `camera` file: the _metadata.csv that the RealSense Viewer saves with a "
    "snapshot, or the output of `ros2 topic echo --once` on the depth stream's camera_info. "
    "Depth aligned to colour takes the colour camera's values."
)
_MAX_LISTED_CAMERA_COUNT = 6
_MAX_CENTRE_OFFSET_FRACTION = 0.08
_MAX_CROPPED_CENTRE_OFFSET_FRACTION = 0.5
_FIELD_OF_VIEW_RANGE_DEG = (15, 130)
_FOCAL_LENGTH_RATIO_RANGE = (0.8, 1.25)


def _format_resolution(resolution: tuple[int, int]) -> str:
    return f"{resolution[0]} x {resolution[1]}"


def select_calibration(
    calibrations: list[CameraCalibration], resolution: tuple[int, int], filename: str
) -> CameraCalibration:
    """Return the one calibration that matches `resolution` and, in a BOP scene, the number in `filename`."""
    matches = [entry for entry in calibrations if entry.intrinsics.resolution in (None, resolution)]
    if not matches:
        stated_resolutions = filter(None, (entry.intrinsics.resolution for entry in calibrations))
        raise InvalidInputError(
            "intrinsics_mismatch",
            f"The image is {_format_resolution(resolution)}, but the camera file is for "
            f"{', '.join(sorted(set(map(_format_resolution, stated_resolutions))))}. {INTRINSICS_REMEDY}",
        )
    if (stem := PurePath(filename).stem).isdecimal():
        matches = [entry for entry in matches if entry.name == (stem.lstrip("0") or "0")] or matches
    distinct_matches = list({(entry.intrinsics, entry.depth_scale): entry for entry in matches}.values())
    if len(distinct_matches) > 1:
        names = ", ".join(entry.name for entry in distinct_matches[:_MAX_LISTED_CAMERA_COUNT])
        raise InvalidInputError(
            "ambiguous_intrinsics",
            f"The camera file holds {len(distinct_matches)} cameras that fit this image ({names}). "
            "Send fx, fy, cx and cy of the one that took it.",
        )
    return distinct_matches[0]


def _describe_mismatch(intrinsics: Intrinsics, width_px: int, height_px: int) -> str | None:
    """Return why `intrinsics` cannot belong to an image of this size, or None if they can."""
    fx, fy, cx, cy = intrinsics.parameters
    # With a stated resolution, an off-centre principal point is accepted, as in a cropped image.
    max_offset = _MAX_CROPPED_CENTRE_OFFSET_FRACTION if intrinsics.resolution else _MAX_CENTRE_OFFSET_FRACTION
    if max(abs(cx / width_px - 0.5), abs(cy / height_px - 0.5)) > max_offset:
        return (
            f"the centre ({cx:g}, {cy:g}) belongs to an image of about {2 * cx:.0f} x {2 * cy:.0f} "
            "(for a cropped image, state its width and height in a camera file)"
        )
    field_of_view_deg = math.degrees(2 * math.atan(max(width_px, height_px) / 2 / intrinsics.focal_length_px))
    if not _FIELD_OF_VIEW_RANGE_DEG[0] <= field_of_view_deg <= _FIELD_OF_VIEW_RANGE_DEG[1]:
        return f"fx = {fx:g} pixels means a field of view of {field_of_view_deg:.0f} degrees"
    if not _FOCAL_LENGTH_RATIO_RANGE[0] <= fx / fy <= _FOCAL_LENGTH_RATIO_RANGE[1]:
        return f"fx = {fx:g} and fy = {fy:g} differ more than a camera's do"
    return None


def check_intrinsics(intrinsics: Intrinsics, width_px: int, height_px: int) -> None:
    """Raise InvalidInputError unless `intrinsics` are plausible for an image of this size."""
    if not (np.isfinite(intrinsics.parameters).all() and intrinsics.fx > 0 and intrinsics.fy > 0):
        raise InvalidInputError(
            "invalid_intrinsics",
            f"fx and fy must be positive, and cx and cy finite, all in pixels. {INTRINSICS_REMEDY}",
        )
    if mismatch := _describe_mismatch(intrinsics, width_px, height_px):
        raise InvalidInputError(
            "intrinsics_mismatch",
            f"These intrinsics do not fit a {width_px} x {height_px} image: {mismatch}. {INTRINSICS_REMEDY}",
        )
