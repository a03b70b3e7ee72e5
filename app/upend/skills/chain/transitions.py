"""Transition policies, which move the gripper from where one skill ended to where the next can start."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol, get_args

import numpy as np

from upend.common.arrays import Array
from upend.skills.chain.primitive import Primitive
from upend.skills.chain.situation import Situation
from upend.skills.object_frame import clip_softly
from upend.task.compliance import action_toward
from upend.task.grippers import WSG32
from upend.task.retrieval import CHAIN_ACTION_SIZE, CHAIN_WALL_HEIGHT_M

TransitionKind = Literal["learned", "scripted", "none"]
TRANSITION_KINDS: tuple[TransitionKind, ...] = get_args(TransitionKind)
MAX_TRANSITION_STEPS = 100
TRANSITION_INPUT_SIZE = 22

_POSITION_TOLERANCE_M = 0.004
_MAX_WALL_X_M = 0.06
"""Three standard deviations of the wall's position error."""
_MAX_SIDEWAYS_OFFSET_M = 0.025


class Transition(Protocol):
    def act(self, observation: Situation) -> tuple[Array, Array, Array]:
        """Return (n, 5) actions, the (n,) probability of stopping instead, and the (n,) proximity or NaN."""


class NoTransition:
    def act(self, observation: Situation) -> tuple[Array, Array, Array]:
        env_count = len(observation.state)
        return np.zeros((env_count, CHAIN_ACTION_SIZE)), np.ones(env_count), np.full(env_count, np.nan)


@dataclass(frozen=True)
class RetractAndApproach:
    """Retracts, crosses above the object and descends to the next skill's entry, all at full speed.

    It skips each leg that the path does not need, and turns and opens the fingers as soon as they are clear.
    """

    primitive: Primitive
    margin_m: float = 0.012
    beside_tolerance: tuple[float, ...] = (0.012, 0.012, 0.008, 0.2, 0.012)
    """The error allowed at an entry beside the object. From further, a skill hits the object or slips."""
    above_tolerance: tuple[float, ...] = (0.04, 0.03, 0.03, 0.7, 0.04)

    def act(self, observation: Situation) -> tuple[Array, Array, Array]:
        configuration, entry = observation.gripper, self.primitive.entry(observation)
        x_m, y_m, z_m, pitch_rad, width_m = configuration.T
        top_m = observation.centre[:, 2] + observation.extent[:, 2]
        rear_m = observation.centre[:, 0] + observation.extent[:, 0]

        finger_reach_m = width_m / 2 + WSG32.finger_size_m[1]
        safe_z_m = top_m + self.margin_m + finger_reach_m * np.abs(np.sin(pitch_rad))
        is_near_wall = x_m - finger_reach_m < _MAX_WALL_X_M
        safe_z_m = np.where(is_near_wall, np.maximum(safe_z_m, CHAIN_WALL_HEIGHT_M + self.margin_m), safe_z_m)
        min_x_m = np.minimum(x_m, entry[:, 0])
        is_entry_beside = entry[:, 2] < top_m + _POSITION_TOLERANCE_M
        is_behind_end = min_x_m > observation.end[:, 0] - _POSITION_TOLERANCE_M
        is_in_line = np.abs(y_m - entry[:, 1]) < _MAX_SIDEWAYS_OFFSET_M
        is_path_free = (
            is_entry_beside & is_behind_end & (is_in_line | (min_x_m > rear_m + _POSITION_TOLERANCE_M))
        )

        target = entry.copy()
        target[:, 2] = np.where(is_path_free, entry[:, 2], np.maximum(entry[:, 2], safe_z_m))
        must_retract = ~is_path_free & (z_m < safe_z_m - self.margin_m / 2)
        backoff_m = np.where(x_m > observation.centre[:, 0], self.margin_m, 0) * (
            x_m < rear_m + self.margin_m
        )
        target[must_retract, :3] = np.column_stack([x_m + backoff_m, y_m, safe_z_m + self.margin_m])[
            must_retract
        ]
        target[must_retract, 4] = np.where(observation.gripping, width_m + self.margin_m, width_m)[
            must_retract
        ]

        tolerance = np.where(is_entry_beside[:, None], self.beside_tolerance, self.above_tolerance)
        has_arrived = (np.abs(configuration - entry) < tolerance).all(axis=1)
        return action_toward(configuration, target), has_arrived.astype(float), np.full(len(entry), np.nan)


def build_transition_inputs(observation: Situation) -> Array:
    """Return the (n, TRANSITION_INPUT_SIZE) inputs of every learned transition and proximity predictor."""
    tip_from_end_m = observation.gripper[:, :3] - observation.end
    _, _, tip_height_m, pitch_rad, width_m = observation.gripper.T
    tip_above_top_m = tip_height_m - observation.centre[:, 2] - observation.extent[:, 2]
    terms = {
        "tip_from_end": tip_from_end_m / 0.1,
        "tip_near_end": clip_softly(tip_from_end_m / 0.02),
        "length_axis": observation.axis * (1, 3, 1),
        "size": observation.size / (0.05, 0.05, 0.015) - (2.8, 2.2, 2),
        "is_disc": observation.is_disc,
        "wall_gap": observation.wall_gap_m / 0.06 - 1,
        "tip_above_top": clip_softly(tip_above_top_m / 0.02),
        "tip_near_table": clip_softly(tip_height_m / 0.02) - 1.5,
        "pitch": 2 * pitch_rad - 1,
        "finger_width": width_m / 0.025 - 1,
        "is_gripping": observation.gripping,
        "force": observation.force / 5,
    }
    return np.column_stack(list(terms.values())).astype(np.float32)


@dataclass(frozen=True)
class LearnedTransition:
    network: Callable[[Array], Array]

    def act(self, observation: Situation) -> tuple[Array, Array, Array]:
        output = self.network(build_transition_inputs(observation))
        return output[:, :CHAIN_ACTION_SIZE], output[:, -2], output[:, -1]
