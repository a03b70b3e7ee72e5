"""A network as a policy, and the inputs of the paper's networks. Training and serving share the builders."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, override

import numpy as np

from upend.common.arrays import Array
from upend.skills.features import Features
from upend.task.compliance import ACTION_SIZE
from upend.task.goal import MAX_UPRIGHT_TILT_RAD, X_AXIS, compute_tilt
from upend.task.reward import compute_rotation_reward
from upend.task.state import OBJECT_QUATERNION, STATE_SIZE


class ObservationBuilder(Protocol):
    """Turns states into a network's inputs. Both batch methods update `memory` in place."""

    def create_memory(self, features: Features) -> Array:
        """Return the memory row of a new trial."""

    def build_inputs(self, memory: Array, observation: Array) -> Array:
        """Return the network's inputs for (n, 17) states."""

    def process_output(self, memory: Array, output: Array) -> Array:
        """Record the network's output, whose first four columns are the action, and return the done flags."""


@dataclass(frozen=True)
class NetworkPolicy:
    builder: ObservationBuilder
    network: Callable[[Array], Array]

    def start(self, features: Features) -> Array:
        return self.builder.create_memory(features)

    def act(self, memory: Array, observation: Array) -> tuple[Array, Array, Array]:
        output = self.network(self.builder.build_inputs(memory, observation))
        return output[:, :ACTION_SIZE], self.builder.process_output(memory, output), memory


# The columns of a memory row. Subclasses append their own from _EXTRA on.
_IS_DISC = 0
_IS_ROD = 1
_LOOKS_UPRIGHT = 2
_EXTRA = 3


class StateObservationBuilder:
    """The paper's state alone. Its policies have no done output, and stop when the object looks upright."""

    def create_memory(self, features: Features) -> Array:
        return np.array([features.shape == "circle", features.shape == "cylinder", 0], np.float32)

    def build_inputs(self, memory: Array, observation: Array) -> Array:
        tilt_rad = compute_tilt(observation[:, OBJECT_QUATERNION], X_AXIS[None], memory[:, _IS_DISC] > 0)
        memory[:, _LOOKS_UPRIGHT] = tilt_rad < MAX_UPRIGHT_TILT_RAD
        return observation.copy()

    def process_output(self, memory: Array, output: Array) -> Array:
        return memory[:, _LOOKS_UPRIGHT] > 0


class FeatureObservationBuilder(StateObservationBuilder):
    """The state, then the encoder's feature."""

    @override
    def create_memory(self, features: Features) -> Array:
        return np.concatenate([super().create_memory(features), features.feature], dtype=np.float32)

    @override
    def build_inputs(self, memory: Array, observation: Array) -> Array:
        return np.concatenate([super().build_inputs(memory, observation), memory[:, _EXTRA:]], axis=1)


class RecentStepsObservationBuilder(StateObservationBuilder):
    """The latest steps, newest first, from which a meta-learner infers its task.

    Each step is a state, the action that led to it, the observed reward, and 1. Before the start it is 0.
    """

    WINDOW_LENGTH = 17
    STEP_SIZE = STATE_SIZE + ACTION_SIZE + 2

    @override
    def create_memory(self, features: Features) -> Array:
        return np.pad(super().create_memory(features), (0, ACTION_SIZE + self.WINDOW_LENGTH * self.STEP_SIZE))

    @override
    def build_inputs(self, memory: Array, observation: Array) -> Array:
        state = super().build_inputs(memory, observation)
        last_action, window = np.split(memory[:, _EXTRA:], [ACTION_SIZE], axis=1)
        is_disc, is_rod = memory[:, _IS_DISC] > 0, memory[:, _IS_ROD] > 0
        reward = compute_rotation_reward(state[:, OBJECT_QUATERNION], is_disc, is_rod)
        older_steps = window[:, : -self.STEP_SIZE]
        window[:] = np.column_stack([state, last_action, reward, np.ones(len(state)), older_steps])
        return window.copy()

    @override
    def process_output(self, memory: Array, output: Array) -> Array:
        memory[:, _EXTRA : _EXTRA + ACTION_SIZE] = output[:, :ACTION_SIZE]
        return super().process_output(memory, output)
