"""The reward of the pivoting paper."""

import numpy as np

from upend.common.arrays import Array
from upend.geometry.rotations import compute_axes


def compute_rotation_reward(quaternion: Array, is_disc: Array, is_rod: Array) -> Array:
    """Return eq. 3: pi/2 minus the angle to the pose in which x points up and the top faces the wall.

    A disc or rod is symmetric about its own axis, so its angle is to the nearest equivalent pose: the angle
    between that axis and its direction at the goal.
    """
    axes = compute_axes(quaternion)
    x_cosine, y_cosine, z_cosine = axes[..., 0, 2], axes[..., 1, 1], -axes[..., 2, 0]
    rotation_cosine = (x_cosine + y_cosine + z_cosine - 1) / 2
    cosine = np.where(is_disc, z_cosine, np.where(is_rod, x_cosine, rotation_cosine))
    return np.pi / 2 - np.arccos(np.clip(cosine, -1, 1))
