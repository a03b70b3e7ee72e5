"""The primitive that pinches a standing object across its thickness and lifts it."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from upend.common.arrays import Array
from upend.skills.chain.pivot import is_standing
from upend.skills.chain.situation import Situation
from upend.skills.features import Features
from upend.task.compliance import action_toward
from upend.task.grippers import WSG32, GripperSpec
from upend.task.retrieval import (
    CHAIN_WALL_HEIGHT_M,
    FINGERTIP_WALL_CLEARANCE_M,
    MIN_CLEARANCE_M,
    MIN_GRASP_DEPTH_M,
)

_MEMORY = np.dtype(
    [("phase", int), ("step_count", int), ("stalled_step_count", int), ("lift_xy_m", float, 2)]
)
_MAX_GRASP_DEPTH_M = 0.04
_LIFT_HEIGHT_M = MIN_CLEARANCE_M + 0.03
_LIFT_WALL_OFFSET_M = 0.02
_ENTRY_HEIGHT_M = 0.015
_EXTRA_OPENING_M = 0.03
_BLOCKING_FORCE_N = 4.0
_EMPTY_GRIP_WIDTH_M = 0.002
_MAX_STALLED_STEPS = 4
_MAX_STEPS = 70


class _Phase(IntEnum):
    DESCEND = 0
    CLOSE = 1
    LIFT = 2


@dataclass(frozen=True)
class Grasp:
    """Descends vertically with one finger on each side, closes, lifts, and holds until the trial ends."""

    name: str = "grasp"
    gripper: GripperSpec = WSG32

    def start(self, features: Features) -> Array:
        return np.zeros((), _MEMORY)

    def entry(self, observation: Situation) -> Array:
        opening_m = np.minimum(
            self._compute_thickness(observation) + _EXTRA_OPENING_M, self.gripper.max_opening_m
        )
        end_m = observation.end
        return np.column_stack([end_m[:, :2], end_m[:, 2] + _ENTRY_HEIGHT_M, np.zeros(len(end_m)), opening_m])

    def act(self, memory: Array, observation: Situation) -> tuple[Array, Array]:
        phase, configuration = memory["phase"], observation.gripper
        target, grasp_height_m, is_deep_enough = self._plan_descent(observation)
        phase[(phase == _Phase.DESCEND) & is_deep_enough] = _Phase.CLOSE
        has_gripped = (phase == _Phase.CLOSE) & observation.gripping
        phase[has_gripped] = _Phase.LIFT
        memory["lift_xy_m"][has_gripped] = configuration[has_gripped, :2] + (_LIFT_WALL_OFFSET_M, 0)

        is_closing, is_lifting = phase == _Phase.CLOSE, phase == _Phase.LIFT
        target[is_closing, :2], target[is_closing, 2] = (
            configuration[is_closing, :2],
            grasp_height_m[is_closing],
        )
        target[is_lifting, :2] = memory["lift_xy_m"][is_lifting]
        target[is_lifting, 2] = (configuration[:, 2] + _LIFT_HEIGHT_M - observation.clearance_m)[is_lifting]
        action = action_toward(configuration, target)
        action[is_closing | is_lifting, 4] = -1

        is_blocked = ~is_closing & (np.abs(observation.force).max(axis=1) > _BLOCKING_FORCE_N)
        is_stalled = np.where(is_lifting, ~observation.gripping, is_blocked)
        memory["stalled_step_count"] = (memory["stalled_step_count"] + 1) * is_stalled
        memory["step_count"] += ~self.succeeded(memory, observation)
        has_missed = (phase != _Phase.DESCEND) & (configuration[:, 4] < _EMPTY_GRIP_WIDTH_M)
        has_fallen = ~is_lifting & ~is_standing(observation)
        is_timed_out = (memory["stalled_step_count"] >= _MAX_STALLED_STEPS) | (
            memory["step_count"] >= _MAX_STEPS
        )
        is_done = has_missed | has_fallen | is_timed_out
        memory[is_done] = np.zeros((), _MEMORY)
        return action, is_done

    def succeeded(self, memory: Array, observation: Situation) -> Array:
        return observation.gripping & (observation.clearance_m > MIN_CLEARANCE_M)

    def _compute_thickness(self, observation: Situation) -> Array:
        """Return the object's thickness between the fingers, which grows as it turns about the vertical."""
        normal = np.abs(observation.normal)
        return (observation.size[:, 2] + self.gripper.finger_size_m[0] * normal[:, 1]) / normal[:, 0].clip(
            0.5
        )

    def _plan_descent(self, observation: Situation) -> tuple[Array, Array, Array]:
        """Return the target configuration, the fingertip's height in the grasp, and whether to close now."""
        configuration, target = observation.gripper, self.entry(observation)
        top_m = observation.centre[:, 2] + observation.size[:, 0] / 2
        depth_m = top_m - configuration[:, 2]
        overhang_m = top_m - CHAIN_WALL_HEIGHT_M - FINGERTIP_WALL_CLEARANCE_M
        target_depth_m = overhang_m.clip(MIN_GRASP_DEPTH_M, _MAX_GRASP_DEPTH_M)
        # Aim at the middle of the part that the fingers will hold, which is not under a leaning object's top.
        target[:, :2] -= observation.axis[:, :2] * depth_m.clip(0)[:, None]
        x_error_m, y_error_m, _, pitch_error_rad, _ = np.abs(configuration - target).T
        thickness_m = self._compute_thickness(observation).clip(0, self.gripper.max_grasp_thickness_m)
        finger_gap_m = (configuration[:, 4] - thickness_m) / 2
        is_aligned = (x_error_m + 0.01 * pitch_error_rad < finger_gap_m - 0.002) & (pitch_error_rad < 0.3)
        is_aligned &= y_error_m < 0.02
        is_astride = (depth_m > 0.004) & (x_error_m < configuration[:, 4] / 2) & (finger_gap_m > 0)
        grasp_height_m = top_m - target_depth_m - 0.005
        target[:, 2] = np.where(is_aligned | is_astride, grasp_height_m, target[:, 2])

        is_blocked = observation.force[:, 2] > _BLOCKING_FORCE_N
        min_depth_m = np.where(is_blocked, MIN_GRASP_DEPTH_M / 2, target_depth_m - 0.008)
        return target, grasp_height_m, is_astride & (pitch_error_rad < 0.15) & (depth_m > min_depth_m)
