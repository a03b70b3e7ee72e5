"""The skills of the retrieval chain, each with the states from which it naturally starts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from upend.skills.chain.meta_policy import create_retrieval_primitives
from upend.skills.chain.primitive import Primitive
from upend.skills.chain.situation import Situation
from upend.skills.policy import Policy
from upend.task.conditions import NOMINAL, Conditions
from upend.task.initial_state import InitialState, InitialStateSampler, sample_pivot_start
from upend.task.objects import Solid
from upend.task.retrieval import GRIPPING_COLUMN, draw_retrieval_start
from upend.task.state import OBJECT_QUATERNION

_MAX_ENTRY_OFFSET = np.array([0.008, 0.008, 0.004, 0.1, 0.004])
"""In x, y, z (m), pitch (rad) and finger width (m)."""
_MAX_STANDING_YAW_RAD = 0.1
_MAX_STANDING_WALL_GAP_M = 0.01


@dataclass(frozen=True)
class Skill:
    primitive: Primitive
    place: InitialStateSampler
    """Samples the object's pose where the primitive expects it."""

    def sample_natural_start(
        self, solid: Solid, volume_m3: float, conditions: Conditions, rng: np.random.Generator
    ) -> InitialState:
        """Sample the object's pose by `place`, and the gripper's near the primitive's entry pose."""
        start = self.place(solid, volume_m3, conditions, rng)
        observation = np.zeros((1, GRIPPING_COLUMN + 1))
        observation[0, : OBJECT_QUATERNION.stop] = start.object_pose
        situation = Situation.from_observation(observation, np.array([solid.size]), np.array([solid.is_disc]))
        offset = _MAX_ENTRY_OFFSET * rng.uniform(-1, 1, len(_MAX_ENTRY_OFFSET))
        x_m, y_m, z_m, pitch_rad, width_m = self.primitive.entry(situation)[0] + offset
        width_m = float(np.clip(width_m, 0, conditions.gripper.max_opening_m))
        _, finger_thickness_m, _ = conditions.gripper.finger_size_m
        # The lower edge of pitched fingers is below the fingertip, and must clear the table.
        z_m = max(z_m, (finger_thickness_m + width_m / 2) * abs(np.sin(pitch_rad)))
        return replace(
            start, fingertip_position_m=(x_m, y_m, z_m), pitch_rad=pitch_rad, finger_width_m=width_m
        )


def _sample_start_at_wall(
    solid: Solid, volume_m3: float, conditions: Conditions, rng: np.random.Generator
) -> InitialState:
    conditions = replace(conditions, wall_gap_range_m=NOMINAL.wall_gap_range_m)
    return sample_pivot_start(solid, volume_m3, conditions, rng)


def _sample_standing_start(
    solid: Solid, volume_m3: float, conditions: Conditions, rng: np.random.Generator
) -> InitialState:
    length_m, width_m, height_m = solid.size
    yaw_rad = rng.uniform(-_MAX_STANDING_YAW_RAD, _MAX_STANDING_YAW_RAD)
    x_m = (height_m + width_m * abs(yaw_rad)) / 2 + rng.uniform(0, _MAX_STANDING_WALL_GAP_M)
    start = sample_pivot_start(solid, volume_m3, conditions, rng)
    return replace(start, object_position_m=(x_m, 0.0, length_m / 2), yaw_rad=yaw_rad, rise_rad=np.pi / 2)


def retrieval_practice(pivot: Policy) -> Sequence[Skill]:
    """Return the push, pivot and grasp skills, with `pivot` as the pivoting policy."""
    samplers = (draw_retrieval_start, _sample_start_at_wall, _sample_standing_start)
    return [Skill(*pair) for pair in zip(create_retrieval_primitives(pivot), samplers, strict=True)]
