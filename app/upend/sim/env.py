"""`Upend/Pivot-v0`: the simulated cell as a Gymnasium environment, single and vector."""

from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.utils.seeding import np_random
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from upend.common.arrays import Array
from upend.sim.cell import SimCell, seeded_start
from upend.task.compliance import ACTION_SIZE
from upend.task.conditions import CONDITIONS, Conditions
from upend.task.objects import Solid
from upend.task.pivot import Phase, PivotEpisodeBatch
from upend.task.state import GRIPPER_POSITION, OBJECT_POSITION, STATE_SIZE
from upend.task.suites import SUITE_NAMES, SuiteName, get_suite

_MAX_POSITION_M = 3.0
"""Further than the gripper travels in the longest trial."""

type Info = dict[str, Any]


def _create_spaces() -> tuple[Box, Box]:
    """Return the observation space and the action space of one environment."""
    bound = np.ones(STATE_SIZE, np.float32)
    bound[OBJECT_POSITION] = bound[GRIPPER_POSITION] = _MAX_POSITION_M
    return Box(-bound, bound), Box(-1, 1, (ACTION_SIZE,))


class PivotVectorEnv(VectorEnv):
    """The paper's state, action and reward. Each episode samples one of `objects`.

    An episode is truncated at its step limit, and terminated by a fault such as too much force. Before a
    truncation is reported, the gripper withdraws and the next second is scored, so the last `info` has the
    task's own outcome: `is_success` and `failure_reason`. The first `info` has `object_index`.
    """

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(
        self,
        num_envs: int = 1,
        objects: SuiteName | Sequence[Solid] = "unitary",
        conditions: str | Conditions = "nominal",
        threads: int = 0,
    ) -> None:
        """`threads` is the number of physics threads, or 0 for one on each core."""
        for name, value, choices in (("suite", objects, SUITE_NAMES), ("conditions", conditions, CONDITIONS)):
            if isinstance(value, str) and value not in choices:
                raise ValueError(f"There is no {name} {value!r}. Choose from: {', '.join(choices)}.")
        self.num_envs = num_envs
        self.objects = list(get_suite(objects).values() if isinstance(objects, str) else objects)
        self.conditions = CONDITIONS[conditions] if isinstance(conditions, str) else conditions
        observation_space, self.single_action_space = _create_spaces()
        self.single_observation_space = observation_space
        self.observation_space = batch_space(observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.generators = [np_random()[0] for _ in range(num_envs)]
        self._observation_bound = observation_space.high
        self._cell = SimCell(num_envs, threads)
        self._episodes = PivotEpisodeBatch(self._cell)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        """Environment i runs as a single environment seeded with `seed + i` does."""
        if seed is not None:
            self.generators = [np_random(seed + env_index)[0] for env_index in range(self.num_envs)]
        info = self._reset_envs(np.arange(self.num_envs))
        return self._get_observation(), info

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        episodes = self._episodes
        ended_indices, acting_indices = (
            np.flatnonzero(episodes.phases == Phase.ENDED),
            episodes.acting_indices,
        )
        episodes.step(np.asarray(actions)[acting_indices], np.zeros(len(acting_indices), bool))
        reward = self._cell.compute_rotation_rewards()
        reward[ended_indices] = 0
        info = self._reset_envs(ended_indices) if len(ended_indices) else {}
        observation = self._get_observation()
        terminated = episodes.phases == Phase.ENDED
        truncated = episodes.finish_episodes()
        if (has_ended := terminated | truncated).any():
            outcomes = {
                "is_success": has_ended & (episodes.failure_reasons == ""),
                "failure_reason": episodes.failure_reasons.copy(),
            }
            info |= outcomes | {f"_{key}": has_ended for key in outcomes}
        return observation, reward, terminated, truncated, info

    def _get_observation(self) -> Array:
        return np.clip(self._cell.observation, -self._observation_bound, self._observation_bound)

    def _reset_envs(self, env_indices: Array) -> Info:
        object_indices, starts = np.zeros(self.num_envs, int), []
        for env_index in env_indices:
            rng = self.generators[env_index]
            object_indices[env_index] = rng.integers(len(self.objects))
            solid = self.objects[object_indices[env_index]]
            starts.append(seeded_start(solid, self.conditions, int(rng.integers(2**63))))
            self._episodes.start_episode(env_index, solid, self.conditions.limits)
        self._cell.place(env_indices, starts)
        return {
            "object_index": object_indices,
            "_object_index": np.isin(np.arange(self.num_envs), env_indices),
        }


class PivotEnv(gymnasium.Env):
    """One environment of `PivotVectorEnv`."""

    def __init__(
        self, objects: SuiteName | Sequence[Solid] = "unitary", conditions: str | Conditions = "nominal"
    ) -> None:
        self._vector_env = PivotVectorEnv(1, objects, conditions, threads=1)
        self.objects = self._vector_env.objects
        self.observation_space, self.action_space = _create_spaces()

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        self._vector_env.generators = [self.np_random]
        observation, info = self._vector_env.reset()
        return observation[0], _unbatch_info(info)

    def step(self, action: Array) -> tuple[Array, float, bool, bool, Info]:
        observation, reward, terminated, truncated, info = self._vector_env.step(np.asarray(action)[None])
        return observation[0], float(reward[0]), bool(terminated[0]), bool(truncated[0]), _unbatch_info(info)


def _unbatch_info(info: Info) -> Info:
    return {key: values.item(0) for key, values in info.items() if not key.startswith("_")}
