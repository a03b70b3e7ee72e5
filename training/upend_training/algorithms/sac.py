"""Soft actor-critic (Haarnoja et al., 2018), with n-step returns."""

import copy
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from upend.task.compliance import ACTION_SIZE
from upend_training.algorithms.networks import Actor, build_mlp
from upend_training.algorithms.replay import Batch, ReplayBuffer
from upend_training.envs.vector_env import VectorEnv
from upend_training.run import Run, StageConfig, use_mixed_precision

_LOG_INTERVAL_STEPS = 100


@dataclass(frozen=True, kw_only=True)
class SacConfig(StageConfig):
    trials: int = 32
    """The number of environments that are simulated at once."""
    updates: int = 4
    """Gradient updates for each step of all environments."""
    batch: int = 256
    """Transitions in each update."""
    discount: float = 0.95
    """The discount factor for each step."""
    return_steps: int = 3
    """The n of the n-step returns."""
    critic_width: int = 128
    """Units in each hidden layer of the critics."""
    pessimism: float = 1.0
    """1 takes the lower of the twin critics, as SAC does, and 0 their mean."""
    learning_rate: float = 1e-3
    """Adam's rate at the start. It changes linearly to `final_learning_rate`."""
    final_learning_rate: float = 1e-4
    """Adam's rate at the end."""
    target_rate: float = 0.02
    """The Polyak rate of the target critics."""
    entropy: float = -4.0
    """The target entropy at the start. It changes linearly to `final_entropy`."""
    final_entropy: float = -4.0
    """The target entropy at the end."""
    temperature: float = 0.1
    """The initial weight of the entropy."""
    replay: int = 500_000
    """The replay buffer's capacity, in transitions."""
    warm_up: int = 2_000
    """Steps collected before learning starts, or starts again after a resume."""
    critic_warm_up: int = 0
    """Steps in which only the critics learn, so that new critics cannot spoil a trained actor."""


class Critics(nn.Module):
    def __init__(self, input_size: int, width: int) -> None:
        super().__init__()
        self.twins = nn.ModuleList(build_mlp(input_size + ACTION_SIZE, width, 1, norm=True) for _ in range(2))

    def forward(self, privileged_observation: Tensor, action: Tensor) -> Tensor:
        """Return the (n, 2) values."""
        inputs = torch.cat([privileged_observation, 2 * action], 1)
        return torch.cat([twin(inputs) for twin in self.twins], 1).float()


class Sac:
    """The actor reads a batch's `inputs`, and the critics its `privileged_observation`.

    Variants override `sample_output`, `prepare_batch` and `compute_actor_penalty`.
    """

    def __init__(
        self,
        actor: Actor,
        critic_input_size: int,
        config: SacConfig,
        extra_critic_parameters: Iterable[nn.Parameter] = (),
        device: str = "cpu",
    ) -> None:
        self.config = config
        self.device = device
        self.actor = actor.to(device)
        self.critics = Critics(critic_input_size, config.critic_width).to(device)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        log_temperature = torch.tensor(config.temperature, device=device).log()
        self.temperature = nn.ParameterDict({"log": nn.Parameter(log_temperature)})
        self._critic_parameters = list(self.critics.parameters())
        self._target_parameters = list(self.targets.parameters())
        self.actor_optimiser = torch.optim.Adam(
            [*actor.parameters(), *self.temperature.parameters()], fused=True
        )
        self.critic_optimiser = torch.optim.Adam(
            [*self._critic_parameters, *extra_critic_parameters], fused=True
        )
        self._update_count = 0
        self._target_entropy = config.entropy
        self.metrics: dict[str, Tensor] = {}

    @property
    def checkpoint_parts(self) -> dict[str, nn.Module | torch.optim.Optimizer]:
        names = ("actor", "critics", "targets", "temperature", "actor_optimiser", "critic_optimiser")
        return {name: getattr(self, name) for name in names}

    def set_progress(self, progress: float) -> None:
        """Anneal the learning rate and the target entropy. `progress` runs from 0 to 1."""
        config = self.config
        self._target_entropy = float(np.interp(progress, (0, 1), (config.entropy, config.final_entropy)))
        learning_rate = float(np.interp(progress, (0, 1), (config.learning_rate, config.final_learning_rate)))
        for optimiser in (self.actor_optimiser, self.critic_optimiser):
            optimiser.param_groups[0]["lr"] = learning_rate

    def sample_output(self, inputs: Tensor) -> Tensor:
        """Return the actor's output with exploration noise on the action."""
        action, _, logits = self.actor.sample_action(inputs)
        return torch.cat([action, logits[:, ACTION_SIZE:]], 1)

    def prepare_batch(self, batch: Batch) -> tuple[Batch, Tensor | float]:
        """Return the batch as the networks take it, and a loss to minimise along with the critics'."""
        return batch, 0.0

    def compute_actor_penalty(self, batch: Batch, logits: Tensor) -> Tensor | float:
        return 0.0

    def update_networks(self, batch: Batch, trains_actor: bool = True) -> None:
        alpha = self.temperature["log"].detach().exp()
        batch, critic_loss = self._update_critics(batch, alpha)
        self._update_count += 1
        if self._update_count % 2:  # the actor and the targets need half the critics' updates
            return
        self.metrics = {"critic_loss": critic_loss, "temperature": alpha}
        if trains_actor:
            self.metrics["value"] = self._update_actor(batch, alpha)
        with torch.no_grad():
            for target, parameter in zip(self._target_parameters, self._critic_parameters, strict=True):
                target.lerp_(parameter, self.config.target_rate)

    def _update_critics(self, batch: Batch, alpha: Tensor) -> tuple[Batch, Tensor]:
        with use_mixed_precision(self.device):
            batch, extra_loss = self.prepare_batch(batch)
            with torch.no_grad():
                action, log_prob, _ = self.actor.sample_action(batch.next_inputs)
                values = self.targets(batch.next_privileged_observation, action)
                next_value = values.mean(1).lerp(values.amin(1), self.config.pessimism) - alpha * log_prob
                target = batch.reward + batch.discount * next_value
            loss = (
                (self.critics(batch.privileged_observation, batch.action) - target[:, None]).square().mean()
            )
        self.critic_optimiser.zero_grad()
        (loss + extra_loss).backward()
        self.critic_optimiser.step()
        return batch, loss.detach()

    def _update_actor(self, batch: Batch, alpha: Tensor) -> Tensor:
        self.critics.requires_grad_(False)
        with use_mixed_precision(self.device):
            action, log_prob, logits = self.actor.sample_action(batch.inputs.detach())
            value = self.critics(batch.privileged_observation.detach(), action).mean()
            entropy = -log_prob.mean()
            loss = -value - alpha * entropy + self.compute_actor_penalty(batch, logits)
        self.actor_optimiser.zero_grad()
        (loss + self.temperature["log"] * (entropy.detach() - self._target_entropy)).backward()
        self.actor_optimiser.step()
        self.critics.requires_grad_(True)
        return value.detach()


def train_sac(
    run: Run, sac: Sac, env: VectorEnv, policy: nn.Module, validate: Callable[[], Mapping[str, float]]
) -> None:
    """Train for the run's budget, and leave `policy`, the network to export, at its best checkpoint."""
    config = sac.config
    replay = ReplayBuffer(config.replay, config.return_steps, config.discount, sac.device)
    # The physics releases the GIL, so it runs beside the learner. Neither reads what the other writes until
    # both have finished, so a seed still fixes the run.
    with ThreadPoolExecutor(1) as physics:
        for checkpoint_step in run.iterate_checkpoints(sac.checkpoint_parts | {"policy": policy}):
            while run.step < checkpoint_step:
                inputs, privileged_observation = env.inputs, env.privileged_observation
                with torch.no_grad():
                    output = sac.sample_output(torch.from_numpy(inputs).to(sac.device)).cpu().numpy()
                pending_step = physics.submit(env.step, output)
                if replay.added_count >= config.warm_up:
                    sac.set_progress(run.step / config.steps)
                    for _ in range(config.updates):
                        sac.update_networks(
                            replay.sample_batch(config.batch), run.step >= config.critic_warm_up
                        )
                step = pending_step.result()
                replay.add_step(inputs, privileged_observation, step)
                run.advance_steps(len(inputs))
                if run.step // len(inputs) % _LOG_INTERVAL_STEPS == 0:
                    run.log_metrics({f"sac/{name}": value for name, value in sac.metrics.items()})
                    run.log_metrics({f"reward/{name}": value for name, value in step.reward_terms.items()})
            run.save_checkpoint(policy, validate())
    run.load_best(policy)
