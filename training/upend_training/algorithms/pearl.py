"""PEARL (Rakelly et al., 2019), the paper's meta-learning baseline: SAC on a latent task variable.

Each object is a task. A context encoder maps transitions to a Gaussian over the latent, and learns through
the critics' loss and a KL bottleneck. It never sees the depth image. A trial is one attempt, so the context
at run time is that trial's latest transitions, and the policy starts from the prior.
"""

from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import override

import numpy as np
import torch
from torch import Tensor, nn

from upend.common.arrays import Array
from upend.sim.cell import SimCell
from upend.skills.policies.network import NetworkPolicy, RecentStepsObservationBuilder
from upend.task.compliance import ACTION_SIZE
from upend.task.state import STATE_SIZE
from upend_training.algorithms.networks import Actor, StateTerms, build_mlp, wrap_for_numpy
from upend_training.algorithms.replay import Batch
from upend_training.algorithms.sac import Sac, SacConfig, train_sac
from upend_training.envs.objects import PAPER_TRAINING_CONDITIONS, sample_trial_spec
from upend_training.envs.vector_env import PaperTrainingTask, TrainingVectorEnv, measure_success_rate
from upend_training.export import export_policy
from upend_training.run import Run
from upend_training.stages.projection import render_paper_examples

LATENT_SIZE = 5
_CONTEXT_BUFFER_STEPS = 200
_MIN_FACTOR_VARIANCE = 1e-3


@dataclass(frozen=True, kw_only=True)
class PearlConfig(SacConfig):
    trials: int = 40
    """One environment for each object."""
    updates: int = 1
    replay: int = 300_000
    views: int = 5
    """Validation trials on each object."""
    kl_weight: float = 0.1
    """The weight of the latent's KL divergence from the prior."""


class Pearl(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.terms = StateTerms()
        self.context = build_mlp(2 * StateTerms.SIZE + ACTION_SIZE + 1, 64, 2 * LATENT_SIZE)
        self.actor = Actor(build_mlp(StateTerms.SIZE + LATENT_SIZE, 128, 2 * ACTION_SIZE))

    def compute_posterior(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latent's mean and variance: the unit prior times one Gaussian for each transition."""
        steps = inputs.unflatten(
            1, (RecentStepsObservationBuilder.WINDOW_LENGTH, RecentStepsObservationBuilder.STEP_SIZE)
        )
        states = self.terms(steps[..., :STATE_SIZE])
        transitions = torch.cat([states[:, 1:], steps[:, :-1, STATE_SIZE:-1], states[:, :-1]], 2)
        mean, raw_variance = self.context(transitions).float().chunk(2, 2)
        is_valid = steps[:, 1:, -1:]
        precision = is_valid / (nn.functional.softplus(raw_variance) + _MIN_FACTOR_VARIANCE)
        variance = 1 / (1 + precision.sum(1))
        return (precision * mean).sum(1) * variance, variance

    def build_actor_inputs(self, inputs: Tensor, latent: Tensor) -> Tensor:
        return torch.cat([self.terms(inputs[:, :STATE_SIZE]), latent], 1)

    def forward(self, inputs: Tensor) -> Tensor:
        mean, _ = self.compute_posterior(inputs)
        return self.actor(self.build_actor_inputs(inputs, mean))


def _sample_latent(mean: Tensor, variance: Tensor) -> Tensor:
    return mean + variance.sqrt() * torch.randn_like(mean)


class _PearlTrainingTask(PaperTrainingTask):
    @override
    def get_privileged_observation(self, cell: SimCell) -> Array:
        """Return each environment's task index, by which an update looks up that task's latent."""
        return np.arange(len(cell.observation), dtype=np.float32)[:, None]


class _PearlSac(Sac):
    def __init__(self, pearl: Pearl, config: PearlConfig) -> None:
        super().__init__(pearl.actor, StateTerms.SIZE + LATENT_SIZE, config, pearl.context.parameters())
        self._pearl = pearl
        self._kl_weight = config.kl_weight
        self._recent_inputs: deque[Tensor] = deque(maxlen=_CONTEXT_BUFFER_STEPS)

    @override
    def sample_output(self, inputs: Tensor) -> Tensor:
        self._recent_inputs.append(inputs)
        latent = _sample_latent(*self._pearl.compute_posterior(inputs))
        return super().sample_output(self._pearl.build_actor_inputs(inputs, latent))

    @override
    def prepare_batch(self, batch: Batch) -> tuple[Batch, Tensor | float]:
        """Condition the batch on each task's recent data, sampled independently of it, as PEARL does."""
        context = self._recent_inputs[int(torch.randint(len(self._recent_inputs), ()))]
        mean, variance = self._pearl.compute_posterior(context)
        latent = _sample_latent(mean, variance)[batch.privileged_observation[:, 0].long()]
        inputs = self._pearl.build_actor_inputs(batch.inputs, latent)
        next_inputs = self._pearl.build_actor_inputs(batch.next_inputs, latent)
        divergence = ((mean.square() + variance - 1 - variance.log()) / 2).sum(1).mean()
        batch = batch._replace(
            inputs=inputs,
            privileged_observation=inputs,
            next_inputs=next_inputs,
            next_privileged_observation=next_inputs,
        )
        return batch, self._kl_weight * divergence


def train_pearl(output_directory: Path, config: PearlConfig) -> None:
    run = Run(output_directory, "pearl", config)
    examples, validation_specs = render_paper_examples(output_directory, config.views, config.seed)
    task = _PearlTrainingTask(
        lambda env_index: sample_trial_spec(*examples[env_index][0], PAPER_TRAINING_CONDITIONS, run.rng)
    )
    env = TrainingVectorEnv(config.trials, task, RecentStepsObservationBuilder())
    pearl = Pearl()
    policy = NetworkPolicy(RecentStepsObservationBuilder(), wrap_for_numpy(pearl))
    sac = _PearlSac(pearl, config)
    train_sac(run, sac, env, pearl, lambda: {"score": measure_success_rate(policy, validation_specs)})
    export_policy(output_directory, "pearl", pearl, "recent_steps", env.inputs[:4], run.recipe)
