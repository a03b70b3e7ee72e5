"""Camera files that are unusual, or costly to parse."""

import io
import json

import numpy as np
import pytest

from upend.errors import InvalidInputError
from upend.perception.io.camera_files import read_camera_file

INTRINSICS = (424, 425, 423.5, 239.5)
MATRIX = [424, 0, 423.5, 0, 425, 239.5, 0, 0, 1]
RAW_MATRIX = [455, 0, 423.5, 0, 455, 239.5, 0, 0, 1]


def build_archive():
    np.savez(stream := io.BytesIO(), camera_matrix=np.reshape(MATRIX, (3, 3)), dist_coeffs=np.zeros((1, 5)))
    return stream.getvalue()


CAMERA_FILES = {
    "header row": b"fx,fy,cx,cy\n424,425,423.5,239.5\n",
    "header row with decimal commas": b"Fx;Fy;PPx;PPy\n424;425;423,5;239,5\n",
    "offsets": b'{"fx": 424, "fy": 425, "x_offset": 423.5, "y_offset": 239.5}',
    "roi offsets": b'{"fx": 424, "fy": 425, "cx": 423.5, "cy": 239.5, "x_offset": 0, "y_offset": 0}',
    "npz": build_archive(),
    "opencv 1.2": b"%YAML:1.2\nintrinsics:\n  f_u: 424\n  f_v: 425\n  pp_x: 423.5\n  pp_y: 239.5\n",
    "ros rectified": f"k: {RAW_MATRIX}\np: [424, 0, 423.5, 0, 0, 425, 239.5, 0, 0, 0, 1, 0]".encode(),
    "ros without a projection": f"k: {MATRIX}\np: {[0] * 12}".encode(),
    "alias": f"saved: &matrix {MATRIX}\nk: *matrix".encode(),
}


@pytest.mark.parametrize("name", CAMERA_FILES)
def test_camera_file_gives_intrinsics(name):
    [calibration] = read_camera_file(CAMERA_FILES[name])
    assert calibration.intrinsics.parameters == INTRINSICS


def test_nested_aliases_are_rejected_without_expansion():
    levels = [f"a{level + 1}: &a{level + 1} [{f'*a{level},' * 10}]" for level in range(30)]
    text = "\n".join(["a0: &a0 [1]", *levels, "fx: *a30", "fy: 1", "cx: 1", "cy: 1"])
    with pytest.raises(InvalidInputError, match="fx as a list"):
        read_camera_file(text.encode())


def test_long_number_is_rejected_without_backtracking():
    with pytest.raises(InvalidInputError, match="not a number"):
        read_camera_file(json.dumps({"fx": "1" * 10**6 + "x", "fy": 1, "cx": 1, "cy": 1}).encode())


def test_error_quotes_repeated_value_escaped_and_truncated():
    with pytest.raises(InvalidInputError) as caught:
        read_camera_file(b"Fx,424\nFx,1\x1b[2J" + b"1" * 10**5)
    assert caught.value.detail.isprintable()
    assert len(caught.value.detail) < 400


def test_named_radial_coefficients_count_as_distortion():
    [calibration] = read_camera_file(b'{"fx": 1, "fy": 1, "cx": 1, "cy": 1, "k1": 0.5, "k4": -0.9}')
    assert calibration.distortion == 0.9
