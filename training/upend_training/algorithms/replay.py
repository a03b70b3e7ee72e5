"""A replay buffer of n-step transitions."""

from collections import deque
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from upend.common.arrays import Array
from upend_training.envs.vector_env import Step


class Batch(NamedTuple):
    inputs: Tensor
    privileged_observation: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    """Of the value at the next state: 0 after a terminal step."""
    next_inputs: Tensor
    next_privileged_observation: Tensor


class ReplayBuffer:
    def __init__(self, capacity: int, return_step_count: int, discount: float, device: str = "cpu") -> None:
        self._capacity = capacity
        self._discount = discount
        self._device = device
        self._recent_steps: deque[tuple[Array, Array, Step]] = deque(maxlen=return_step_count)
        self._columns: list[Tensor] = []
        self.added_count = 0

    def add_step(self, inputs: Array, privileged_observation: Array, step: Step) -> None:
        """Store the transitions that began `return_step_count` steps ago, cut short at an episode's end."""
        self._recent_steps.append((inputs, privileged_observation, step))
        if len(self._recent_steps) != self._recent_steps.maxlen:
            return
        reward, discount = np.zeros(len(inputs)), np.ones(len(inputs))
        next_inputs, next_privileged = np.empty_like(inputs), np.empty_like(privileged_observation)
        is_running = np.ones(len(inputs), bool)
        for *_, later in self._recent_steps:
            reward += is_running * discount * later.reward
            discount[is_running] *= self._discount * ~later.is_terminal[is_running]
            np.copyto(next_inputs, later.inputs, where=is_running[:, None])
            np.copyto(next_privileged, later.privileged_observation, where=is_running[:, None])
            is_running &= ~later.has_ended
        first_inputs, first_privileged, first_step = self._recent_steps[0]
        self._store_rows(
            [
                first_inputs,
                first_privileged,
                first_step.action,
                reward,
                discount,
                next_inputs,
                next_privileged,
            ]
        )

    def sample_batch(self, size: int) -> Batch:
        indices = torch.randint(min(self.added_count, self._capacity), (size,), device=self._device)
        return Batch(*(column.index_select(0, indices).float() for column in self._columns))

    def _store_rows(self, columns: list[Array]) -> None:
        if not self._columns:
            # Half precision keeps a long replay in memory, and is finer than the sensors' noise.
            self._columns = [
                torch.empty(
                    (self._capacity, *values.shape[1:]),
                    dtype=torch.float16 if values.ndim > 1 else torch.float32,
                    device=self._device,
                )
                for values in columns
            ]
        indices = (self.added_count + torch.arange(len(columns[0]), device=self._device)) % self._capacity
        for column, values in zip(self._columns, columns, strict=True):
            column[indices] = torch.from_numpy(values).to(self._device).to(column.dtype)
        self.added_count += len(indices)
