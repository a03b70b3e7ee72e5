"""The sensor noise and lens blur of a D435."""

from functools import cache

import cv2
import numpy as np

from upend.common.arrays import Array
from upend.perception.camera import Intrinsics
from upend.sim.camera import BASELINE_M, DISPARITY_NOISE_PX, HOLE_FRACTION, CameraViewpoint

_DEPTH_RANGE_M = (0.17, 10.0)
_COLOUR_NOISE_LEVELS = 2.0
"""The colour's noise, in grey levels."""
_LENS_BLUR_PX = 0.5
"""Of the lens, in pixels."""
_NOISE_MARGIN_PX = 256
"""Each frame's noise is cut at a random offset from a field that is this much larger each way."""


@cache
def _build_noise_fields(intrinsics: Intrinsics, height: int, width: int) -> tuple[Array, Array]:
    """Noise in inverse depth, with holes as a value that is out of range; and noise in colour."""
    rng, shape = np.random.default_rng(0), (height + _NOISE_MARGIN_PX, width + _NOISE_MARGIN_PX)
    # The depth imager has the wider lens, so alignment spreads each of its pixels over several.
    depth_noise = rng.standard_normal(
        [round(side * CameraViewpoint.focal_length_px / intrinsics.focal_length_px) for side in shape],
        np.float32,
    )
    depth_noise *= DISPARITY_NOISE_PX / (CameraViewpoint.focal_length_px * BASELINE_M)
    depth_noise[rng.random(depth_noise.shape) < HOLE_FRACTION] = 1e6
    colour_noise = np.rint(rng.standard_normal((*shape, 3), np.float32) * _COLOUR_NOISE_LEVELS).astype(
        np.int8
    )
    return cv2.resize(depth_noise, shape[::-1], interpolation=cv2.INTER_NEAREST), colour_noise


def apply_lens_blur(rgba: Array) -> Array:
    """Return the blurred (h, w, 3) RGB image of (h, w) RGBA words."""
    colour = cv2.cvtColor(rgba.view(np.uint8).reshape(*rgba.shape, 4), cv2.COLOR_RGBA2RGB)
    return cv2.GaussianBlur(colour, (3, 3), _LENS_BLUR_PX)


def add_sensor_noise(
    colour: Array, inverse_depth: Array, intrinsics: Intrinsics, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the noisy colour image, and the noisy depth in metres, quantized to millimetres."""
    (height, width), (top, left) = inverse_depth.shape, rng.integers(_NOISE_MARGIN_PX, size=2)
    noise, colour_noise = (
        field[top : top + height, left : left + width]
        for field in _build_noise_fields(intrinsics, height, width)
    )
    # A stereo camera's noise is even in disparity, and so in inverse depth.
    inverse_depth = cv2.add(inverse_depth, noise)
    cv2.threshold(inverse_depth, 1 / _DEPTH_RANGE_M[0], 0, cv2.THRESH_TOZERO_INV, inverse_depth)
    cv2.threshold(inverse_depth, 1 / _DEPTH_RANGE_M[1], 0, cv2.THRESH_TOZERO, inverse_depth)
    depth = np.rint(np.float32(1000) / np.maximum(inverse_depth, np.float32(1e-3)))
    depth *= np.float32(0.001)
    cv2.threshold(depth, 2 * _DEPTH_RANGE_M[1], 0, cv2.THRESH_TOZERO_INV, depth)
    return cv2.add(colour, colour_noise, dtype=cv2.CV_8U), depth
