"""What the episodes of every task share: the step count, the force limit and the cell's faults."""

from abc import ABC, abstractmethod

import numpy as np

from upend.common.arrays import Array
from upend.task.cell import CellBatch
from upend.task.limits import Limits
from upend.task.objects import Solid


class EpisodeBatch(ABC):
    """One episode for each environment of a cell, advanced a step at a time.

    An episode of any task fails with the code of a cell fault, or with:

    - `over_force`: the wrist read more than `Limits.peak_force_n`.
    - `invalid_action`: the policy returned a number that is not finite.
    """

    def __init__(self, cell: CellBatch, action_size: int) -> None:
        self.cell = cell
        self.env_count = len(cell.observation)
        self.step_counts = np.zeros(self.env_count, int)
        """The steps that the policy has taken."""
        self.peak_force_n = np.zeros(self.env_count)
        self.failure_reasons = np.full(self.env_count, "", object)
        """Empty for an episode that has succeeded or still may."""
        self.last_actions = np.zeros((self.env_count, action_size), np.float32)
        self._step_limits = np.zeros(self.env_count, int)
        self._peak_force_limits_n = np.zeros(self.env_count)

    @property
    @abstractmethod
    def running_indices(self) -> Array:
        """The environments whose episode has not ended."""

    @property
    def acting_indices(self) -> Array:
        """The environments in which the policy chooses the next action."""
        return self.running_indices

    @property
    def observation(self) -> Array:
        """The policy's input, one row for each environment."""
        return self.cell.observation

    @property
    def scores(self) -> Array:
        """The number of objects that each ended episode completed."""
        return (self.failure_reasons == "").astype(int)

    @property
    @abstractmethod
    def stage_names(self) -> Array:
        """The name of the stage of each environment's next step, as bytes."""

    def start_episode(self, env_index: int, solid: Solid, limits: Limits) -> None:
        """Start an episode in an environment where `solid` is already in place."""
        self._step_limits[env_index] = limits.step_count
        self._peak_force_limits_n[env_index] = limits.peak_force_n
        self.failure_reasons[env_index] = ""
        self.step_counts[env_index] = self.peak_force_n[env_index] = self.last_actions[env_index] = 0

    @abstractmethod
    def step(self, actions: Array, is_done: Array) -> None:
        """Advance every running episode. `actions` and `is_done` have a row for each of `acting_indices`."""

    def start_next_rounds(self) -> Array:
        """Between steps, replace each object that has been completed, and return those environments."""
        return np.zeros(0, int)

    @abstractmethod
    def fail_episodes(self, env_indices: Array, reason: str) -> None:
        """End these episodes at once as failures."""

    def _accept_actions(self, env_indices: Array, actions: Array) -> Array:
        """Record the policy's actions, fail the episodes with an invalid one, and return the valid mask."""
        is_valid: Array = np.all(np.isfinite(actions), axis=1)
        self.fail_episodes(env_indices[~is_valid], "invalid_action")
        self.last_actions[env_indices[is_valid]] = np.clip(actions[is_valid], -1, 1)
        self.step_counts[env_indices[is_valid]] += 1
        return is_valid

    def _check_force_and_faults(self, env_indices: Array) -> None:
        state = self.cell.readout
        force_n = state.peak_force_n[env_indices]
        self.peak_force_n[env_indices] = np.fmax(self.peak_force_n[env_indices], force_n)
        self.fail_episodes(env_indices[force_n > self._peak_force_limits_n[env_indices]], "over_force")
        for env_index in env_indices[state.fault[env_indices] != ""]:
            self.fail_episodes(env_index, state.fault[env_index])
