"""Simulated trials of any task, in a batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import mujoco
import numpy as np

from upend.sim.cell import SimCell, seeded_start
from upend.sim.failure_causes import classify_failure
from upend.sim.solids import TIMESTEP_S
from upend.skills.features import Features, TrialFeatures
from upend.skills.policy import Policy
from upend.skills.rollout import TrajectoryArrays, TrialResult, run_episodes
from upend.task.conditions import Conditions
from upend.task.objects import Solid
from upend.task.registry import get_task

SIMULATOR_VERSION = f"3+mujoco-{mujoco.__version__}"
"""Raise the first number with any change that can alter a trial's outcome: rates never pool across it."""


@dataclass(frozen=True)
class TrialSpec:
    """With the policy and the task, this fixes a trial's outcome."""

    solid: Solid
    features: Features
    conditions: Conditions
    seed: int


def run_trials(
    policy: Policy,
    specs: Sequence[TrialSpec],
    on_frame: Callable[[int, TrajectoryArrays], None] | None = None,
    timestep_s: float = TIMESTEP_S,
    task: str = "pivot",
    thread_count: int = 1,
) -> list[TrialResult]:
    """Run one trial for each of `specs`. A chained `task` takes a `Chain` as its policy.

    `on_frame` is passed to `run_episodes`.
    """
    task_spec = get_task(task)
    sampler = task_spec.sample_initial_state
    cell = SimCell(len(specs), thread_count, timestep_s)
    cell.place(
        np.arange(len(specs)),
        [seeded_start(spec.solid, spec.conditions, spec.seed, sampler) for spec in specs],
    )
    episodes = task_spec.create_episode_batch(
        cell, lambda env_indices: cell.replace_objects(env_indices, sampler)
    )
    for env_index, spec in enumerate(specs):
        episodes.start_episode(env_index, spec.solid, spec.conditions.limits)
    features = [TrialFeatures.from_features(spec.features, spec.conditions) for spec in specs]
    return [
        replace(result, failure_cause=classify_failure(result, cell.initial_states[index], episodes))
        for index, result in enumerate(run_episodes(episodes, policy, features, on_frame))
    ]


def describe_scene(solid: Solid, conditions: Conditions, seed: int, task: str = "pivot") -> dict[str, Any]:
    """Return, as JSON values, what a viewer needs to draw a trial and what was sampled for it."""
    start, _ = seeded_start(solid, conditions, seed, get_task(task).sample_initial_state)
    return {
        "object": {
            "shape": solid.shape,
            "size_m": [float(side_m) for side_m in solid.size],
            "vertices": None if solid.vertices is None else solid.vertices.round(6).tolist(),
            "parts": [part.to_json() for part in solid.parts],
            "mass_kg": float(start.mass_kg),
            "mass_shift_m": float(start.mass_shift_m),
        },
        "wall": {"height_m": float(start.wall_height_m), "friction": float(start.wall_friction)},
        "table": {"friction": float(start.table_friction)},
        "gripper": {
            "finger_size_m": list(conditions.gripper.finger_size_m),
            "body_size_m": list(conditions.gripper.body_size_m),
            "friction": float(start.finger_friction),
            "stiffness_n_per_m": float(start.stiffness_n_per_m),
        },
    }
