"""Stage 1 of the paper: SAC on one 9 x 9 x 3 cm box (section IV-A, Appendix I)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import override

import numpy as np
from torch import Tensor

from upend.sim.trials import TrialSpec
from upend.skills.policies.network import NetworkPolicy, StateObservationBuilder
from upend.skills.policy import Policy
from upend.task.conditions import NOMINAL
from upend.task.suites import UNITARY_BOX
from upend_training.algorithms.networks import StateTerms, build_unitary_actor, wrap_for_numpy
from upend_training.algorithms.replay import Batch
from upend_training.algorithms.sac import Sac, SacConfig, train_sac
from upend_training.envs.objects import (
    PAPER_TRAINING_CONDITIONS,
    compute_rendered_features,
    sample_trial_spec,
)
from upend_training.envs.vector_env import PaperTrainingTask, TrainingVectorEnv, measure_success_rate
from upend_training.export import export_policy
from upend_training.run import Run


@dataclass(frozen=True, kw_only=True)
class UnitaryConfig(SacConfig):
    """The pivoting policy for the one unitary box."""

    steps: int = 100_000
    checkpoints: int = 5
    updates: int = 2
    discount: float = 0.9
    learning_rate: float = 3e-3
    target_rate: float = 0.05
    temperature: float = 0.03
    warm_up: int = 1_000
    final_entropy: float = 1.0
    """The target entropy at the end. Low noise learns the box soonest, and high noise generalises best."""
    validation_trials: int = 200
    """Trials that score each checkpoint."""


class _UnitarySac(Sac):
    _terms = StateTerms()

    @override
    def prepare_batch(self, batch: Batch) -> tuple[Batch, Tensor | float]:
        """Give the critics the same scaled terms that the actor's first layer computes."""
        batch = batch._replace(
            privileged_observation=self._terms(batch.privileged_observation),
            next_privileged_observation=self._terms(batch.next_privileged_observation),
        )
        return batch, 0.0


def train_unitary(
    output_directory: Path,
    config: UnitaryConfig,
    score_policy: Callable[[Policy, Sequence[TrialSpec]], float] = measure_success_rate,
) -> None:
    """Train `unitary` into a bundle. `score_policy` scores each checkpoint on the validation trials."""
    run = Run(output_directory, "unitary", config)
    object_rng = np.random.default_rng(config.seed)
    features = compute_rendered_features(UNITARY_BOX, object_rng)
    validation_specs = [
        sample_trial_spec(UNITARY_BOX, features, NOMINAL, object_rng) for _ in range(config.validation_trials)
    ]
    task = PaperTrainingTask(
        lambda _: sample_trial_spec(UNITARY_BOX, features, PAPER_TRAINING_CONDITIONS, run.rng)
    )
    env = TrainingVectorEnv(config.trials, task, StateObservationBuilder())
    actor = build_unitary_actor()
    policy = NetworkPolicy(StateObservationBuilder(), wrap_for_numpy(actor))
    sac = _UnitarySac(actor, StateTerms.SIZE, config)
    train_sac(run, sac, env, actor, lambda: {"score": score_policy(policy, validation_specs)})
    export_policy(output_directory, "unitary", actor, "state", env.inputs[:4], run.recipe)
