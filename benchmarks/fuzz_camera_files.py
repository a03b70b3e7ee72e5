"""Fuzz the camera-file parser: every input must give finite intrinsics or a short, named refusal.

python benchmarks/fuzz_camera_files.py --seconds 600
"""

import io
import math
from pathlib import Path

import numpy as np
from fuzzing import instrument_imports, run_fuzzer

with instrument_imports():
    from upend.errors import UpendError
    from upend.perception.io.camera_files import read_camera_file

CAMERA_DIRECTORY = Path(__file__).parents[1] / "tests" / "perception" / "cameras"
MAX_DETAIL_LENGTH = 2000


def parse_camera_file(data: bytes) -> None:
    try:
        calibrations = read_camera_file(data)
    except UpendError as error:
        assert len(error.detail) <= MAX_DETAIL_LENGTH, error.detail
        return
    for calibration in calibrations:
        camera = calibration.intrinsics
        values = (camera.fx, camera.fy, camera.cx, camera.cy, calibration.depth_scale or 0)
        assert all(map(math.isfinite, values)), calibration


def build_seeds() -> list[bytes]:
    archive = io.BytesIO()
    np.savez(archive, camera_matrix=np.eye(3), dist_coeffs=np.zeros((1, 5)))
    return [
        *(path.read_bytes() for path in sorted(CAMERA_DIRECTORY.iterdir())),
        archive.getvalue(),
        b"fx,fy,cx,cy\n424,424,423.5,239.5\n",
        b"a: &a [1, 0, 2]\nk: [*a, *a, [0, 0, 1]]\np: [4, 0, 2, 0, 0, 4, 2, 0, 0, 0, 1, 0]\n",
    ]


if __name__ == "__main__":
    run_fuzzer(parse_camera_file, build_seeds())
