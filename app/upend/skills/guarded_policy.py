"""Attribute a policy's exceptions to the trials that caused them."""

from collections.abc import Sequence

import numpy as np

from upend.common.arrays import Array
from upend.skills.features import Features
from upend.skills.plugins.failure import PluginFailure, find_plugin_failure
from upend.skills.policy import Policy


class GuardedPolicy:
    """A policy with the memory of a batch of trials. A trial whose policy has failed gets NaN actions."""

    def __init__(self, policy: Policy, features: Sequence[Features], action_size: int) -> None:
        self._policy = policy
        self._features = features
        self._action_size = action_size
        self.memory: Array | None = None
        """One row per trial. None until a trial has started."""
        self.failures: dict[int, PluginFailure] = {}
        for env_index in range(len(features)):
            self.start_trial(env_index)

    def start_trial(self, env_index: int) -> None:
        """Reset the memory of one trial, or record its failure."""
        try:
            initial_memory = np.asarray(self._policy.start(self._features[env_index]))
            if self.memory is None:
                self.memory = np.stack([initial_memory] * len(self._features))
            self.memory[env_index] = initial_memory
        except Exception as error:
            self.failures[env_index] = PluginFailure.from_exception(error)
        else:
            if failure := find_plugin_failure(initial_memory):
                self.failures[env_index] = failure

    def compute_actions(self, env_indices: Array, observation: Array) -> tuple[Array, Array]:
        """Return the actions and done flags of `env_indices`. `observation` has a row for every trial."""
        action = np.full((len(self._features), self._action_size), np.nan)
        done = np.zeros(len(self._features), bool)
        pending_batches = [
            env_indices[~np.isin(env_indices, list(self.failures))] if self.failures else env_indices
        ]
        while pending_batches and self.memory is not None:
            if not len(batch := pending_batches.pop()):
                continue
            try:
                batch_action, batch_done, memory = self._policy.act(self.memory[batch], observation[batch])
                if np.shape(batch_action) != (expected := (len(batch), self._action_size)):
                    raise ValueError(f"act() must return shape {expected}, not {np.shape(batch_action)}")
                action[batch], done[batch], self.memory[batch] = batch_action, batch_done, memory
            except Exception as error:
                # Bisection is safe: a policy is stateless, and it received a copy of the memory.
                if len(batch) > 1:
                    pending_batches += np.array_split(batch, 2)
                else:
                    self.failures[int(batch[0])] = PluginFailure.from_exception(error)
            else:
                for env_index in batch[np.isnan(action[batch, 0])].tolist():
                    if failure := find_plugin_failure(self.memory[env_index]):
                        self.failures[env_index] = failure
        if self.failures:
            action[list(self.failures)] = np.nan
        return action[env_indices], done[env_indices]
