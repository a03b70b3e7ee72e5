"""The networks of the transition into one primitive."""

from typing import override

import torch
from torch import Tensor, nn

from upend.skills.chain.transitions import TRANSITION_INPUT_SIZE
from upend.task.retrieval import CHAIN_ACTION_SIZE
from upend_training.algorithms.networks import build_mlp
from upend_training.algorithms.ppo import GaussianHead

INITIAL_ACTION_STD = 0.6
_HIDDEN_SIZE = 64
_INITIAL_STOP_LOGIT = -2.5
"""An untrained transition then lasts a dozen steps. At even odds it would stop too early to explore."""


class TransitionPolicy(GaussianHead):
    """A Gaussian action and a Bernoulli stop at each step. A sample is the action, then 1 for a stop."""

    def __init__(self) -> None:
        output_layer = nn.Linear(_HIDDEN_SIZE, CHAIN_ACTION_SIZE + 1)
        network = nn.Sequential(
            nn.Linear(TRANSITION_INPUT_SIZE, _HIDDEN_SIZE),
            nn.Tanh(),
            nn.Linear(_HIDDEN_SIZE, _HIDDEN_SIZE),
            nn.Tanh(),
            output_layer,
        )
        super().__init__(network, CHAIN_ACTION_SIZE, std=INITIAL_ACTION_STD)
        with torch.no_grad():
            output_layer.weight.mul_(0.1)
            output_layer.bias.zero_()[-1] = _INITIAL_STOP_LOGIT

    def sample_output(self, inputs: Tensor) -> Tensor:
        output = self.network(inputs)
        return torch.cat([self.sample_around(output[:, :-1]), output[:, -1:].sigmoid().bernoulli()], 1)

    @override
    def compute_log_prob(self, inputs: Tensor, samples: Tensor) -> Tensor:
        output = self.network(inputs)
        stops = samples[:, -1]
        action_log_prob = self._compute_log_density((samples - output)[:, :-1])
        stop_loss = nn.functional.binary_cross_entropy_with_logits(output[:, -1], stops, reduction="none")
        return (1 - stops) * action_log_prob - stop_loss  # a stop executes no action


class TransitionModel(nn.Module):
    """A policy, its value function and a proximity predictor.

    It exports as the mean action, the stop probability and the proximity.
    """

    def __init__(self) -> None:
        super().__init__()
        self.policy = TransitionPolicy()
        self.predictor = build_mlp(TRANSITION_INPUT_SIZE, 96, 1)
        self.value = build_mlp(TRANSITION_INPUT_SIZE, _HIDDEN_SIZE, 1)

    def predict_proximity(self, inputs: Tensor) -> Tensor:
        return self.predictor(inputs)[:, 0].clamp(0, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        output = self.policy.network(inputs)
        action, stop_probability = output[:, :-1].clamp(-1, 1), output[:, -1:].sigmoid()
        return torch.cat([action, stop_probability, self.predict_proximity(inputs)[:, None]], 1)
