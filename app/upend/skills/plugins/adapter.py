"""Adapters from plug-in policies, which handle one trial at a time, to the batched `Policy`."""

import pkgutil
from abc import ABC, abstractmethod
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from upend.common.arrays import Array
from upend.errors import InvalidInputError
from upend.skills.features import Features
from upend.skills.plugins.failure import PluginFailure
from upend.skills.policy import Policy
from upend.task.compliance import ACTION_SIZE


class TrialPolicy(Protocol):
    """One instance serves many trials at once, so all per-trial state belongs in `memory`, of any type."""

    def start(self, features: Features) -> Any: ...

    def act(self, memory: Any, observation: Array) -> tuple[ArrayLike, bool, Any]: ...


class PerTrialAdapter(ABC):
    """A batched `Policy` that runs its rows one by one. A row that fails leaves the others unaffected."""

    @abstractmethod
    def start_trial(self, features: Features) -> Any:
        """Return a trial's memory, or a `PluginFailure`."""

    @abstractmethod
    def step_trial(self, memory: Any, observation: Array) -> tuple[Array, bool, Any] | PluginFailure:
        """Return the (4,) action, the done flag and the next memory for a (17,) `observation`."""

    def start(self, features: Features) -> Array:
        memory = np.empty(1, object)
        memory[0] = self.start_trial(features)
        return memory

    def act(self, memory: Array, observation: Array) -> tuple[Array, Array, Array]:
        actions = np.full((len(memory), ACTION_SIZE), np.nan)
        done = np.zeros(len(memory), bool)
        for row, state in enumerate(observation):
            if isinstance(memory[row, 0], PluginFailure):
                continue
            result = self.step_trial(memory[row, 0], state)
            if isinstance(result, PluginFailure):
                memory[row, 0] = result
            else:
                actions[row], done[row], memory[row, 0] = result
        return actions, done, memory


class UnbatchedPolicyAdapter(PerTrialAdapter):
    """A `TrialPolicy` as a batched `Policy`."""

    def __init__(self, policy: TrialPolicy) -> None:
        self._policy = policy

    def start_trial(self, features: Features) -> Any:
        try:
            return self._policy.start(features)
        except Exception as error:
            return PluginFailure.from_exception(error)

    def step_trial(self, memory: Any, observation: Array) -> tuple[Array, bool, Any] | PluginFailure:
        try:
            action, done, memory = self._policy.act(memory, observation)
            if np.shape(action) != (ACTION_SIZE,):
                raise ValueError(f"act() must return {ACTION_SIZE} numbers, not shape {np.shape(action)}")
            return np.asarray(action, float), bool(done), memory
        except Exception as error:
            return PluginFailure.from_exception(error)


def load_plugin(path: str) -> Policy:
    """Instantiate the plug-in `module:Class`. Raise InvalidInputError if that fails or it lacks a method."""
    try:
        policy = pkgutil.resolve_name(path)()
    except Exception as error:
        raise InvalidInputError(
            "bad_policy",
            f"The policy {path!r} could not be instantiated ({type(error).__name__}: {error}). Name it as "
            "module:Class, with the module on PYTHONPATH and a class that takes no arguments.",
        ) from error
    for method in ("start", "act"):
        if not callable(getattr(policy, method, None)):
            raise InvalidInputError(
                "bad_policy",
                f"The policy {path!r} has no {method}(). It needs start(features) -> memory and "
                "act(memory, observation) -> (action, done, memory).",
            )
    return UnbatchedPolicyAdapter(policy)
