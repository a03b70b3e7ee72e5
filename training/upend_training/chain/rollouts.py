"""Run chains endlessly in simulation, and collect each transition with the outcome of the skill after it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

import numpy as np
import torch
from torch import Tensor

from upend.common.arrays import Array
from upend.sim.cell import SimCell, seeded_start
from upend.skills.chain.meta_policy import Chain, Stage
from upend.skills.chain.situation import Situation
from upend.skills.chain.transitions import TRANSITION_INPUT_SIZE, build_transition_inputs
from upend.task.conditions import NOMINAL
from upend.task.initial_state import InitialStateSampler
from upend.task.retrieval import (
    REPEAT_TASK,
    RetrievalEpisodeBatch,
    draw_retrieval_start,
    to_chain_conditions,
)
from upend_training.chain.networks import TransitionModel
from upend_training.chain.skills import Skill
from upend_training.envs.object_examples import Example
from upend_training.envs.objects import sample_trial_spec

_NO_SKILL = -1
_NATURAL_START_FRACTION = 0.3
"""Episodes that begin inside a primitive, so that later transitions learn before earlier ones work."""


@dataclass(frozen=True)
class TransitionRollout:
    """One execution of a transition. Each tensor has one row for each step."""

    inputs: Tensor
    samples: Tensor
    log_prob: Tensor
    skill_step_count: int
    """How long the primitive then ran: 0 if the transition was aborted before the hand-over."""
    succeeded: bool


class TransitionCollector(Chain):
    """A chain that samples its transitions. It acts on the whole batch, so indices identify environments."""

    def __init__(
        self,
        skills: Sequence[Skill],
        models: Sequence[TransitionModel],
        examples: Sequence[Example],
        env_count: int,
        rng: np.random.Generator,
    ) -> None:
        super().__init__([skill.primitive for skill in skills], ())
        self._skills = skills
        self._models = models
        self._examples = examples
        self._rng = rng
        self._env_indices = np.arange(env_count)
        self._cell = SimCell(env_count)
        self._episodes = RetrievalEpisodeBatch(
            self._cell,
            lambda env_indices: self._cell.replace_objects(env_indices, draw_retrieval_start),
            REPEAT_TASK.round_count,
        )
        _, features = examples[0]
        self._initial_memory = np.stack([self.start(features)] * env_count)
        self._memory = self._initial_memory.copy()
        self._pending_steps: defaultdict[int, list[Array]] = defaultdict(list)
        """By environment, the current transition's steps: inputs, sample, then log-probability."""
        self._skill_step_counts = np.zeros(env_count, int)
        self._first_outcomes: dict[int, bool] = {}
        self.rollouts: list[list[TransitionRollout]] = [[] for _ in skills]
        """The finished transitions into each skill. The caller clears those that it has used."""

    def reset_envs(self, env_indices: Array, skill_indices: Array | None = None) -> None:
        """Start new episodes, each at a natural start of the given skill, or for -1 at the task's start.

        Without `skill_indices`, they are sampled.
        """
        rng = self._rng
        conditions = to_chain_conditions(NOMINAL)
        if skill_indices is None:
            candidates = rng.integers(max(len(self._skills) - 1, 1), size=len(env_indices))
            is_natural = rng.random(len(env_indices)) < _NATURAL_START_FRACTION
            skill_indices = np.where(is_natural, candidates, _NO_SKILL)
        initial_states = []
        for env_index, skill_index in zip(env_indices.tolist(), skill_indices, strict=True):
            spec = sample_trial_spec(*self._examples[int(rng.integers(len(self._examples)))], conditions, rng)
            sampler: InitialStateSampler = draw_retrieval_start
            if skill_index != _NO_SKILL:
                sampler = self._skills[skill_index].sample_natural_start
            initial_states.append(seeded_start(spec.solid, conditions, spec.seed, sampler))
            self._episodes.start_episode(env_index, spec.solid, conditions.limits)
            self._initial_memory[env_index] = self._memory[env_index] = self.start(spec.features)
            self._pending_steps.pop(env_index, None)
        self._memory["skill_index"][env_indices] = skill_indices
        self._memory["stage"][env_indices[skill_indices != _NO_SKILL]] = Stage.ACTING
        self._cell.place(env_indices, initial_states)

    def collect_successful_trajectories(self, skill_index: int) -> list[Array]:
        """Attempt a skill once in each environment, and return each success's transition inputs by step."""
        env_count = len(self._env_indices)
        self.reset_envs(self._env_indices, np.full(env_count, skill_index))
        self._first_outcomes = {}
        inputs = []
        lengths = np.zeros(env_count, int)
        while len(self._first_outcomes) < env_count:
            situation = Situation.from_observation(
                self._episodes.observation, self._memory["size_m"], self._memory["is_disc"]
            )
            inputs.append(build_transition_inputs(situation))
            lengths += ~np.isin(self._env_indices, list(self._first_outcomes))
            self.step_envs()
        trajectories = np.stack(inputs, 1)
        return [
            trajectories[env_index, : lengths[env_index]]
            for env_index, succeeded in self._first_outcomes.items()
            if succeeded
        ]

    def step_envs(self) -> None:
        """Step every environment, and restart those whose episode has ended."""
        episodes = self._episodes
        action, is_done, _ = self.act(self._memory, episodes.observation)
        self._skill_step_counts += self._memory["stage"] >= Stage.ACTING
        episodes.step(action, is_done)
        # The episode's timeout is not a failure of the attempt that happened to be running.
        for env_index in np.flatnonzero(episodes.failure_reasons == "timeout").tolist():
            self._pending_steps.pop(env_index, None)
        for env_index in np.flatnonzero(episodes.is_retrieved | (episodes.failure_reasons != "")).tolist():
            self._finish_attempt(env_index, bool(episodes.is_retrieved[env_index]))
        next_round_indices = episodes.start_next_rounds()
        self._memory[next_round_indices] = self._initial_memory[next_round_indices]
        ended_indices = np.setdiff1d(self._env_indices, episodes.running_indices, assume_unique=True)
        if len(ended_indices):
            self.reset_envs(ended_indices)

    @override
    def select_primitives(self, memory: Array, needs_selection: Array, next_skill_index: Array) -> None:
        skill_index = memory["skill_index"]
        for env_index in np.flatnonzero(needs_selection & (skill_index != _NO_SKILL)).tolist():
            self._finish_attempt(env_index, bool(next_skill_index[env_index] > skill_index[env_index]))
        self._skill_step_counts[needs_selection] = 0
        super().select_primitives(memory, needs_selection, next_skill_index)

    @override
    def step_transition(
        self, skill_index: int, memory: Array, env_indices: Array, situation: Situation
    ) -> tuple[Array, Array]:
        policy = self._models[skill_index].policy
        inputs = torch.from_numpy(build_transition_inputs(situation))
        with torch.no_grad():
            samples = policy.sample_output(inputs)
            steps = torch.cat([inputs, samples, policy.compute_log_prob(inputs, samples)[:, None]], 1).numpy()
        for env_index, step in zip(env_indices.tolist(), steps, strict=True):
            self._pending_steps[env_index].append(step)
        return samples[:, :-1].numpy(), samples[:, -1].numpy() > 0

    def _finish_attempt(self, env_index: int, succeeded: bool) -> None:
        self._first_outcomes.setdefault(env_index, succeeded)
        if pending_steps := self._pending_steps.pop(env_index, None):
            steps = torch.from_numpy(np.stack(pending_steps))
            rollout = TransitionRollout(
                inputs=steps[:, :TRANSITION_INPUT_SIZE],
                samples=steps[:, TRANSITION_INPUT_SIZE:-1],
                log_prob=steps[:, -1],
                skill_step_count=int(self._skill_step_counts[env_index]),
                succeeded=succeeded,
            )
            self.rollouts[self._memory["skill_index"][env_index]].append(rollout)
