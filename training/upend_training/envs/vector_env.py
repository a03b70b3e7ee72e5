"""A batch of simulated training episodes, each of which restarts as soon as it ends."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from upend.common.arrays import Array
from upend.sim.cell import SimCell, seeded_start
from upend.sim.trials import TrialSpec, run_trials
from upend.skills.features import TrialFeatures
from upend.skills.policies.network import ObservationBuilder
from upend.skills.policy import Policy
from upend.task.compliance import ACTION_SIZE
from upend.task.pivot import Phase, PivotEpisodeBatch


class TrainingTask(Protocol):
    """The trials to train on, and their reward. It may read true state, which never reaches the policy."""

    def sample_trial(self, env_index: int) -> TrialSpec: ...

    def on_reset(self, cell: SimCell, env_indices: Array) -> None:
        """Called after `env_indices` have been set to their initial states."""

    def compute_rewards(self, cell: SimCell, episodes: PivotEpisodeBatch) -> tuple[dict[str, Array], Array]:
        """Return the last step's weighted (n,) reward terms by name, and the (n,) mask of lasting success."""

    def get_privileged_observation(self, cell: SimCell) -> Array:
        """Return the critic's input."""


@dataclass(frozen=True)
class Step:
    """One row for each environment. Observations are where the action led, before any restart."""

    action: Array
    """The action that was executed."""
    reward: Array
    is_terminal: Array
    has_ended: Array
    """Terminal, or out of steps."""
    inputs: Array
    privileged_observation: Array
    reward_terms: dict[str, float] = field(default_factory=dict)
    """The mean of each term over the environments."""


class VectorEnv(Protocol):
    inputs: Array
    """The actor's next input."""
    privileged_observation: Array

    def step(self, output: Array) -> Step: ...


class TrainingVectorEnv:
    def __init__(
        self, env_count: int, task: TrainingTask, builder: ObservationBuilder, thread_count: int = 1
    ) -> None:
        # Whole time steps make a stiff arm hit harder, which is useful in training and a fifth less physics.
        self.cell = SimCell(env_count, thread_count, halves_stiff_steps=False)
        self.episodes = PivotEpisodeBatch(self.cell)
        self.features: dict[int, TrialFeatures] = {}
        self._task = task
        self._builder = builder
        self._memory, self.inputs = self._start_episodes(np.arange(env_count))
        self.privileged_observation = task.get_privileged_observation(self.cell)

    def step(self, output: Array, resets_ended: bool = True) -> Step:
        """Act on the network's `output`. Episodes end before the withdrawal, which only validation runs."""
        episodes = self.episodes
        self._builder.process_output(self._memory, output)
        action, acting_indices = output[:, :ACTION_SIZE], episodes.acting_indices
        episodes.step(action[acting_indices], np.zeros(len(acting_indices), bool))
        rewards, is_success = self._task.compute_rewards(self.cell, episodes)
        is_terminal = is_success | (episodes.failure_reasons != "")
        has_ended = is_terminal | (episodes.phases != Phase.PIVOT)
        episodes.phases[has_ended] = Phase.ENDED
        self.inputs = self._builder.build_inputs(self._memory, self.cell.observation)
        self.privileged_observation = self._task.get_privileged_observation(self.cell)
        reward, means = (
            np.sum(list(rewards.values()), axis=0),
            {name: term.mean() for name, term in rewards.items()},
        )
        step = Step(action, reward, is_terminal, has_ended, self.inputs, self.privileged_observation, means)
        if resets_ended and has_ended.any():
            self.reset_envs(np.flatnonzero(has_ended))
        return step

    def reset_envs(self, env_indices: Array) -> None:
        self.inputs = self.inputs.copy()
        self._memory[env_indices], self.inputs[env_indices] = self._start_episodes(env_indices)
        self.privileged_observation = self._task.get_privileged_observation(self.cell)

    def _start_episodes(self, env_indices: Array) -> tuple[Array, Array]:
        specs = [self._task.sample_trial(env_index) for env_index in env_indices.tolist()]
        self.cell.place(env_indices, [seeded_start(spec.solid, spec.conditions, spec.seed) for spec in specs])
        self._task.on_reset(self.cell, env_indices)
        for env_index, spec in zip(env_indices.tolist(), specs, strict=True):
            self.episodes.start_episode(env_index, spec.solid, spec.conditions.limits)
            self.features[env_index] = TrialFeatures.from_features(spec.features, spec.conditions)
        memory = np.stack(
            [self._builder.create_memory(self.features[index]) for index in env_indices.tolist()]
        )
        return memory, self._builder.build_inputs(memory, self.cell.observation[env_indices])


class Demonstrator:
    """Another policy's actions in the same episodes, with noise. Call it once a step, from the first."""

    def __init__(
        self, env: TrainingVectorEnv, policy: Policy, noise_std: float, rng: np.random.Generator
    ) -> None:
        self._env = env
        self._policy = policy
        self._noise_std = noise_std
        self._rng = rng
        self._memory = np.stack([policy.start(features) for features in env.features.values()])

    def sample_actions(self) -> Array:
        for env_index in np.flatnonzero(self._env.episodes.step_counts == 0).tolist():
            self._memory[env_index] = self._policy.start(self._env.features[env_index])
        action, _, self._memory = self._policy.act(self._memory, self._env.cell.observation)
        return np.clip(action + self._noise_std * self._rng.standard_normal(action.shape), -1, 1)


class PaperTrainingTask:
    """The paper's training: eq. 3 as the only reward, and a critic that sees no more than the policy does."""

    def __init__(self, sample_trial: Callable[[int], TrialSpec]) -> None:
        self._sample_trial = sample_trial

    def sample_trial(self, env_index: int) -> TrialSpec:
        return self._sample_trial(env_index)

    def on_reset(self, cell: SimCell, env_indices: Array) -> None:
        pass

    def compute_rewards(self, cell: SimCell, episodes: PivotEpisodeBatch) -> tuple[dict[str, Array], Array]:
        return {"rotation": cell.compute_rotation_rewards()}, np.zeros(episodes.env_count, bool)

    def get_privileged_observation(self, cell: SimCell) -> Array:
        return cell.observation.copy()


def measure_success_rate(policy: Policy, specs: Sequence[TrialSpec]) -> float:
    """Score by the task's own rule, with the withdrawal and the scored second."""
    return float(np.mean([result.success for result in run_trials(policy, specs)]))
