"""The primitive that pushes a lying object to the wall and squares it."""

from dataclasses import dataclass

import numpy as np

from upend.common.arrays import Array
from upend.skills.chain.situation import Situation
from upend.skills.features import Features
from upend.task.compliance import START_PITCH_RAD, action_toward
from upend.task.grippers import WSG32

_MEMORY = np.dtype(
    [
        ("step_count", int),
        ("stalled_step_count", int),
        ("last_tip_x_m", float),
        ("at_wall_x_m", float),
        ("has_narrow_end", bool),
    ]
)
_MAX_STALLED_STEPS = 8
_MAX_STEPS = 80
_ENTRY_DISTANCE_M = 0.02
_MIN_PROGRESS_M = 0.002
_BLOCKING_FORCE_N = 5.0
_DONE_YAW_SINE = np.sin(np.radians(4))
_MAX_YAW_SINE = np.sin(np.radians(15))
_MAX_NARROW_YAW_SINE = np.sin(np.radians(45))
_MAX_SLIDE_M = 0.04
_MAX_NARROW_END_WIDTH_M = 0.06
_NARROW_HANDOVER_GAP_M = 0.03
_SLOWDOWN_GAP_RANGE_M = (0.035, 0.07)
"""The measured gap includes the wall's position error, whose standard deviation is 20 mm."""


def compute_configuration_behind(observation: Situation, distance_m: float, height_m: Array | float) -> Array:
    """Return closed fingers at 45 degrees, `distance_m` behind the middle of the yawed far end."""
    yaw_margin_m = (
        WSG32.finger_size_m[0] / 2 * np.abs(observation.axis[:, 1]) / observation.axis[:, 0].clip(0.5)
    )
    x_m = observation.end[:, 0] + yaw_margin_m + distance_m
    return np.column_stack(np.broadcast_arrays(x_m, observation.end[:, 1], height_m, START_PITCH_RAD, 0.0))


@dataclass(frozen=True)
class Push:
    """Steers the object by its far end, detects the wall by force, and remembers where it is.

    A narrow end, such as a bottle's neck, gives little leverage for steering. It is pushed in its middle
    until the wall is near, and the pivot does the rest of the squaring.
    """

    name: str = "push"
    steering_gain: float = 6.0
    """The angle of the push from the object's length, for each radian of yaw."""
    max_steering_rad: float = 0.55
    contact_offset_gain: float = 0.9
    """How far from the middle it meets the end face, in half widths for each radian of yaw."""
    centring_gain: float = 0.5
    slow_push: float = 0.38
    fast_push: float = 0.8
    squaring_distance_m: float = 0.1
    """The distance in which it removes one radian of yaw."""

    def start(self, features: Features) -> Array:
        has_narrow_end = not features.is_disc and features.width_profile_m[-1] < _MAX_NARROW_END_WIDTH_M
        return np.array((0, 0, np.inf, -np.inf, has_narrow_end), _MEMORY)

    def entry(self, observation: Situation) -> Array:
        return self._compute_contact_configuration(observation, _ENTRY_DISTANCE_M)

    def act(self, memory: Array, observation: Situation) -> tuple[Array, Array]:
        action, is_touching = self._compute_action(observation, memory["has_narrow_end"])
        is_done = self._update_progress(memory, observation, is_touching)
        # The last action releases the object, so that the next skill does not start with it pinned.
        action[is_done, :3] = 0
        return action, is_done

    def succeeded(self, memory: Array, observation: Situation) -> Array:
        max_yaw_sine = np.where(memory["has_narrow_end"], _MAX_NARROW_YAW_SINE, _MAX_YAW_SINE)
        is_square = np.abs(observation.axis[:, 1]) < max_yaw_sine
        return is_square & (observation.centre[:, 0] < memory["at_wall_x_m"] + _MAX_SLIDE_M)

    def _compute_contact_configuration(self, observation: Situation, distance_m: float) -> Array:
        height_m = (0.35 * observation.size[:, 2]).clip(0.005, 0.012)
        target = compute_configuration_behind(observation, distance_m, height_m)
        offset_m = (
            -(self.contact_offset_gain * observation.axis[:, 1]).clip(-0.5, 0.5) * observation.size[:, 1] / 2
        )
        target[:, 0] -= offset_m * observation.axis[:, 1]
        target[:, 1] += offset_m * observation.axis[:, 0]
        return target

    def _compute_action(self, observation: Situation, has_narrow_end: Array) -> tuple[Array, Array]:
        """Return the actions, and whether each fingertip is at the far end."""
        target, yaw_sine = self._compute_contact_configuration(observation, 0), observation.axis[:, 1]
        middle_of_end = compute_configuration_behind(observation, 0, 0.45 * observation.size[:, 2])
        target[has_narrow_end] = middle_of_end[has_narrow_end]
        behind_m, beside_m, above_m = (observation.gripper - target)[:, :3].T
        tolerance_m = np.maximum(behind_m, 0)
        is_aligned = (
            (behind_m > -0.025) & (np.abs(beside_m) < 0.025 + tolerance_m) & (above_m < 0.004 + tolerance_m)
        )
        action = action_toward(
            observation.gripper, np.where(is_aligned[:, None], target, self.entry(observation))
        )

        is_touching = is_aligned & (behind_m < 0.008)
        steering_rad = (self.steering_gain * yaw_sine).clip(-self.max_steering_rad, self.max_steering_rad)
        heading_rad = np.arcsin(yaw_sine) + steering_rad
        # It slows where the wall may be near, which softens the impact, and where yaw is left to remove.
        free_gap_m = observation.wall_gap_m - self.squaring_distance_m * np.abs(yaw_sine)
        push = np.interp(free_gap_m, _SLOWDOWN_GAP_RANGE_M, (self.slow_push, self.fast_push))
        sideways_push = self.centring_gain * action[:, 1] - push * np.sin(heading_rad)
        action[:, 0] = np.where(is_touching, -push * np.cos(heading_rad), action[:, 0])
        action[:, 1] = np.where(is_touching, sideways_push, action[:, 1])
        return action, is_touching

    def _update_progress(self, memory: Array, observation: Situation, is_touching: Array) -> Array:
        """Count the step, record where the object met the wall, and return whether each attempt ends."""
        has_moved = np.abs(observation.gripper[:, 0] - memory["last_tip_x_m"]) > _MIN_PROGRESS_M
        is_blocked = ~has_moved & (np.abs(observation.force).max(axis=1) > _BLOCKING_FORCE_N)
        memory["stalled_step_count"] = (memory["stalled_step_count"] + 1) * is_blocked
        memory["step_count"] += 1
        memory["last_tip_x_m"] = observation.gripper[:, 0]

        is_at_wall = is_touching & is_blocked & (observation.force[:, 0] > _BLOCKING_FORCE_N)
        is_near_wall = is_at_wall | (observation.wall_gap_m < _NARROW_HANDOVER_GAP_M)
        can_hand_over = memory["has_narrow_end"] & is_touching & is_near_wall
        is_square = np.abs(observation.axis[:, 1]) < _DONE_YAW_SINE
        is_stalled = memory["stalled_step_count"] >= _MAX_STALLED_STEPS
        has_arrived = can_hand_over | (is_at_wall & (is_square | is_stalled))
        memory["at_wall_x_m"] = np.where(has_arrived, observation.centre[:, 0], memory["at_wall_x_m"])

        is_done = has_arrived | is_stalled | (memory["step_count"] >= _MAX_STEPS)
        memory["step_count"][is_done] = memory["stalled_step_count"][is_done] = 0
        return is_done
