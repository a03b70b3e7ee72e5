"""The task `pivot`: stand the object up against the wall, and let go of it."""

from enum import IntEnum
from typing import override

import numpy as np

from upend.common.arrays import Array
from upend.task.cell import CellBatch
from upend.task.compliance import ACTION_SIZE, with_closed_fingers
from upend.task.episode import EpisodeBatch
from upend.task.goal import MAX_UPRIGHT_TILT_RAD
from upend.task.initial_state import sample_pivot_start
from upend.task.limits import Limits
from upend.task.objects import Solid
from upend.task.spec import TaskSpec

WITHDRAWAL_ACTION = (0.6, 0.0, 0.4, 0.0)
WITHDRAWAL_STEP_COUNT = 8
HOLD_STEP_COUNT = 10
MIN_FALLEN_TILT_RAD = np.radians(45)


class Phase(IntEnum):
    PIVOT = 0
    WITHDRAW = 1
    HOLD = 2
    ENDED = 3


_STAGE_NAMES = np.array([b"pivot", b"withdraw", b"hold", b""])


class PivotEpisodeBatch(EpisodeBatch):
    """The policy acts until it is done or out of steps, the gripper withdraws, and one second is scored.

    Besides the reasons of `EpisodeBatch`, an episode fails with:

    - `timeout`: the policy used all its steps and never had the object upright.
    - `dropped`: the object had been upright, and lay down again.
    - `not_upright`: it ended more than 5 degrees from upright in any other way.
    - `off_table`: it was upright, but not on the table.
    - `still_touching`: the gripper touched it during the scored second.
    """

    def __init__(self, cell: CellBatch) -> None:
        super().__init__(cell, ACTION_SIZE)
        self.phases = np.full(self.env_count, Phase.ENDED)
        self._steps_since_done = np.zeros(self.env_count, int)
        self._was_upright = np.zeros(self.env_count, bool)

    @override
    def start_episode(self, env_index: int, solid: Solid, limits: Limits) -> None:
        super().start_episode(env_index, solid, limits)
        self.phases[env_index] = Phase.PIVOT
        self._steps_since_done[env_index] = 0
        self._was_upright[env_index] = False

    @property
    @override
    def acting_indices(self) -> Array:
        return np.flatnonzero(self.phases == Phase.PIVOT)

    @property
    @override
    def running_indices(self) -> Array:
        return np.flatnonzero(self.phases != Phase.ENDED)

    @property
    @override
    def stage_names(self) -> Array:
        return _STAGE_NAMES[self.phases]

    @override
    def step(self, actions: Array, is_done: Array) -> None:
        """Where the policy says `is_done`, this action is executed as its last."""
        env_indices = self.acting_indices
        is_valid = self._accept_actions(env_indices, actions)
        env_indices = env_indices[is_valid]
        self._step_cell(self.running_indices)
        is_done = is_done[is_valid] | (self.step_counts[env_indices] >= self._step_limits[env_indices])
        self.phases[env_indices[is_done & (self.phases[env_indices] == Phase.PIVOT)]] = Phase.WITHDRAW

    def finish_episodes(self) -> Array:
        """Run to their end the episodes whose policy has finished, and return their mask. The others wait."""
        is_finishing = self._is_finishing
        while len(env_indices := np.flatnonzero(self._is_finishing)):
            self._step_cell(env_indices)
        return is_finishing

    @override
    def fail_episodes(self, env_indices: Array, reason: str) -> None:
        self.failure_reasons[env_indices] = reason
        self.phases[env_indices] = Phase.ENDED

    @property
    def _is_finishing(self) -> Array:
        return (self.phases == Phase.WITHDRAW) | (self.phases == Phase.HOLD)

    def _step_cell(self, env_indices: Array) -> None:
        self.last_actions[self.phases == Phase.WITHDRAW] = WITHDRAWAL_ACTION
        self.last_actions[self.phases == Phase.HOLD] = 0
        is_holding = self.phases[env_indices] == Phase.HOLD
        self.cell.apply_actions(env_indices, with_closed_fingers(self.last_actions[env_indices]), ~is_holding)
        self._score_hold_step(env_indices[is_holding])
        self._advance_phases()
        self._was_upright[env_indices] |= self.cell.readout.tilt_rad[env_indices] <= MAX_UPRIGHT_TILT_RAD
        self._check_force_and_faults(env_indices)

    def _advance_phases(self) -> None:
        is_finishing, step_counts = self._is_finishing, self._steps_since_done
        step_counts += is_finishing
        self.phases[is_finishing & (step_counts == WITHDRAWAL_STEP_COUNT)] = Phase.HOLD
        self.phases[is_finishing & (step_counts == WITHDRAWAL_STEP_COUNT + HOLD_STEP_COUNT)] = Phase.ENDED

    def _score_hold_step(self, env_indices: Array) -> None:
        state = self.cell.readout
        is_failing = (
            (state.peak_tilt_rad > MAX_UPRIGHT_TILT_RAD) | state.touched_gripper | ~state.touched_table
        )
        for env_index in env_indices[is_failing[env_indices]]:
            self.failure_reasons[env_index] = self._classify_failure(env_index)

    def _classify_failure(self, env_index: int) -> str:
        state = self.cell.readout
        if state.peak_tilt_rad[env_index] <= MAX_UPRIGHT_TILT_RAD:
            return "still_touching" if state.touched_gripper[env_index] else "off_table"
        if self._was_upright[env_index]:
            return "dropped" if state.tilt_rad[env_index] > MIN_FALLEN_TILT_RAD else "not_upright"
        return "timeout" if self.step_counts[env_index] >= self._step_limits[env_index] else "not_upright"


PIVOT_TASK = TaskSpec(
    name="pivot",
    description="Stand the object up against the wall.",
    sample_initial_state=sample_pivot_start,
    create_episode_batch=lambda cell, _: PivotEpisodeBatch(cell),
    runs_on_robot=True,
)
