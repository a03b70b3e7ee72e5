"""Train a proximity predictor: how few steps a state is from one where its primitive succeeds."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from upend.common.arrays import Array
from upend.skills.chain.transitions import TRANSITION_INPUT_SIZE
from upend_training.chain.rollouts import TransitionRollout

_PREFIX_FRACTION_RANGE = (0.1, 0.6)
"""How much of the start of a primitive's successful trajectory counts as a state to hand over in."""
_BUFFER_CAPACITY = 20_000
_LEARNING_RATE = 1e-3


class _LabelledStateBuffer:
    """The latest `capacity` states, each with its label in the last column."""

    def __init__(self, capacity: int) -> None:
        self._states = torch.empty(0, TRANSITION_INPUT_SIZE + 1)
        self._capacity = capacity

    def add_states(self, trajectories: Sequence[Tensor]) -> None:
        self._states = torch.cat([self._states, *trajectories])[-self._capacity :]

    def sample_states(self, count: int) -> Tensor:
        """Sample with replacement. An empty buffer returns no rows."""
        return self._states[torch.randint(len(self._states), (count,))] if len(self._states) else self._states


class ProximityLearner:
    """Labels a state k steps before a successful hand-over delta^k, and every state before a failed one 0.

    Prefixes of the primitive's successful `trajectories` are labelled 1. They are never evicted, and make up
    half of each batch of successes.

    `duration_discount` is not in the paper. Below 1, it also discounts a label for each step that the
    primitive has left to take, beyond an estimated minimum. Without it, all states from which the primitive
    eventually succeeds have the same label.
    """

    def __init__(
        self,
        predictor: nn.Module,
        trajectories: Sequence[Array],
        delta: float,
        duration_discount: float,
        rng: np.random.Generator,
    ) -> None:
        self._predictor = predictor
        self._delta = delta
        self._duration_discount = duration_discount
        lengths = [len(trajectory) for trajectory in trajectories]
        self._min_step_count = 0.7 * float(np.percentile(lengths, 10))
        self.optimiser = torch.optim.Adam(predictor.parameters(), _LEARNING_RATE, fused=True)
        self._successes = _LabelledStateBuffer(_BUFFER_CAPACITY)
        self._failures = _LabelledStateBuffer(_BUFFER_CAPACITY)
        self._prefixes = _LabelledStateBuffer(sum(lengths))
        self._prefixes.add_states([self._label_prefix(trajectory, rng) for trajectory in trajectories])

    def add_rollouts(self, rollouts: Sequence[TransitionRollout]) -> None:
        for buffer, outcome in ((self._successes, True), (self._failures, False)):
            buffer.add_states([self._label_rollout(each) for each in rollouts if each.succeeded == outcome])

    def compute_final_label(self, rollout: TransitionRollout) -> float:
        """Return the label of the state in which `rollout` ended."""
        return rollout.succeeded * float(self._discount_duration(torch.tensor(rollout.skill_step_count)))

    def update_predictor(self, update_count: int = 40, batch_size: int = 256) -> float:
        """Regress on successes and failures with equal weight, and return the last loss."""
        for _ in range(update_count):
            successes = [
                buffer.sample_states(batch_size // 2) for buffer in (self._prefixes, self._successes)
            ]
            batches = (torch.cat(successes), self._failures.sample_states(batch_size))
            errors = [self._predictor(batch[:, :-1])[:, 0] - batch[:, -1] for batch in batches if len(batch)]
            loss = torch.stack([error.square().mean() for error in errors]).sum() / 2
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
        return loss.item()

    def _discount_duration(self, remaining_step_count: Tensor) -> Tensor:
        return self._duration_discount ** (remaining_step_count - self._min_step_count).relu()

    def _label_prefix(self, trajectory: Array, rng: np.random.Generator) -> Tensor:
        labels = self._discount_duration(torch.arange(len(trajectory), 0, -1))
        prefix_length = int(np.ceil(len(trajectory) * rng.uniform(*_PREFIX_FRACTION_RANGE)))
        return torch.column_stack([torch.from_numpy(trajectory), labels])[:prefix_length]

    def _label_rollout(self, rollout: TransitionRollout) -> Tensor:
        steps_to_handover = torch.arange(len(rollout.inputs) - 1, -1, -1)
        labels = self.compute_final_label(rollout) * self._delta**steps_to_handover
        return torch.column_stack([rollout.inputs, labels])
