"""One scene in every supported depth and camera format, and the uploads that must be rejected."""

import io
import json
import struct
import zipfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import OpenEXR
import pytest

from tests.support.paths import SAMPLES
from upend.errors import InvalidInputError, TooLargeError
from upend.perception.io.camera_files import read_camera_file
from upend.perception.io.upload import MAX_UPLOAD_BYTES, DepthUpload, measure_upload

CAMERA_DIRECTORY = Path(__file__).parents[1] / "cameras"
EXPECTED_SIZE_M = pytest.approx((0.12, 0.08, 0.035), abs=0.0015)


@pytest.fixture(scope="module")
def sample_upload():
    return DepthUpload((SAMPLES / "box.png").read_bytes(), "box.png", (SAMPLES / "camera.json").read_bytes())


@pytest.fixture(scope="module")
def depth_mm():
    return cv2.imread(str(SAMPLES / "box.png"), cv2.IMREAD_UNCHANGED)


def encode_image(suffix, image):
    return cv2.imencode(suffix, image)[1].tobytes()


def serialize_arrays(save, *arrays, **named_arrays):
    save(stream := io.BytesIO(), *arrays, **named_arrays)
    return stream.getvalue()


def encode_exr(**channels):
    OpenEXR.File({"type": OpenEXR.scanlineimage}, channels).write(stream := io.BytesIO())
    return stream.getvalue()


def convert_to_metres(image, invalid_value=0.0):
    return np.where(image > 0, image / 1000, invalid_value).astype(np.float32)


def get_upload_error(upload, error_type=InvalidInputError, **changes):
    with pytest.raises(error_type) as caught:
        measure_upload(replace(upload, **changes))
    return caught.value


DEPTH_ENCODERS = {
    "mm.png": lambda image_mm: encode_image(".png", image_mm),
    "saturated.png": lambda image_mm: encode_image(
        ".png", np.where(image_mm > 0, image_mm, np.uint16(65535))
    ),
    "mm.tiff": lambda image_mm: encode_image(".tiff", image_mm),
    "float.tiff": lambda image_mm: encode_image(".tiff", convert_to_metres(image_mm, np.nan)),
    "double.tiff": lambda image_mm: encode_image(".tiff", image_mm / 1000),
    "z.exr": lambda image_mm: encode_exr(
        Z=convert_to_metres(image_mm, np.inf), R=convert_to_metres(0 * image_mm)
    ),
    "half.exr": lambda image_mm: encode_exr(
        RGB=np.dstack([convert_to_metres(image_mm).astype(np.float16)] * 3)
    ),
    "mm.npy": lambda image_mm: serialize_arrays(np.save, image_mm.astype(">u2")),
    "column.npy": lambda image_mm: serialize_arrays(
        np.save, np.asfortranarray(convert_to_metres(image_mm, -np.inf)[..., None])
    ),
    "alone.npz": lambda image_mm: serialize_arrays(np.savez_compressed, image_mm, K=np.eye(3)),
    "named.npz": lambda image_mm: serialize_arrays(
        np.savez, depth=convert_to_metres(image_mm), mask=image_mm > 0
    ),
    "snapshot_Depth.raw": lambda image_mm: image_mm.tobytes(),
    "no_suffix": lambda image_mm: encode_image(".png", image_mm),
}


@pytest.mark.parametrize("name", DEPTH_ENCODERS)
def test_depth_format_gives_true_size(sample_upload, depth_mm, name):
    assert (
        measure_upload(replace(sample_upload, depth=DEPTH_ENCODERS[name](depth_mm), filename=name)).size
        == EXPECTED_SIZE_M
    )


@pytest.mark.parametrize("path", sorted(CAMERA_DIRECTORY.iterdir()), ids=lambda path: path.name)
@pytest.mark.parametrize("is_windows_text", [False, True])
def test_camera_format_gives_intrinsics(sample_upload, path, is_windows_text):
    data = (
        b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") if is_windows_text else path.read_bytes()
    )
    assert read_camera_file(data)[-1].intrinsics.parameters == (424.25, 424.75, 423.5, 239.5)
    assert measure_upload(replace(sample_upload, camera=data)).size == EXPECTED_SIZE_M


@pytest.mark.parametrize("name", ["viewer_metadata.csv", "matrix.csv"])
def test_csv_with_decimal_commas_gives_same_intrinsics(name):
    data = (CAMERA_DIRECTORY / name).read_bytes()
    assert read_camera_file(data.replace(b",", b";").replace(b".", b",")) == read_camera_file(data)


def test_intrinsics_fields_replace_camera_file(sample_upload):
    assert (
        measure_upload(replace(sample_upload, camera=None, fx=424, fy=424, cx=423.5, cy=239.5)).size
        == EXPECTED_SIZE_M
    )


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"camera": None}, "missing_intrinsics"),
        ({"camera": None, "fx": 424}, "missing_intrinsics"),
        ({"camera": None, "fx": 390, "fy": 390, "cx": 320, "cy": 240}, "intrinsics_mismatch"),
        ({"camera": None, "fx": 1.93, "fy": 1.93, "cx": 424, "cy": 240}, "intrinsics_mismatch"),
        ({"camera": None, "fx": np.nan, "fy": 424, "cx": 424, "cy": 240}, "invalid_intrinsics"),
        ({"fx": 600, "fy": 600, "cx": 424, "cy": 240}, "ambiguous_intrinsics"),
        (
            {"camera": b'{"width":840,"height":480,"fx":424,"fy":424,"cx":424,"cy":240}'},
            "intrinsics_mismatch",
        ),
        ({"camera": b'{"fx": 424,'}, "unreadable_camera"),
        ({"camera": b"Fx,n/a\nFy,424\nPPx,424\nPPy,240"}, "unreadable_camera"),
        ({"camera": b"424 0 424\n0 424 240"}, "unreadable_camera"),
        ({"depth_scale": 0}, "invalid_depth_scale"),
        ({"depth": b"a note"}, "not_depth"),
        ({"depth": b""}, "not_depth"),
        ({"depth": bytes(1000), "filename": "a.raw"}, "intrinsics_mismatch"),
        ({"depth": bytes(1000), "filename": "a.raw", "camera": b"1 0 1 0 1 1 0 0 1"}, "missing_resolution"),
    ],
)
def test_invalid_upload_gives_error_code(sample_upload, changes, code):
    assert get_upload_error(sample_upload, **changes).code == code


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", ["mm.png", "mm.tiff", "z.exr", "mm.npy", "alone.npz"])
def test_truncated_depth_file_is_unreadable(sample_upload, depth_mm, name):
    data = DEPTH_ENCODERS[name](depth_mm)
    assert get_upload_error(sample_upload, depth=data[: len(data) // 2]).code == "unreadable_depth"


def test_pickled_array_is_not_loaded(sample_upload):
    error = get_upload_error(sample_upload, depth=serialize_arrays(np.save, np.full((48, 64), None)))
    assert error.code == "unreadable_depth"
    assert "allow_pickle" in error.detail


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tiff"])
def test_eight_bit_picture_is_rejected(sample_upload, depth_mm, suffix):
    grey = (depth_mm // 4).astype(np.uint8)
    for picture in (grey, cv2.applyColorMap(grey, cv2.COLORMAP_JET)):
        assert (
            get_upload_error(sample_upload, depth=encode_image(suffix, picture)).code == "picture_not_depth"
        )


@pytest.mark.parametrize(("factor", "scale"), [(np.uint16(10), 0.0001), (np.float32(1), 0.001)])
def test_wrong_unit_error_suggests_depth_scale(sample_upload, depth_mm, factor, scale):
    upload = replace(sample_upload, depth=serialize_arrays(np.save, depth_mm * factor))
    error = get_upload_error(upload)
    assert (error.code, error.extra["depth_scale"]) == ("implausible_distance", scale)
    assert f"depth_scale={scale}" in error.detail
    assert measure_upload(replace(upload, depth_scale=scale)).size == EXPECTED_SIZE_M


def test_bop_frame_selects_its_camera_and_unit(sample_upload, depth_mm):
    frames = {
        frame_index: {
            "cam_K": [focal_length_px, 0, 423.5, 0, focal_length_px, 239.5, 0, 0, 1],
            "depth_scale": 0.1,
        }
        for frame_index, focal_length_px in enumerate((600, 424))
    }
    upload = replace(
        sample_upload, depth=encode_image(".png", depth_mm * 10), camera=json.dumps(frames).encode()
    )
    assert measure_upload(replace(upload, filename="000001.png")).size == EXPECTED_SIZE_M
    assert get_upload_error(upload).code == "ambiguous_intrinsics"


def test_oversized_image_is_rejected_from_header(sample_upload):
    header = {"descr": "<u2", "fortran_order": False, "shape": (5000, 4000)}
    png = sample_upload.depth[:16] + struct.pack(">II", 5000, 4000) + sample_upload.depth[24:33]
    tiff = (
        b"II*\0" + struct.pack("<IH", 8, 2) + struct.pack("<HHIIHHIII", 256, 4, 1, 5000, 257, 4, 1, 4000, 0)
    )
    small_exr = encode_exr(Z=np.ones((64, 64), np.float32))
    wide_exr = small_exr.replace(struct.pack("<4i", 0, 0, 63, 63), struct.pack("<4i", 0, 0, 299_999, 63))
    for data in (png, tiff, wide_exr, serialize_arrays(np.lib.format.write_array_header_1_0, header)):
        assert get_upload_error(sample_upload, TooLargeError, depth=data).code == "image_too_large"


def test_oversized_file_is_rejected_plain_or_compressed(sample_upload):
    data = bytes(MAX_UPLOAD_BYTES + 1)
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("depth.npy", data)
    for depth in (data, stream.getvalue()):
        assert get_upload_error(sample_upload, TooLargeError, depth=depth).code == "upload_too_large"
