"""Train proximity predictors and transition policies together, independently of what the skills do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from scipy.signal import lfilter
from torch import Tensor, nn

from upend.common.arrays import Array
from upend.errors import InvalidInputError
from upend_training.algorithms.ppo import PpoUpdateConfig, update_policy
from upend_training.chain.networks import INITIAL_ACTION_STD, TransitionModel
from upend_training.chain.proximity import ProximityLearner
from upend_training.chain.rollouts import TransitionCollector, TransitionRollout
from upend_training.chain.skills import Skill
from upend_training.envs.object_examples import Example
from upend_training.run import Run

RewardKind = Literal["task", "sparse", "dense", "timed"]

_FINAL_MAX_ACTION_STD = 0.12
_VALUE_LEARNING_RATE = 2e-3
_LEARNING_RATE_DECAY = 0.95
"""The fraction of the policy's learning rate that is removed, linearly, over a run."""


@dataclass(frozen=True, kw_only=True)
class TransitionConfig(PpoUpdateConfig):
    steps: int = 800_000
    checkpoints: int = 4
    reward: RewardKind = "timed"
    """The paper's `task`, `sparse` or `dense`, or `timed`, which also counts the next skill's steps."""
    trials: int = 256
    """The number of environments that are simulated at once."""
    horizon: int = 32
    """Steps of every environment between updates."""
    delta: float = 0.97
    """The factor by which a proximity label decays for each step before the hand-over."""
    discount: float = 0.97
    trace: float = 0.9
    """The lambda of generalised advantage estimation."""
    learning_rate: float = 2e-3


def compute_transition_rewards(
    rollout: TransitionRollout, proximity: Tensor, final_label: float, config: TransitionConfig
) -> Tensor:
    """Return each step's reward. The last step is the stop, or the one at which the transition was aborted.

    `timed` is the dense reward as exact potential shaping: the stop earns `final_label` minus the predicted
    proximity. So the predictor guides the search, but its errors do not move the optimum.
    """
    final_proximity = float(proximity[-1])
    handover_proximity = final_proximity * (rollout.skill_step_count > 0)
    step_rewards, final_reward = {
        "task": (torch.zeros(len(proximity) - 1), rollout.succeeded),
        "sparse": (torch.zeros(len(proximity) - 1), handover_proximity),
        "dense": (proximity.diff(), handover_proximity),
        "timed": (config.discount * proximity[1:] - proximity[:-1], final_label - final_proximity),
    }[config.reward]
    return nn.functional.pad(step_rewards, (0, 1), value=float(final_reward))


class _TransitionLearner:
    """Updates the predictor, the policy and the value function of the transition into one primitive."""

    def __init__(self, model: TransitionModel, proximity: ProximityLearner, config: TransitionConfig) -> None:
        self._model = model
        self._proximity = proximity
        self._config = config
        self._policy_optimiser = torch.optim.Adam(model.policy.parameters(), fused=True)
        self._value_optimiser = torch.optim.Adam(model.value.parameters(), _VALUE_LEARNING_RATE, fused=True)

    @property
    def optimisers(self) -> tuple[torch.optim.Optimizer, ...]:
        return self._policy_optimiser, self._value_optimiser, self._proximity.optimiser

    def update_networks(self, rollouts: Sequence[TransitionRollout], progress: float) -> dict[str, float]:
        """Learn from `rollouts`, and return metrics to log. `progress` runs from 0 to 1."""
        self._proximity.add_rollouts(rollouts)
        predictor_loss = self._proximity.update_predictor()
        inputs = torch.cat([rollout.inputs for rollout in rollouts])
        lengths = [len(rollout.inputs) for rollout in rollouts]
        with torch.no_grad():
            proximity = self._model.predict_proximity(inputs)
            values = self._model.value(inputs)[:, 0]
        estimates = [
            self._estimate_advantages(*arguments)
            for arguments in zip(rollouts, proximity.split(lengths), values.split(lengths), strict=True)
        ]
        advantages = torch.from_numpy(np.concatenate(estimates)).float()
        self._update_policy(rollouts, inputs, advantages - advantages.mean(), progress)
        self._update_value(inputs, values + advantages)
        return {
            "success": float(np.mean([rollout.succeeded for rollout in rollouts])),
            "steps": float(np.mean(lengths)) - 1,
            "skill_steps": float(np.mean([rollout.skill_step_count for rollout in rollouts])),
            "predictor_loss": predictor_loss,
        }

    def _estimate_advantages(self, rollout: TransitionRollout, proximity: Tensor, values: Tensor) -> Array:
        """Return the generalised advantage estimate for each step of `rollout`."""
        config = self._config
        final_label = self._proximity.compute_final_label(rollout)
        td_errors = compute_transition_rewards(rollout, proximity, final_label, config) - values
        td_errors[:-1] += config.discount * values[1:]
        return lfilter([1], [1, -config.discount * config.trace], td_errors.numpy()[::-1])[::-1]

    def _update_policy(
        self, rollouts: Sequence[TransitionRollout], inputs: Tensor, advantages: Tensor, progress: float
    ) -> None:
        policy, optimiser = self._model.policy, self._policy_optimiser
        optimiser.param_groups[0]["lr"] = self._config.learning_rate * (1 - _LEARNING_RATE_DECAY * progress)
        samples = torch.cat([rollout.samples for rollout in rollouts])
        old_log_prob = torch.cat([rollout.log_prob for rollout in rollouts])
        update_policy(policy, optimiser, self._config, inputs, samples, advantages, old_log_prob)
        # PPO hardly lowers the noise, and a noisy transition learns to leave the work to the primitive.
        max_std = np.interp(progress, (0, 1), (INITIAL_ACTION_STD, _FINAL_MAX_ACTION_STD))
        policy.log_std.data.clamp_(max=np.log(max_std))

    def _update_value(self, inputs: Tensor, returns: Tensor) -> None:
        for _ in range(self._config.epochs):
            for indices in torch.randperm(len(returns)).chunk(self._config.minibatches):
                loss = (self._model.value(inputs[indices])[:, 0] - returns[indices]).square().mean()
                self._value_optimiser.zero_grad()
                loss.backward()
                self._value_optimiser.step()


def train_transitions(
    run: Run,
    config: TransitionConfig,
    skills: Sequence[Skill],
    models: Sequence[TransitionModel],
    examples: Sequence[Example],
    validate: Callable[[], Mapping[str, float]],
) -> None:
    """Train `models`, one for each skill, and leave them at their best checkpoint.

    Raises:
        InvalidInputError: A skill never succeeds from its natural starts.
    """
    collector = TransitionCollector(skills, models, examples, config.trials, run.rng)
    duration_discount = config.delta if config.reward == "timed" else 1
    all_models = nn.ModuleList(models)
    parts: dict[str, nn.Module | torch.optim.Optimizer] = {"bridges": all_models}
    learners = []
    for skill_index, (skill, model) in enumerate(zip(skills, models, strict=True)):
        trajectories = collector.collect_successful_trajectories(skill_index)
        if not trajectories:
            raise InvalidInputError(
                "skill_fails",
                f"{skill.primitive.name} never succeeded in {config.trials} attempts from its natural "
                "starts. Check the primitive's `entry` and `succeeded`, and the skill's `place`.",
            )
        proximity = ProximityLearner(model.predictor, trajectories, config.delta, duration_discount, run.rng)
        learner = _TransitionLearner(model, proximity, config)
        learners.append(learner)
        parts |= {f"optimiser{skill_index}{index}": part for index, part in enumerate(learner.optimisers)}

    min_rollout_count = config.trials // 8 + 2
    collector.reset_envs(np.arange(config.trials))
    for checkpoint_step in run.iterate_checkpoints(parts):
        while run.step < checkpoint_step:
            for _ in range(config.horizon):
                collector.step_envs()
            run.advance_steps(config.trials * config.horizon)
            for skill, learner, rollouts in zip(skills, learners, collector.rollouts, strict=True):
                if len(rollouts) >= min_rollout_count:
                    metrics = learner.update_networks(rollouts, min(run.step / config.steps, 1))
                    run.log_metrics(
                        {f"{skill.primitive.name}/{key}": value for key, value in metrics.items()}
                    )
                    rollouts.clear()
        run.save_checkpoint(all_models, validate())
    run.load_best(all_models)
