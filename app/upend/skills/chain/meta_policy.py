"""The meta-policy, which runs a sequence of primitives with a transition into each."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from upend.common.arrays import Array
from upend.skills.chain.grasp import Grasp
from upend.skills.chain.pivot import Pivot
from upend.skills.chain.primitive import Primitive
from upend.skills.chain.push import Push
from upend.skills.chain.situation import Situation
from upend.skills.chain.transitions import MAX_TRANSITION_STEPS, Transition
from upend.skills.features import Features
from upend.skills.policy import Policy
from upend.task.retrieval import CHAIN_ACTION_SIZE

_NO_SKILL = -1
_PROGRESS_FIELDS = [
    ("size_m", float, 3),
    ("is_disc", bool),
    ("skill_index", int),
    ("stage", int),
    ("transition_step_count", int),
    ("survival_probability", float),
    ("proximity", float),
]


class Stage(IntEnum):
    """The progress of one attempt at a primitive."""

    TRANSITIONING = 0
    ACTING = 1
    ENDED = 2


def create_retrieval_primitives(pivot_policy: Policy) -> tuple[Primitive, ...]:
    return Push(), Pivot(pivot_policy), Grasp()


def get_transition_name(primitive: Primitive) -> str:
    return f"to_{primitive.name}"


class Chain:
    """A `Policy` on a chain's 19 observations and five actions.

    Whenever an attempt ends, it selects the primitive after the last one whose result still holds. So an
    object that fell is pivoted again, and one that slid away is pushed again. It is never done.
    """

    def __init__(self, primitives: Sequence[Primitive], transitions: Sequence[Transition]) -> None:
        self.primitives = primitives
        self._transitions = transitions
        self._stage_names = np.array(
            [(get_transition_name(primitive), primitive.name, primitive.name) for primitive in primitives],
            bytes,
        )

    def start(self, features: Features) -> Array:
        skill_memory = {primitive.name: primitive.start(features) for primitive in self.primitives}
        skill_fields = np.dtype([(name, memory.dtype, memory.shape) for name, memory in skill_memory.items()])
        progress = (features.size_m, features.is_disc, _NO_SKILL, Stage.TRANSITIONING, 0, 1, np.nan)
        return np.array(
            (*progress, tuple(skill_memory.values())), [*_PROGRESS_FIELDS, ("skill_memory", skill_fields)]
        )

    def act(self, memory: Array, observation: Array) -> tuple[Array, Array, Array]:
        situation = Situation.from_observation(observation, memory["size_m"], memory["is_disc"])
        skill_index, stage = memory["skill_index"], memory["stage"]
        has_succeeded = np.column_stack(
            [
                primitive.succeeded(memory["skill_memory"][primitive.name], situation)
                for primitive in self.primitives
            ]
        )
        next_skill_index = (np.arange(1, len(self.primitives) + 1) * has_succeeded).max(axis=1)
        has_regressed = (stage == Stage.TRANSITIONING) & (next_skill_index < skill_index)
        needs_selection = (stage == Stage.ENDED) | has_regressed | (skill_index == _NO_SKILL)
        self.select_primitives(memory, needs_selection, next_skill_index)

        action = np.zeros((len(memory), CHAIN_ACTION_SIZE))
        memory["proximity"] = np.nan
        for index, primitive in enumerate(self.primitives):
            if len(env_indices := np.flatnonzero((skill_index == index) & (stage == Stage.TRANSITIONING))):
                action[env_indices], stops = self.step_transition(
                    index, memory, env_indices, situation[env_indices]
                )
                memory["transition_step_count"][env_indices] += 1
                is_timed_out = memory["transition_step_count"][env_indices] > MAX_TRANSITION_STEPS
                stopped_indices = env_indices[stops | is_timed_out]
                stage[stopped_indices], memory["proximity"][stopped_indices] = Stage.ACTING, np.nan
            # A transition's stop takes no step of its own.
            if len(env_indices := np.flatnonzero((skill_index == index) & (stage == Stage.ACTING))):
                skill_memory = memory["skill_memory"][primitive.name][env_indices]
                action[env_indices], is_done = primitive.act(skill_memory, situation[env_indices])
                memory["skill_memory"][primitive.name][env_indices] = skill_memory
                stage[env_indices[is_done]] = Stage.ENDED
        return action, np.zeros(len(memory), bool), memory

    def select_primitives(self, memory: Array, needs_selection: Array, next_skill_index: Array) -> None:
        """Start a transition in each masked row. `next_skill_index` follows the last success."""
        memory["skill_index"][needs_selection] = np.minimum(
            next_skill_index[needs_selection], len(self.primitives) - 1
        )
        memory["stage"][needs_selection] = Stage.TRANSITIONING
        memory["transition_step_count"][needs_selection] = 0
        memory["survival_probability"][needs_selection] = 1

    def step_transition(
        self, skill_index: int, memory: Array, env_indices: Array, situation: Situation
    ) -> tuple[Array, Array]:
        """Return a transition's actions and whether it stops, which it does at its median stopping time."""
        action, stop_probability, memory["proximity"][env_indices] = self._transitions[skill_index].act(
            situation
        )
        memory["survival_probability"][env_indices] *= 1 - stop_probability
        return action, memory["survival_probability"][env_indices] < 0.5

    def get_active_skills(self, memory: Array) -> tuple[Array, Array]:
        return self._stage_names[memory["skill_index"].clip(0), memory["stage"]], memory["proximity"]
