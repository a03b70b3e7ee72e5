"""One worker's share of the `adaptive` policy's training environments and validation trials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import override

import numpy as np

from upend.common.arrays import Array
from upend.sim.trials import TrialSpec, run_trials
from upend.skills.policies.scripted import ScriptedPolicy
from upend.skills.policies.surface import SurfaceObservationBuilder
from upend.skills.policy import Policy
from upend.task.compliance import ACTION_SIZE
from upend_training.envs.curriculum import AdaptiveTrainingTask
from upend_training.envs.object_examples import Example
from upend_training.envs.vector_env import Demonstrator, Step, TrainingVectorEnv

_DEMONSTRATION_NOISE_STD = 0.1


@dataclass(frozen=True)
class AdaptiveEnvConfig:
    env_count: int
    thread_count: int
    examples: Sequence[Example]
    user_examples: Sequence[Example]
    validation_specs: Mapping[str, Sequence[TrialSpec]]
    rng: np.random.Generator
    initial_progress: float
    progress_per_step: float
    demonstration_progress: float
    """The progress up to which `scripted` acts in the actor's place."""


class AdaptiveVectorEnv(TrainingVectorEnv):
    def __init__(self, config: AdaptiveEnvConfig) -> None:
        self._config = config
        self._progress = config.initial_progress
        task = AdaptiveTrainingTask(
            config.env_count, config.examples, config.user_examples, config.rng, lambda: self._progress
        )
        super().__init__(config.env_count, task, SurfaceObservationBuilder(), config.thread_count)
        self._demonstrator = Demonstrator(self, ScriptedPolicy(), _DEMONSTRATION_NOISE_STD, config.rng)

    @override
    def step(self, output: Array, resets_ended: bool = True) -> Step:
        if self._progress < self._config.demonstration_progress:
            output[:, :ACTION_SIZE] = self._demonstrator.sample_actions()
        self._progress += self._config.progress_per_step
        return super().step(output, resets_ended)

    def validate_policy(self, policy: Policy) -> dict[str, list[tuple[bool, bool]]]:
        """Return whether each validation trial succeeded, and stayed under twice its force limit."""
        return {
            name: [
                (result.success, result.peak_force_n < 2 * spec.conditions.limits.force_n)
                for spec, result in zip(
                    specs, run_trials(policy, specs, thread_count=self._config.thread_count), strict=True
                )
            ]
            for name, specs in self._config.validation_specs.items()
            if specs
        }
