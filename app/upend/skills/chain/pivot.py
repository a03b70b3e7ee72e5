"""Any pivoting policy as a primitive."""

from dataclasses import dataclass

import numpy as np

from upend.common.arrays import Array
from upend.geometry.rotations import norm
from upend.skills.chain.push import compute_configuration_behind
from upend.skills.chain.situation import Situation
from upend.skills.features import Features
from upend.skills.policy import Policy
from upend.task.compliance import MAX_ROTATION_RAD, PIVOT_PITCH_RANGE_RAD, with_closed_fingers
from upend.task.conditions import NOMINAL
from upend.task.initial_state import FINGERTIP_START_GAP_M, FINGERTIP_START_HEIGHT_M
from upend.task.state import GRIPPER_POSITION, OBJECT_POSITION

_MIN_UPRIGHT_COSINE = np.cos(np.radians(15))
_MIN_FACING_COSINE = np.cos(np.radians(50))
_MAX_SQUARE_ASPECT_RATIO = 1.3
_MAX_SLIDE_M = 0.05
_MAX_TIP_DISTANCE_M = 0.12


def is_standing(observation: Situation) -> Array:
    """Return whether the object is upright enough to grasp, with its thickness between the fingers."""
    has_square_section = observation.size[:, 1] < _MAX_SQUARE_ASPECT_RATIO * observation.size[:, 2]
    faces_wall = np.abs(observation.normal[:, 0]) > _MIN_FACING_COSINE
    return (observation.axis[:, 2] > _MIN_UPRIGHT_COSINE) & (faces_wall | has_square_section)


@dataclass(frozen=True)
class Pivot:
    """Presents each attempt to `policy` as a new trial, at y = 0 and within pivoting's pitch range."""

    policy: Policy
    name: str = "pivot"

    def start(self, features: Features) -> Array:
        policy_memory = self.policy.start(features)
        fields = [
            ("features", object),
            ("step_count", int),
            ("start_xy_m", float, 2),
            ("policy_memory", policy_memory.dtype, policy_memory.shape),
        ]
        return np.array((features, 0, (0, 0), policy_memory), fields)

    def entry(self, observation: Situation) -> Array:
        return compute_configuration_behind(observation, FINGERTIP_START_GAP_M, FINGERTIP_START_HEIGHT_M)

    def act(self, memory: Array, observation: Situation) -> tuple[Array, Array]:
        for index in np.flatnonzero(memory["step_count"] == 0):
            memory["policy_memory"][index] = self.policy.start(memory["features"][index])
            memory["start_xy_m"][index] = observation.centre[index, :2]
        state = observation.state.copy()
        for position in (OBJECT_POSITION, GRIPPER_POSITION):
            state[:, position.start + 1] -= memory["start_xy_m"][:, 1]
        action, is_done, memory["policy_memory"] = self.policy.act(memory["policy_memory"].copy(), state)
        action = with_closed_fingers(action)
        pitch_rad = observation.gripper[:, 3]
        low, high = ((limit_rad - pitch_rad) / MAX_ROTATION_RAD for limit_rad in PIVOT_PITCH_RANGE_RAD)
        action[:, 3] = action[:, 3].clip(low, high)

        memory["step_count"] += 1
        is_out_of_reach = norm(observation.gripper[:, :3] - observation.end) > _MAX_TIP_DISTANCE_M
        has_slid_away = observation.centre[:, 0] > memory["start_xy_m"][:, 0] + _MAX_SLIDE_M
        is_done = (
            is_done | is_out_of_reach | has_slid_away | (memory["step_count"] >= NOMINAL.limits.step_count)
        )
        memory["step_count"][is_done] = 0
        return action, is_done

    def succeeded(self, memory: Array, observation: Situation) -> Array:
        return is_standing(observation)
