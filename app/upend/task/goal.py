"""The orientations that count as upright, and the angle by which an object misses them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from upend.common.arrays import Array
from upend.geometry.hull import find_resting_normals
from upend.geometry.rotations import compute_axes, dot
from upend.task.objects import Solid

MAX_UPRIGHT_TILT_RAD = np.radians(5)
"""The greatest `Goal.compute_error` that counts as standing."""
MAX_STANDING_LEAN_RAD = np.radians(20)
"""How far from vertical the x axis may rest. Beyond that the object is propped on a corner, not standing."""
X_AXIS = np.array([1.0, 0.0, 0.0])
_SAME_DIRECTION_RAD = np.radians(0.1)


@dataclass(frozen=True, eq=False)
class Goal:
    """The upright orientations of one object. Rotation about the vertical never matters."""

    up_directions: Array
    """(k, 3) unit vectors in the object frame. The object is upright when any of them points up."""
    stands_on_rim: bool = False
    """A disc is upright whenever its z axis is horizontal, so `up_directions` does not apply."""

    @classmethod
    def from_solid(cls, solid: Solid, mass_shift_m: float = 0.0) -> Self:
        """Collect every orientation in which `solid` rests by itself on its -x end.

        A scanned face has several. `mass_shift_m` moves the centre of mass along x, as a trial may.
        """
        directions = [np.array(solid.up)]
        if solid.hull and not solid.is_disc:
            for up in -find_resting_normals(
                solid.hull.facets, solid.centre_of_mass_m + mass_shift_m * X_AXIS
            ):
                if up[0] > np.cos(MAX_STANDING_LEAN_RAD) and (directions @ up).max() < np.cos(
                    _SAME_DIRECTION_RAD
                ):
                    directions.append(up)
        return cls(np.array(directions), solid.is_disc)

    def compute_error(self, pose: Array) -> Array:
        """Return the angle in radians from each (..., 7) world pose to the nearest upright orientation."""
        return compute_tilt(pose[..., 3:], self.up_directions, self.stands_on_rim)


class GoalBatch:
    """One `Goal` for each environment of a batch, packed into arrays."""

    def __init__(self, env_count: int) -> None:
        self._up_directions = np.zeros((env_count, 1, 3))
        self._stands_on_rim = np.zeros(env_count, bool)

    def set_goal(self, env_index: int, goal: Goal) -> None:
        # Shorter lists are padded with repeats, which cannot change the nearest direction.
        missing_count = len(goal.up_directions) - self._up_directions.shape[1]
        if missing_count > 0:
            self._up_directions = np.pad(self._up_directions, ((0, 0), (0, missing_count), (0, 0)), "edge")
        self._up_directions[env_index] = np.resize(goal.up_directions, self._up_directions.shape[1:])
        self._stands_on_rim[env_index] = goal.stands_on_rim

    def compute_errors(self, env_indices: Array, poses: Array) -> Array:
        """Return `Goal.compute_error` as (n, t), for t poses (n, t, 7) of each of n environments."""
        up_directions = self._up_directions[env_indices, None]
        return compute_tilt(poses[..., 3:], up_directions, self._stands_on_rim[env_indices, None])


def compute_tilt(quaternion: Array, up_directions: Array, stands_on_rim: Array | bool) -> Array:
    """Return `Goal.compute_error` for (..., 4) quaternions. The fields of `Goal` broadcast against them."""
    vertical = compute_axes(quaternion)[..., 2]
    rim_tilt_rad = np.arcsin(np.minimum(np.abs(vertical[..., 2]), 1))
    cosine = dot(vertical[..., None, :], up_directions).max(axis=-1)
    return np.where(stands_on_rim, rim_tilt_rad, np.arccos(np.clip(cosine, -1, 1)))
