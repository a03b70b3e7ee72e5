"""Fixed, plausible inputs for running a policy without a simulator. Plug-in versions depend on them."""

import numpy as np

from upend.common.arrays import Array, Vector
from upend.perception.measurement.result import PROFILE_SLICE_COUNT
from upend.skills.features import Features
from upend.task.objects import SHAPES, Shape
from upend.task.state import build_state

FEATURE_SIZE = 8
STEP_COUNT = 16
SIZES_M: dict[Shape, Vector] = {
    "box": (0.12, 0.08, 0.03),
    "cylinder": (0.16, 0.04, 0.04),
    "peg": (0.08, 0.025, 0.025),
    "circle": (0.1, 0.1, 0.03),
}


def make_probe_features(shape: Shape) -> Features:
    size_m = SIZES_M[shape]
    return Features(
        feature=tuple(np.linspace(-0.7, 0.7, FEATURE_SIZE).tolist()),
        feature_std=(0.1,) * FEATURE_SIZE,
        shape=shape,
        shape_probabilities={name: float(name == shape) for name in SHAPES},
        size_m=size_m,
        encoder_size_m=size_m,
        width_profile_m=(size_m[1],) * PROFILE_SLICE_COUNT,
        height_profile_m=(size_m[2],) * PROFILE_SLICE_COUNT,
        is_disc=shape == "circle",
        in_range=True,
        warnings=(),
    )


def make_probe_states(shape: Shape) -> Array:
    """Return the (STEP_COUNT, 17) states of an ideal trial: a push to the wall, then a pivot to upright."""
    length_m, _, height_m = SIZES_M[shape]
    progress = np.linspace(-0.5, 1, STEP_COUNT)
    angle, gap_m = progress.clip(0) * np.pi / 2, -0.04 * progress.clip(max=0)
    cos, sin, zero = np.cos(angle), np.sin(angle), np.zeros(STEP_COUNT)
    x_m, z_m = gap_m + (length_m * cos + height_m * sin) / 2, (length_m * sin + height_m * cos) / 2
    object_pose = np.column_stack([x_m, zero, z_m, np.cos(angle / 2), zero, -np.sin(angle / 2), zero])
    fingertip_m = np.column_stack([x_m + gap_m + length_m * cos / 2, zero, z_m + length_m * sin / 2])
    gripper_quaternion = np.tile([np.cos(np.pi / 8), 0, np.sin(np.pi / 8), 0], (STEP_COUNT, 1))
    force_n = 7 * np.column_stack([cos, zero, sin]) * (progress >= 0)[:, None]
    return build_state(object_pose, np.hstack([fingertip_m, gripper_quaternion]), force_n)
