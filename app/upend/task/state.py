"""The paper's state: the 17 numbers that a policy observes, in the world frame."""

import numpy as np

from upend.common.arrays import Array
from upend.geometry.rotations import canonicalize_quaternion
from upend.task.limits import NOMINAL_FORCE_N

STATE_SIZE = 17
OBJECT_POSITION = slice(0, 3)
OBJECT_QUATERNION = slice(3, 7)
GRIPPER_POSITION = slice(7, 10)
GRIPPER_QUATERNION = slice(10, 14)
FORCE = slice(14, 17)
"""The force on the gripper over the force limit, clipped to [-1, 1]."""


def build_state(
    object_pose: Array, gripper_pose: Array, force_n: Array, force_limit_n: Array | float = NOMINAL_FORCE_N
) -> Array:
    """Return (..., 17) float32 states from (..., 7) poses and (..., 3) forces on the gripper."""
    state = np.concatenate([object_pose, gripper_pose, np.clip(force_n / force_limit_n, -1, 1)], axis=-1)
    for quaternion in (OBJECT_QUATERNION, GRIPPER_QUATERNION):
        state[..., quaternion] = canonicalize_quaternion(state[..., quaternion])
    return state.astype(np.float32)
