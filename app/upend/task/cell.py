"""The interface that an episode needs from a robot cell, simulated or real."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from upend.common.arrays import Array


@dataclass(frozen=True)
class CellState:
    """A cell's best estimate of its state, one row for each environment, in the world frame.

    In simulation it is the true state. It scores trials, and no policy sees it. `peak_*` and `touched_*`
    cover every instant of the last step, not only its end.
    """

    time_s: Array
    object_pose: Array
    """(n, 7): position and quaternion."""
    gripper_pose: Array
    finger_width_m: Array
    is_gripping: Array
    """Whether the fingers, commanded to close, have stopped on something. The gripper reports it."""
    force_n: Array
    """(n, 3): the force on the gripper."""
    tilt_rad: Array
    """The object's `Goal.compute_error`."""
    peak_force_n: Array
    peak_tilt_rad: Array
    touched_gripper: Array
    """Whether the object touched the gripper."""
    touched_table: Array
    fault: Array
    """The code of the fault that stopped the cell, or ""."""

    @classmethod
    def create_empty(cls, env_count: int) -> Self:
        return cls(
            time_s=np.zeros(env_count),
            object_pose=np.zeros((env_count, 7)),
            gripper_pose=np.zeros((env_count, 7)),
            finger_width_m=np.zeros(env_count),
            is_gripping=np.zeros(env_count, bool),
            force_n=np.zeros((env_count, 3)),
            tilt_rad=np.zeros(env_count),
            peak_force_n=np.zeros(env_count),
            peak_tilt_rad=np.zeros(env_count),
            touched_gripper=np.zeros(env_count, bool),
            touched_table=np.zeros(env_count, bool),
            fault=np.full(env_count, "", object),
        )


class CellBatch(Protocol):
    """A batch of robots, each with an object in place. A real cell is a batch of one."""

    @property
    def observation(self) -> Array:
        """(n, 17): the noisy state."""

    @property
    def readout(self) -> CellState: ...

    def apply_actions(self, env_indices: Array, actions: Array, is_paced: Array) -> None:
        """Execute one step, and update `observation` and `readout` in place.

        Args:
            env_indices: (k,) sorted indices of the environments to step.
            actions: (k, 5) actions.
            is_paced: (k,) whether the step lasts as long as the arm's pace requires. Otherwise the arm stands
                still for exactly 0.1 s.
        """
