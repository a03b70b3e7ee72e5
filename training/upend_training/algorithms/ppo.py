"""The paper's PPO (eq. 2 and 4-7, Algorithm 1), for any policy made of Gaussian heads around frozen parts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from upend.sim.trials import TrialSpec
from upend.skills.policies.network import FeatureObservationBuilder
from upend_training.envs.vector_env import PaperTrainingTask, TrainingVectorEnv
from upend_training.run import Run, StageConfig

_MAX_GRADIENT_NORM = 1.0
_LEARNING_RATE_DECAY = 0.9
"""The fraction of the learning rate that is removed, linearly, over a run."""


@dataclass(frozen=True, kw_only=True)
class PpoUpdateConfig(StageConfig):
    epochs: int = 8
    """Passes over each iteration's experience: M in the pivoting paper's Algorithm 1."""
    minibatches: int = 4
    """Gradient updates in each pass."""
    clip: float = 0.2
    """How far from 1 PPO lets the probability ratio move."""
    discount: float = 0.99
    """The discount factor for each step."""
    learning_rate: float = 1e-3
    """Adam's rate at the start. It decays linearly."""


@dataclass(frozen=True, kw_only=True)
class PpoConfig(PpoUpdateConfig):
    starts: int = 40
    """Initial states in each iteration."""
    repeats: int = 4
    """Trajectories from each initial state. Algorithm 1's K is starts x repeats."""


class GaussianHead(nn.Module):
    """A Gaussian about a network's output. An episodic head is sampled once, as an episode starts."""

    def __init__(self, network: nn.Module, size: int, std: float, is_episodic: bool = False) -> None:
        super().__init__()
        self.network = network
        self.is_episodic = is_episodic
        self.log_std = nn.Parameter(torch.full((size,), std).log())

    def sample_around(self, mean: Tensor) -> Tensor:
        return mean + self.log_std.exp() * torch.randn_like(mean)

    def compute_log_prob(self, inputs: Tensor, samples: Tensor) -> Tensor:
        """Return the (n,) log-probabilities of `samples`, up to a constant."""
        return self._compute_log_density(samples - self.network(inputs))

    def _compute_log_density(self, deviation: Tensor) -> Tensor:
        return -(0.5 * (deviation / self.log_std.exp()).square() + self.log_std).sum(-1)


type HeadSampler = Callable[[GaussianHead, Tensor], Tensor]
"""Chooses a head's output for the given inputs."""


def compute_head_mean(head: GaussianHead, inputs: Tensor) -> Tensor:
    return head.network(inputs)


class _RecordingSampler:
    """A `HeadSampler` that explores, and records each head's inputs and samples at every step."""

    def __init__(self) -> None:
        self.records: dict[GaussianHead, list[tuple[Tensor, Tensor]]] = {}

    def __call__(self, head: GaussianHead, inputs: Tensor) -> Tensor:
        records = self.records.setdefault(head, [])
        if not (head.is_episodic and records):
            records.append((inputs, head.sample_around(head.network(inputs))))
        _, samples = records[-1]
        return samples


def compute_advantages(rewards: Tensor, discount: float, repeat_count: int) -> Tensor:
    """Return eq. 2 for (steps, trajectories) rewards: the discounted reward to go, T times A_s at step 0.

    The baseline is the mean over the `repeat_count` trajectories that share an initial state. It leaves the
    expected gradient's direction unchanged, and removes the variance due to the object and the initial state.
    """
    discounted = rewards * discount ** torch.arange(len(rewards))[:, None]
    returns = discounted.flip(0).cumsum(0).flip(0).unflatten(1, (-1, repeat_count))
    return (returns - returns.mean(2, keepdim=True)).flatten(1)


def update_policy(
    head: GaussianHead,
    optimiser: torch.optim.Optimizer,
    config: PpoUpdateConfig,
    inputs: Tensor,
    samples: Tensor,
    advantages: Tensor,
    old_log_prob: Tensor | None = None,
) -> None:
    """Apply eq. 4-7 with PPO's usual clipping. Pass `old_log_prob` if `head` has changed since it sampled."""
    advantages = advantages / (advantages.std() + 1e-8)
    if old_log_prob is None:
        old_log_prob = head.compute_log_prob(inputs, samples).detach()
    for _ in range(config.epochs):
        for indices in torch.randperm(len(advantages)).chunk(1 if head.is_episodic else config.minibatches):
            ratio = (head.compute_log_prob(inputs[indices], samples[indices]) - old_log_prob[indices]).exp()
            clipped_ratio = ratio.clamp(1 - config.clip, 1 + config.clip)
            loss = -torch.minimum(ratio * advantages[indices], clipped_ratio * advantages[indices]).mean()
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(head.parameters(), _MAX_GRADIENT_NORM)
            optimiser.step()


def _collect_episodes(
    env: TrainingVectorEnv, policy: nn.Module, sampler: HeadSampler
) -> tuple[Tensor, Tensor]:
    """Run every episode to its end. Return the (steps, envs) rewards, and the mask of steps that ran."""
    rewards, running_masks = [], []
    is_running = torch.ones(len(env.inputs), dtype=torch.bool)
    while is_running.any():
        with torch.no_grad():
            action = policy(torch.from_numpy(env.inputs), sampler)
        step = env.step(action.numpy(), resets_ended=False)
        rewards.append(torch.from_numpy(step.reward).float() * is_running)
        running_masks.append(is_running)
        is_running = torch.from_numpy(~step.has_ended)
    return torch.stack(rewards), torch.stack(running_masks)


def train_ppo(
    run: Run,
    config: PpoConfig,
    policy: nn.Module,
    sample_specs: Callable[[], Sequence[TrialSpec]],
    validate: Callable[[], Mapping[str, float]],
    thread_count: int,
) -> TrainingVectorEnv:
    """Train the heads of `policy`, and leave it at its best checkpoint.

    Its `forward` takes inputs and a `HeadSampler`. `sample_specs` returns `config.starts` trials.
    """
    heads = [module for module in policy.modules() if isinstance(module, GaussianHead)]
    optimiser = torch.optim.Adam([weight for head in heads for weight in head.parameters()], fused=True)
    env_count = config.starts * config.repeats
    specs = sample_specs()
    task = PaperTrainingTask(lambda env_index: specs[env_index // config.repeats])
    env = TrainingVectorEnv(env_count, task, FeatureObservationBuilder(), thread_count)
    for checkpoint_step in run.iterate_checkpoints({"policy": policy, "optimiser": optimiser}):
        while run.step < checkpoint_step:
            sampler = _RecordingSampler()
            rewards, is_running = _collect_episodes(env, policy, sampler)
            advantages = compute_advantages(rewards, config.discount, config.repeats)
            decay = _LEARNING_RATE_DECAY * run.step / config.steps
            optimiser.param_groups[0]["lr"] = config.learning_rate * (1 - decay)
            for head, records in sampler.records.items():
                inputs, samples = (torch.stack(column) for column in zip(*records, strict=True))
                mask = is_running[: len(records)]
                head_advantages = advantages[: len(records)][mask]
                update_policy(head, optimiser, config, inputs[mask], samples[mask], head_advantages)
            run.advance_steps(int(is_running.sum()))
            run.log_metrics({"ppo/return": rewards.sum(0).mean()})
            specs = sample_specs()
            env.reset_envs(np.arange(env_count))
        run.save_checkpoint(policy, validate())
    run.load_best(policy)
    return env
