"""Time how long Upend's SAC and its peers take to train a unitary policy to 90% success on its box.

All learn in the same batched cell, from the same scaled terms of the state, and are validated on the same 100
trials by the task's own rule. Each run has a new process. Its clock starts after the imports, and stops
during validation.
"""

import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import rich
import torch
import tyro
from gymnasium.spaces import Box
from harness import format_ratio, print_metric
from stable_baselines3.common.vec_env import VecEnv

from upend.sim.trials import run_trials
from upend.skills.policies.network import NetworkPolicy, StateObservationBuilder
from upend.skills.policy import Policy
from upend.task.conditions import NOMINAL
from upend.task.suites import UNITARY_BOX
from upend_training.algorithms.networks import StateTerms, wrap_for_numpy
from upend_training.envs.objects import (
    PAPER_TRAINING_CONDITIONS,
    compute_rendered_features,
    sample_trial_spec,
)
from upend_training.envs.vector_env import PaperTrainingTask, TrainingVectorEnv
from upend_training.stages.unitary import UnitaryConfig, train_unitary

VALIDATION_INTERVAL_STEPS = 1024
VALIDATION_TRIAL_COUNT = 100
MAX_FAILURE_COUNT = 10
VALIDATION_BATCH_SIZE = 12
"""Small, so that validation stops soon after too many failures."""
# The best of the settings tried on other seeds, which are also Upend's own.
TUNED_SETTINGS = {
    "env_count": 32,
    "gradient_steps": 2,
    "batch_size": 256,
    "gamma": 0.9,
    "n_steps": 3,
    "learning_rate": 3e-3,
    "tau": 0.025,
    "ent_coef": "auto_0.03",
    "learning_starts": 1000,
    "policy_kwargs": {"net_arch": [128, 128]},
}
PAPER_SETTINGS = {
    "env_count": 1,
    "batch_size": 1024,
    "learning_rate": 3e-4,
    "qf_learning_rate": 5e-3,
    "policy_kwargs": {"net_arch": {"pi": [128, 128], "qf": [256, 256]}},
}
PEERS: dict[str, tuple[str, dict[str, Any]]] = {
    "Stable-Baselines3": ("stable_baselines3", TUNED_SETTINGS),
    "SBX": ("sbx", TUNED_SETTINGS | {"policy_delay": 2}),
    "SBX, the paper's settings": ("sbx", PAPER_SETTINGS),
}
compute_state_terms = wrap_for_numpy(StateTerms())


class TrainingFinishedError(Exception):
    """Ends a run from inside its validation callback."""


class TimedValidator:
    """Accumulates training time, and ends the run at 90% success, or at the timeout with infinite time."""

    def __init__(self, timeout_s: float) -> None:
        rng = np.random.default_rng(0)
        self.features = compute_rendered_features(UNITARY_BOX, rng)
        self._specs = [
            sample_trial_spec(UNITARY_BOX, self.features, NOMINAL, rng) for _ in range(VALIDATION_TRIAL_COUNT)
        ]
        self._timeout_s = timeout_s
        self.elapsed_s = 0.0
        self._resume_time_s = time.perf_counter()

    def __call__(self, policy: Policy, _: object = None) -> float:
        self.elapsed_s += time.perf_counter() - self._resume_time_s
        if self.elapsed_s > self._timeout_s:
            self.elapsed_s = np.inf
            raise TrainingFinishedError
        failure_count = 0
        for start_index in range(0, VALIDATION_TRIAL_COUNT, VALIDATION_BATCH_SIZE):
            results = run_trials(policy, self._specs[start_index : start_index + VALIDATION_BATCH_SIZE])
            failure_count += sum(not result.success for result in results)
            if failure_count > MAX_FAILURE_COUNT:
                self._resume_time_s = time.perf_counter()
                return 0.0
        raise TrainingFinishedError


class BaselinesVecEnv(VecEnv):
    def __init__(self, env: TrainingVectorEnv) -> None:
        self._env = env
        super().__init__(len(env.inputs), Box(-np.inf, np.inf, (StateTerms.SIZE,)), Box(-1, 1, (4,)))

    def reset(self) -> Any:
        return compute_state_terms(self._env.inputs)

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        step = self._env.step(self._actions)
        infos: list[dict] = [{} for _ in step.has_ended]
        for env_index in np.flatnonzero(step.has_ended):
            final_terms = compute_state_terms(step.inputs[env_index])
            infos[env_index] = {
                "terminal_observation": final_terms,
                "TimeLimit.truncated": not step.is_terminal[env_index],
            }
        return compute_state_terms(self._env.inputs), step.reward, step.has_ended, infos

    def get_attr(self, *_: Any, **__: Any) -> Any:
        return [None] * self.num_envs

    set_attr = env_method = env_is_wrapped = close = get_attr


def measure_upend_s(seed: int, timeout_s: float) -> float:
    torch.set_num_threads(1)
    rich.reconfigure(quiet=True)
    config = UnitaryConfig(seed=seed, checkpoints=UnitaryConfig.steps // VALIDATION_INTERVAL_STEPS)
    validator = TimedValidator(timeout_s)
    with tempfile.TemporaryDirectory() as directory, suppress(TrainingFinishedError):
        train_unitary(Path(directory), config, validator)
        return np.inf
    return validator.elapsed_s


def measure_peer_s(seed: int, timeout_s: float, library: str, env_count: int, **settings: Any) -> float:
    torch.set_num_threads(1)
    sac_class = import_module(library).SAC
    validator = TimedValidator(timeout_s)
    rng = np.random.default_rng(seed)
    task = PaperTrainingTask(
        lambda _: sample_trial_spec(UNITARY_BOX, validator.features, PAPER_TRAINING_CONDITIONS, rng)
    )
    model = sac_class(
        "MlpPolicy",
        BaselinesVecEnv(TrainingVectorEnv(env_count, task, StateObservationBuilder(), thread_count=2)),
        seed=seed,
        **settings,
    )
    policy = NetworkPolicy(
        StateObservationBuilder(),
        lambda state: model.predict(compute_state_terms(state), deterministic=True)[0],
    )
    with suppress(TrainingFinishedError):
        model.learn(
            10**9, lambda *_: model.num_timesteps % VALIDATION_INTERVAL_STEPS > 0 or validator(policy) < 1
        )
    return validator.elapsed_s


def main(seeds: int = 5, limit_s: float = 60, paper_seeds: int = 1) -> None:
    durations_by_name: dict[str, list[float]] = {}
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:
        for seed in range(seeds):
            durations_by_name.setdefault("Upend", []).append(
                executor.submit(measure_upend_s, seed, limit_s).result()
            )
            for name, (library, settings) in PEERS.items():
                if settings is not PAPER_SETTINGS or seed < paper_seeds:
                    future = executor.submit(measure_peer_s, seed, limit_s, library, **settings)
                    durations_by_name.setdefault(name, []).append(future.result())
    for name, durations_s in durations_by_name.items():
        summary = f"median {np.median(durations_s):.1f}, of {np.round(durations_s, 1).tolist()}"
        print_metric(f"Seconds to 90%: {name}", summary)
    fastest_peer = min(PEERS, key=lambda name: np.median(durations_by_name[name]))
    print_metric(
        f"  {fastest_peer} over Upend",
        format_ratio(durations_by_name[fastest_peer], durations_by_name["Upend"]),
    )


if __name__ == "__main__":
    tyro.cli(main)
