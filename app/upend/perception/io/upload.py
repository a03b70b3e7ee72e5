"""Measurement of an uploaded depth file, with its image, intrinsics and unit checked against each other."""

from dataclasses import dataclass, replace

import numpy as np

from upend.common.arrays import Array
from upend.errors import InvalidInputError
from upend.perception.camera import Intrinsics
from upend.perception.io.camera_files import CameraCalibration, read_camera_file
from upend.perception.io.depth_files import find_raw_resolution, read_depth, scale_depth
from upend.perception.io.intrinsics_selection import INTRINSICS_REMEDY, check_intrinsics, select_calibration
from upend.perception.io.limits import MAX_UPLOAD_BYTES
from upend.perception.measurement.result import Measurement, PixelBox
from upend.perception.pipeline import measure_object
from upend.perception.segmentation.table import TABLE_DISTANCE_RANGE_M

__all__ = ["MAX_UPLOAD_BYTES", "DepthUpload", "measure_upload"]

_UNIT_NAMES = {1.0: "metres", 0.001: "millimetres", 0.0001: "0.1 mm", 0.01: "centimetres", 0.00025: "0.25 mm"}
"""Common depth units, by their `depth_scale`."""
_DEFAULT_INTEGER_DEPTH_SCALE = 0.001
_DEPTH_SCALE_RANGE = (1e-9, 1e9)
_INTRINSICS_TOLERANCE_PX = 1
_STRONG_DISTORTION_COEFFICIENT = 0.2


@dataclass(frozen=True)
class DepthUpload:
    depth: bytes
    filename: str
    camera: bytes | None = None
    fx: float | None = None
    fy: float | None = None
    cx: float | None = None
    cy: float | None = None
    depth_scale: float | None = None
    """Metres per unit of depth."""
    roi: PixelBox | None = None


def _read_calibrations(upload: DepthUpload) -> list[CameraCalibration]:
    """Return the calibrations that agree with both the upload's fields and its camera file: at least one."""
    fields = {"fx": upload.fx, "fy": upload.fy, "cx": upload.cx, "cy": upload.cy}
    parameters = [value for value in fields.values() if value is not None]
    if len(parameters) < len(fields) and (parameters or upload.camera is None):
        missing_names = ", ".join(name for name, value in fields.items() if value is None)
        raise InvalidInputError(
            "missing_intrinsics", f"No size can be measured without {missing_names}. {INTRINSICS_REMEDY}"
        )
    if upload.camera is None:
        fx, fy, cx, cy = parameters
        return [CameraCalibration(Intrinsics(fx, fy, cx, cy))]
    calibrations = [
        entry
        for entry in read_camera_file(upload.camera)
        if not parameters
        or np.allclose(entry.intrinsics.parameters, parameters, atol=_INTRINSICS_TOLERANCE_PX)
    ]
    if not calibrations:
        raise InvalidInputError(
            "ambiguous_intrinsics",
            "fx, fy, cx and cy disagree with the camera file. Send only the right one.",
        )
    return calibrations


def _read_image(upload: DepthUpload) -> Array:
    # A file that is not depth is the first error to report, so only a .raw file reads its camera first.
    resolution = None
    if upload.filename.lower().endswith(".raw"):
        resolutions = [entry.intrinsics.resolution for entry in _read_calibrations(upload)]
        resolution = find_raw_resolution(upload.depth, resolutions) or resolutions[0]
    return read_depth(upload.depth, upload.filename, resolution)


def _resolve_depth_scale(upload: DepthUpload, calibration: CameraCalibration, image: Array) -> float:
    """Return the metres per unit: the upload's, else 1 for floats, else the camera file's, else 0.001."""
    default_scale = (
        1.0 if image.dtype.kind == "f" else calibration.depth_scale or _DEFAULT_INTEGER_DEPTH_SCALE
    )
    depth_scale = default_scale if upload.depth_scale is None else upload.depth_scale
    if not _DEPTH_SCALE_RANGE[0] < depth_scale < _DEPTH_SCALE_RANGE[1]:
        raise InvalidInputError(
            "invalid_depth_scale",
            f"depth_scale is {depth_scale:g}. Give metres per unit, such as 0.001 for millimetres.",
        )
    return depth_scale


def _add_depth_scale_hint(error: InvalidInputError, depth_scale: float) -> InvalidInputError:
    """Return an `implausible_distance` error extended with the scales at which the distance is plausible."""
    distance_in_units = error.extra["table_distance_m"] / depth_scale
    min_distance_m, max_distance_m = TABLE_DISTANCE_RANGE_M
    scales = [scale for scale in _UNIT_NAMES if min_distance_m <= distance_in_units * scale <= max_distance_m]
    options = " or ".join(f"depth_scale={scale:g} if its unit is {_UNIT_NAMES[scale]}" for scale in scales)
    remedy = f"Send {options}" if scales else "Send depth_scale in metres per unit"
    return InvalidInputError(
        error.code,
        f"Read at {depth_scale:g} m per unit: {error.detail} {remedy}; otherwise move the camera.",
        error.extra | {"depth_scale": scales[0] if scales else None},
    )


def measure_upload(upload: DepthUpload) -> Measurement:
    """Decode and validate `upload`, and measure its object as `measure_object` does."""
    image = _read_image(upload)
    height_px, width_px = image.shape
    calibration = select_calibration(_read_calibrations(upload), (width_px, height_px), upload.filename)
    check_intrinsics(calibration.intrinsics, width_px, height_px)
    depth_scale = _resolve_depth_scale(upload, calibration, image)
    try:
        measurement = measure_object(scale_depth(image, depth_scale), calibration.intrinsics, upload.roi)
    except InvalidInputError as error:
        if error.code == "implausible_distance":
            raise _add_depth_scale_hint(error, depth_scale) from error
        raise
    if calibration.distortion < _STRONG_DISTORTION_COEFFICIENT:
        return measurement
    warning = "The camera file states strong lens distortion, which is not corrected. Send rectified depth."
    return replace(measurement, warnings=(*measurement.warnings, warning))
