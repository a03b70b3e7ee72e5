"""The chained tasks: `retrieve` lifts one object that cannot be grasped as it lies, and `repeat` five."""

from dataclasses import replace
from functools import partial
from typing import override

import numpy as np

from upend.common.arrays import Array
from upend.errors import InvalidInputError
from upend.task.cell import CellBatch
from upend.task.compliance import ACTION_SIZE, CHAIN_PITCH_RANGE_RAD
from upend.task.conditions import Conditions
from upend.task.episode import EpisodeBatch
from upend.task.initial_state import InitialState, sample_pivot_start
from upend.task.limits import Limits
from upend.task.objects import Solid, compute_half_extents
from upend.task.spec import ObjectReplacer, TaskSpec
from upend.task.state import STATE_SIZE

CHAIN_ACTION_SIZE = ACTION_SIZE + 1
FINGER_WIDTH_COLUMN = STATE_SIZE
"""Of a chain's observation: the metres between the fingers."""
GRIPPING_COLUMN = STATE_SIZE + 1
"""Of a chain's observation: 1 while the fingers hold something."""
CHAIN_WALL_HEIGHT_M = 0.06
MIN_CLEARANCE_M = 0.05
HANG_STEP_COUNT = 10
MIN_GRASP_DEPTH_M = 0.02
FINGERTIP_WALL_CLEARANCE_M = 0.01

_STEP_COUNT = 300
_REPEAT_ROUND_COUNT = 5
_WALL_GAP_RANGE_M = (0.05, 0.2)
_MAX_SIDEWAYS_OFFSET_M = 0.05
_MAX_YAW_RAD = np.radians(30)
_FINGERTIP_START_BOUNDS_M = ((0.03, -0.2, 0.1), (0.45, 0.2, 0.25))
"""The task states only the gripper's height. This box covers every position that the object may have."""
_BEHIND_WALL_X_M = -0.02


def to_chain_conditions(conditions: Conditions) -> Conditions:
    return replace(
        conditions,
        limits=replace(conditions.limits, step_count=_STEP_COUNT),
        wall_gap_range_m=_WALL_GAP_RANGE_M,
        wall_height_range_m=(CHAIN_WALL_HEIGHT_M, CHAIN_WALL_HEIGHT_M),
        pitch_range_rad=CHAIN_PITCH_RANGE_RAD,
    )


def draw_retrieval_start(
    solid: Solid, volume_m3: float, conditions: Conditions, rng: np.random.Generator
) -> InitialState:
    """Sample an object that lies away from the wall, with the gripper anywhere above the table."""
    initial_state = sample_pivot_start(solid, volume_m3, conditions, rng)
    gap_m = rng.uniform(*conditions.wall_gap_range_m)
    offset_m = rng.uniform(-_MAX_SIDEWAYS_OFFSET_M, _MAX_SIDEWAYS_OFFSET_M)
    yaw_rad = rng.uniform(-1, 1) * _MAX_YAW_RAD
    centre_x_m = gap_m + solid.compute_support_distance(np.array([-np.cos(yaw_rad), np.sin(yaw_rad)]))
    x, y, z = rng.uniform(*_FINGERTIP_START_BOUNDS_M)
    return replace(
        initial_state,
        object_position_m=(centre_x_m, offset_m, solid.size[2] / 2),
        yaw_rad=yaw_rad,
        fingertip_position_m=(x, y, z),
    )


def validate_graspable(solid: Solid, conditions: Conditions) -> None:
    """Reject an object that the fingers cannot pinch once it stands against the wall."""
    length_m, _, thickness_m = solid.size
    max_thickness_m = conditions.gripper.max_grasp_thickness_m
    if thickness_m > max_thickness_m:
        raise InvalidInputError(
            "too_thick",
            f"is too thick for the fingers: it is {thickness_m * 1000:.0f} mm thick, and they pass around at "
            f"most {max_thickness_m * 1000:.0f} mm.",
        )
    wall_height_m = conditions.wall_height_range_m[1]
    min_overhang_m = MIN_GRASP_DEPTH_M + FINGERTIP_WALL_CLEARANCE_M
    if round(length_m - wall_height_m, 6) < min_overhang_m:
        raise InvalidInputError(
            "too_short",
            f"is too short to clear the wall: it stands {length_m * 1000:.0f} mm high, and the fingers need "
            f"{min_overhang_m * 1000:.0f} mm above the {wall_height_m * 1000:.0f} mm wall.",
        )


class RetrievalEpisodeBatch(EpisodeBatch):
    """An object is retrieved once it has hung in the fingers for a second, 50 mm clear of the table.

    Clearance is that of the object's bounding box, or of a disc's rim. The box must be off the wall too, so
    that only the fingers can be holding it. Each round has the whole step limit, and `replace_objects` is
    called between rounds. Besides the reasons of `EpisodeBatch`, an episode fails with:

    - `timeout`: the steps ran out.
    - `over_wall`: the object fell behind the wall, or onto it.
    """

    def __init__(
        self, cell: CellBatch, replace_objects: ObjectReplacer | None = None, round_count: int = 1
    ) -> None:
        super().__init__(cell, CHAIN_ACTION_SIZE)
        self._replace_objects = replace_objects
        self._round_count = round_count
        self._is_running = np.zeros(self.env_count, bool)
        self._is_disc = np.zeros(self.env_count, bool)
        self._sizes_m = np.zeros((self.env_count, 3))
        self._scores = np.zeros(self.env_count, int)
        self._hang_step_counts = np.zeros(self.env_count, int)
        self._deadline_steps = np.zeros(self.env_count, int)

    @override
    def start_episode(self, env_index: int, solid: Solid, limits: Limits) -> None:
        super().start_episode(env_index, solid, limits)
        self._is_running[env_index] = True
        self._sizes_m[env_index], self._is_disc[env_index] = solid.size, solid.is_disc
        self._scores[env_index] = self._hang_step_counts[env_index] = 0
        self._deadline_steps[env_index] = limits.step_count

    @property
    @override
    def running_indices(self) -> Array:
        return np.flatnonzero(self._is_running)

    @property
    @override
    def observation(self) -> Array:
        state = self.cell.readout
        grip = np.column_stack([state.finger_width_m, state.is_gripping])
        return np.concatenate([self.cell.observation, grip], axis=1, dtype=np.float32)

    @property
    @override
    def scores(self) -> Array:
        return self._scores

    @property
    @override
    def stage_names(self) -> Array:
        return np.full(self.env_count, b"retrieve")

    @property
    def is_retrieved(self) -> Array:
        """Whether each environment's last step completed a retrieval."""
        return self._hang_step_counts > HANG_STEP_COUNT

    @override
    def step(self, actions: Array, is_done: Array) -> None:
        """`is_done` is ignored: a chain tries until the object hangs or the steps run out."""
        self._accept_actions(self.running_indices, actions)
        env_indices = self.running_indices
        self.cell.apply_actions(env_indices, self.last_actions[env_indices], np.ones(len(env_indices), bool))
        self._check_force_and_faults(env_indices)

        env_indices, state = self.running_indices, self.cell.readout
        self._hang_step_counts[env_indices] += 1
        self._hang_step_counts[env_indices] *= self._is_hanging(env_indices)
        retrieved_indices = env_indices[self.is_retrieved[env_indices]]
        self._scores[retrieved_indices] += 1
        self._deadline_steps[retrieved_indices] = (self.step_counts + self._step_limits)[retrieved_indices]
        self.stop_episodes(env_indices[self._scores[env_indices] == self._round_count])

        is_timed_out = self.step_counts >= self._deadline_steps
        is_over_wall = (state.object_pose[:, 0] < _BEHIND_WALL_X_M) & ~state.is_gripping
        self.fail_episodes(env_indices[is_timed_out[env_indices]], "timeout")
        self.fail_episodes(env_indices[is_over_wall[env_indices]], "over_wall")

    @override
    def start_next_rounds(self) -> Array:
        env_indices = np.flatnonzero(self._is_running & self.is_retrieved)
        if len(env_indices) and self._replace_objects:
            self._replace_objects(env_indices)
        self._hang_step_counts[env_indices] = 0
        return env_indices

    def stop_episodes(self, env_indices: Array) -> None:
        """End these episodes without marking them as failures."""
        self._is_running[env_indices] = False

    @override
    def fail_episodes(self, env_indices: Array, reason: str) -> None:
        self.failure_reasons[env_indices] = reason
        self.stop_episodes(env_indices)

    def _is_hanging(self, env_indices: Array) -> Array:
        state = self.cell.readout
        pose = state.object_pose[env_indices]
        extents_m = compute_half_extents(pose[:, 3:], self._sizes_m[env_indices], self._is_disc[env_indices])
        wall_gap_m, _, clearance_m = (pose[:, :3] - extents_m).T
        is_held = state.is_gripping[env_indices] & ~state.touched_table[env_indices]
        return is_held & (clearance_m >= MIN_CLEARANCE_M) & (wall_gap_m > 0)


RETRIEVE_TASK = TaskSpec(
    name="retrieve",
    description="Push the object to the wall, stand it up, grasp it and lift it.",
    sample_initial_state=draw_retrieval_start,
    create_episode_batch=RetrievalEpisodeBatch,
    adapt_conditions=to_chain_conditions,
    validate_object=validate_graspable,
    is_chained=True,
    runs_on_robot=True,
)
REPEAT_TASK = replace(
    RETRIEVE_TASK,
    name="repeat",
    description="Retrieve five objects in a row.",
    create_episode_batch=partial(RetrievalEpisodeBatch, round_count=_REPEAT_ROUND_COUNT),
    round_count=_REPEAT_ROUND_COUNT,
    runs_on_robot=False,
)
