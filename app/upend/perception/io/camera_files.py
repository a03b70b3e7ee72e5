"""Parsing of camera files: CSV, ROS or OpenCV YAML, several kinds of JSON, .npz, or a bare matrix.

Parsing is linear in the file's size: no pattern backtracks, and no YAML alias is expanded.
"""

import io
import json
import math
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import yaml

from upend.errors import InvalidInputError
from upend.perception.camera import Intrinsics
from upend.perception.io.limits import MAX_CAMERA_BYTES, check_byte_count

_MAX_YAML_BYTES = 2**16
_MAX_TOKEN_LENGTH = 200
_MAX_ARRAY_COUNT = 64
_MAX_ARRAY_BYTES = 4096
_MAX_ENTRY_COUNT = 16
_MAX_QUOTED_LENGTH = 40
_MAX_REALSENSE_DEPTH_SCALE = 0.02
"""RealSense states metres per unit."""
_MAX_BOP_DEPTH_SCALE = 20
"""BOP states millimetres per unit. A larger scale is Open3D's units per metre."""
_NUMBER_PATTERN = r"[-+]?(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d++)?"
# Key names are in lower case, without punctuation.
_MATRIX_KEYS = ("k", "camk", "cameramatrix", "intrinsicmatrix", "intrinsics", "intrinsic", "mtx")
_PROJECTION_KEYS = ("p", "projectionmatrix")
_DISTORTION_KEYS = ("d", "distortioncoefficients", "distcoeffs", "coeffs", "dist")
_RADIAL_COEFFICIENT_KEYS = ("k1", "k2", "k3", "k4", "k5", "k6")
_KEY_SYNONYMS = {
    "fu": "fx",
    "fv": "fy",
    "ppx": "cx",
    "ppy": "cy",
    "imagewidth": "width",
    "imageheight": "height",
    "imgwidth": "width",
    "imgheight": "height",
    "resolutionx": "width",
    "resolutiony": "height",
    "depthunits": "depthscale",
}
_PARAMETER_KEYS = ("fx", "fy", "cx", "cy")
# Beside cx and cy, the offsets locate a region of interest instead, so they are not synonyms.
_OFFSET_PARAMETER_KEYS = ("fx", "fy", "xoffset", "yoffset")
_INHERITED_KEYS = ("width", "height", "depthscale")
_ACCEPTED_FORMATS = (
    "the Viewer's metadata CSV, ROS camera_info YAML, RealSense, Open3D or BOP JSON, a 3 x 3 matrix"
)


@dataclass(frozen=True)
class CameraCalibration:
    intrinsics: Intrinsics
    depth_scale: float | None = None
    """Metres per unit of depth, if the file states it."""
    distortion: float = 0.0
    """The largest of its lens distortion coefficients."""
    name: str = ""
    """The key under which the file lists it, such as a BOP frame's number."""


def _make_unreadable_error(cause: str) -> InvalidInputError:
    return InvalidInputError(
        "unreadable_camera", f"The camera file {cause}. Send {_ACCEPTED_FORMATS}, or fx, fy, cx and cy."
    )


def _normalize_key(name: str) -> str:
    key = re.sub(r"[^a-z0-9]", "", name.lower())
    return _KEY_SYNONYMS.get(key, key)


def _parse_number(value: object) -> float | None:
    """Return `value` as a finite float, or None. A decimal comma is accepted."""
    # Formatting a container would expand the YAML aliases in it.
    if not isinstance(value, str | int | float) or len(text := str(value)) > _MAX_TOKEN_LENGTH:
        return None
    text = text.strip().replace(",", ".")
    return float(text) if re.fullmatch(_NUMBER_PATTERN, text) and math.isfinite(float(text)) else None


def _require_number(key: str, value: Any) -> float:
    if (number := _parse_number(value)) is None:
        description = (
            "a list or a mapping" if isinstance(value, list | dict) else repr(str(value)[:_MAX_QUOTED_LENGTH])
        )
        raise _make_unreadable_error(f"gives {key} as {description}, which is not a number")
    return number


def _parse_matrix_entries(key: str, value: Any) -> list[float]:
    """Return the entries of a list, a list of rows, or a ROS or OpenCV matrix, and otherwise none."""
    rows = value.get("data") if isinstance(value, dict) else value
    if not isinstance(rows, list):
        return []
    entries: list[Any] = []
    for row in rows[:_MAX_ENTRY_COUNT]:
        entries += row[:_MAX_ENTRY_COUNT] if isinstance(row, list) else [row]
    if any(isinstance(entry, list | dict) for entry in entries):
        return []
    return [_require_number(key, entry) for entry in entries[:_MAX_ENTRY_COUNT]]


def _extract_intrinsics(entries: list[float]) -> list[float] | None:
    """Return fx, fy, cx and cy from a camera matrix's nine entries, or None if they are not one.

    Open3D and MATLAB store the matrix by columns, which the positions of its zeros reveal.
    """
    if len(entries) != 9:
        return None
    for matrix in (entries, entries[0::3] + entries[1::3] + entries[2::3]):
        if matrix[6:] == [0, 0, 1] and matrix[3] == 0:
            return [matrix[0], matrix[4], matrix[2], matrix[5]]
    return None


def _find_intrinsics(fields: dict[str, Any]) -> list[float] | None:
    """Return fx, fy, cx and cy from named values or a matrix, or None if `fields` has neither."""
    for keys in (_PARAMETER_KEYS, _OFFSET_PARAMETER_KEYS):
        if all(key in fields for key in keys):
            return [_require_number(key, fields[key]) for key in keys]
    # ROS describes the raw image with K, and the rectified one, which depth is, with the 3 x 4 matrix P.
    for key in filter(fields.__contains__, (*_PROJECTION_KEYS, *_MATRIX_KEYS)):
        entries = _parse_matrix_entries(key, fields[key])
        if key in _PROJECTION_KEYS:
            entries = entries[0:3] + entries[4:7] + entries[8:11] if len(entries) == 12 else []
        if values := _extract_intrinsics(entries):
            return values
    return None


def _find_distortion(fields: dict[str, Any]) -> float:
    """Return the largest magnitude among the lens distortion coefficients, or 0."""
    coefficients = [
        entry for key in _DISTORTION_KEYS for entry in _parse_matrix_entries(key, fields.get(key))
    ]
    coefficients += [_parse_number(fields.get(key)) or 0.0 for key in _RADIAL_COEFFICIENT_KEYS]
    return max(map(abs, coefficients))


def _normalize_depth_scale(scale: float) -> float:
    """Return a file's `depth_scale` in metres per unit. Its magnitude identifies the convention."""
    if scale < _MAX_REALSENSE_DEPTH_SCALE:
        return scale
    return scale / 1000 if scale < _MAX_BOP_DEPTH_SCALE else 1 / scale


def _create_calibration(fields: dict[str, Any], name: str) -> CameraCalibration | None:
    values = _find_intrinsics(fields)
    if values is None:
        return None
    width, height, scale = (
        None if fields.get(key) is None else _require_number(key, fields[key]) for key in _INHERITED_KEYS
    )
    fx, fy, cx, cy = values
    return CameraCalibration(
        Intrinsics(fx, fy, cx, cy, (round(width), round(height)) if width and height else None),
        _normalize_depth_scale(scale) if scale else None,
        _find_distortion(fields),
        name,
    )


def _find_calibrations(
    node: Any, name: str, inherited_fields: dict[str, Any], visited_ids: set[int]
) -> Iterator[CameraCalibration]:
    """Yield every camera under `node`. A nested one inherits the resolution and scale stated around it."""
    if not isinstance(node, dict | list) or id(node) in visited_ids:
        return
    visited_ids.add(id(node))
    if isinstance(node, list):
        for index, child in enumerate(node):
            yield from _find_calibrations(child, str(index), inherited_fields, visited_ids)
        return
    children = {key: value for key, value in node.items() if len(key) <= _MAX_TOKEN_LENGTH}
    # The Viewer's calibration export is flat, with keys such as "rectified.2.fx".
    groups: dict[str, dict[str, Any]] = {}
    for key, value in children.items():
        prefix, _, leaf = key.rpartition(".")
        groups.setdefault(prefix, dict(inherited_fields))[_normalize_key(leaf)] = value
    calibrations = [
        calibration
        for prefix, fields in groups.items()
        if (calibration := _create_calibration(fields, prefix or name))
    ]
    yield from calibrations
    if not calibrations:
        shared_fields = {
            key: value for key, value in groups.get("", inherited_fields).items() if key in _INHERITED_KEYS
        }
        for key, child in children.items():
            yield from _find_calibrations(child, key, shared_fields, visited_ids)


def _parse_key_values(text: str) -> list[dict[str, str]]:
    """Return the lines that hold a name and a number as one document, whatever their separators."""
    fields: dict[str, str] = {}
    for name, value in re.findall(r"^[ \t\"',;]*([A-Za-z][\w ]{0,30})[\"' ]*[,;:=\t|](.*)$", text, re.M):
        # A column of notes may follow the number.
        value = re.sub(r"[,;\t][ \"']*[A-Za-z].*", "", value)
        key, value = _normalize_key(name), value.strip("\"',;| \t\u00a0")
        if key in _PARAMETER_KEYS and fields.get(key, value) != value:
            raise _make_unreadable_error(
                f"gives {name} twice, as {fields[key][:_MAX_QUOTED_LENGTH]!r} "
                f"and {value[:_MAX_QUOTED_LENGTH]!r}"
            )
        fields[key] = value
    return [fields]


def _parse_table(text: str) -> list[dict[str, str]]:
    """Return the rows under a header row that names fx and fy, or none if there is no such header."""
    header, _, body = text.strip().partition("\n")
    delimiter = next((character for character in ";\t," if character in header), None)
    names = header.split(delimiter, _MAX_ARRAY_COUNT)
    if not {"fx", "fy"} <= set(map(_normalize_key, names)) or any(
        _parse_number(name) is not None for name in names
    ):
        return []
    return [
        {name: cell.strip("\"' ") for name, cell in zip(names, line.split(delimiter), strict=False)}
        for line in body.splitlines()
    ]


def _parse_archive(data: bytes) -> dict[str, Any]:
    """Return the small numeric arrays of an .npz file as nested lists, by name."""
    arrays = {}
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for member in archive.infolist()[:_MAX_ARRAY_COUNT]:
                if member.filename.endswith(".npy") and member.file_size <= _MAX_ARRAY_BYTES:
                    with archive.open(member) as stream:
                        array = np.lib.format.read_array(io.BytesIO(stream.read(_MAX_ARRAY_BYTES)))
                    if array.dtype.kind in "uif" and array.size:
                        arrays[member.filename.removesuffix(".npy")] = array.squeeze().tolist()
    except Exception as error:  # zipfile, its decompressors and numpy share no error type.
        raise _make_unreadable_error(
            f"is not a valid .npz archive: {str(error)[:_MAX_TOKEN_LENGTH]!r}"
        ) from error
    return arrays


def _parse_bare_matrix(text: str) -> list[dict[str, Any]]:
    """Return a document if the numbers outside comments and labelled lines form a camera matrix."""
    rows = "\n".join(
        line for line in text.splitlines() if not re.match(r"\s*#|\W*(?!array)[A-Za-z]{2}", line)
    )
    for variant in (rows, rows.replace(",", ".")):
        entries = [float(entry) for entry in re.findall(_NUMBER_PATTERN, variant)]
        if _extract_intrinsics(entries):
            return [{"k": entries}]
    return []


def _parse_documents(data: bytes) -> Any:
    """Detect the file's format, and return its content as nested lists and dictionaries."""
    if data.startswith(b"PK\x03\x04"):
        return _parse_archive(data)
    text = "\n".join(data.decode("utf-8-sig", errors="replace").splitlines())
    if "\0" in text:
        raise _make_unreadable_error("is binary or UTF-16, and must be UTF-8 text or .npz")
    if re.search(r"^[ \t\[]*+\{", text, re.M):
        return json.loads(text)
    if re.search(r"^[ \t]*+(k|cam_k|camera_?matrix|intrinsic_matrix|intrinsics|fx)\s*+:", text, re.M | re.I):
        check_byte_count(len(text), "The YAML camera file", _MAX_YAML_BYTES)
        # OpenCV's first line is not YAML, and the base loader ignores its tags.
        return list(yaml.load_all(re.sub(r"\A%YAML:.*", "", text), yaml.BaseLoader))
    return _parse_table(text) or _parse_key_values(text) + _parse_bare_matrix(text)


def read_camera_file(data: bytes) -> list[CameraCalibration]:
    """Return the one or more cameras that the file describes, or raise `unreadable_camera`."""
    check_byte_count(len(data), "The camera file", MAX_CAMERA_BYTES)
    try:
        calibrations = list(_find_calibrations(_parse_documents(data), "", {}, set()))
    except (ValueError, OverflowError, yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())[: 2 * _MAX_TOKEN_LENGTH]
        raise _make_unreadable_error(f"is not valid JSON or YAML: {cause}") from error
    if not calibrations:
        raise _make_unreadable_error(
            "holds neither all of fx, fy, cx (ppx) and cy (ppy) nor a camera matrix's nine numbers"
        )
    return calibrations
