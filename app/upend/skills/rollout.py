"""Run a policy through a batch of trials on any cell, and record their trajectories."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from upend.common.arrays import Array
from upend.common.enums import FailureCause
from upend.skills.features import Features
from upend.skills.guarded_policy import GuardedPolicy
from upend.skills.plugins.failure import PluginFailure
from upend.skills.policy import Policy
from upend.task.episode import EpisodeBatch

type TrajectoryArrays = dict[str, Array]
SKILL_NAME_DTYPE = "S24"
POLICY_ERROR = "policy_error"


@runtime_checkable
class MultiSkillPolicy(Protocol):
    """A policy made of several skills, which reports the skill that produced its last action."""

    def get_active_skills(self, memory: Array) -> tuple[Array, Array]:
        """Return each row's skill name, as bytes, and its predicted proximity or NaN."""


@dataclass(frozen=True)
class TrialResult:
    success: bool
    failure_reason: str | None
    """In a chain it is prefixed with the skill, as in `grasp:timeout`."""
    score: int
    final_tilt_deg: float
    steps: int
    peak_force_n: float
    frames: TrajectoryArrays
    """One row per frame. The first is the initial state; the others hold the action and skill behind them."""
    error: str | None = None
    """The message of a `policy_error`."""
    traceback: str | None = None
    failure_cause: FailureCause | None = None
    """Derived from true state, so it is None on a robot as well as on success."""


def _capture_frame(
    episodes: EpisodeBatch, env_indices: Array, skill_names: Array, proximity: Array | None
) -> TrajectoryArrays:
    """Return the current frame, with one row per entry of `env_indices`. The keys are stored."""
    state = episodes.cell.readout
    columns = {
        "t": state.time_s,
        "object_pose": state.object_pose,
        "gripper_pose": state.gripper_pose,
        "finger_width": state.finger_width_m,
        "force_n": state.force_n,
        "tilt_deg": np.degrees(state.tilt_rad),
        "observation": episodes.cell.observation,
        "action": episodes.last_actions,
    }
    if proximity is not None:
        columns["proximity"] = proximity
    numeric_columns = {name: column[env_indices].astype(np.float32) for name, column in columns.items()}
    return {"skill": skill_names[env_indices].astype(SKILL_NAME_DTYPE)} | numeric_columns


def _split_trajectories(
    frames: Sequence[TrajectoryArrays], env_indices_by_frame: Sequence[Array]
) -> list[TrajectoryArrays]:
    """Regroup per-step frames, each with a row per running trial, into one trajectory per trial."""
    env_indices = np.concatenate(env_indices_by_frame)
    order = np.argsort(env_indices, kind="stable")
    boundaries = np.bincount(env_indices).cumsum()[:-1]
    columns = {
        name: np.split(np.concatenate([frame[name] for frame in frames])[order], boundaries)
        for name in frames[0]
    }
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _build_trial_result(
    episodes: EpisodeBatch,
    env_index: int,
    trajectory: TrajectoryArrays,
    policy_failure: PluginFailure | None,
    is_multi_skill: bool,
) -> TrialResult:
    failure_reason = episodes.failure_reasons[env_index]
    if failure_reason and is_multi_skill:
        failure_reason = f"{trajectory['skill'][-1].decode()}:{failure_reason}"
    return TrialResult(
        success=not failure_reason,
        failure_reason=failure_reason or None,
        score=int(episodes.scores[env_index]),
        final_tilt_deg=float(np.degrees(episodes.cell.readout.tilt_rad[env_index])),
        steps=int(episodes.step_counts[env_index]),
        peak_force_n=float(episodes.peak_force_n[env_index]),
        frames=trajectory,
        error=policy_failure.message if policy_failure else None,
        traceback=policy_failure.traceback if policy_failure else None,
    )


def run_episodes(
    episodes: EpisodeBatch,
    policy: Policy,
    features: Sequence[Features],
    on_frame: Callable[[int, TrajectoryArrays], None] | None = None,
) -> list[TrialResult]:
    """Run every trial of `episodes`, all of which must have started, to its end.

    `on_frame(env_index, frame)` receives each frame as it is produced. It may sleep to pace the trial, or
    raise to cancel it. A trial whose policy raises or returns a malformed action fails as `policy_error`
    without moving again.
    """
    guarded_policy = GuardedPolicy(policy, features, episodes.last_actions.shape[1])
    multi_skill_policy = policy if isinstance(policy, MultiSkillPolicy) else None
    frames: list[TrajectoryArrays] = []
    env_indices_by_frame: list[Array] = []
    env_indices = episodes.running_indices
    skill_names = episodes.stage_names
    proximity = None
    while len(env_indices):
        if multi_skill_policy and guarded_policy.memory is not None:
            skill_names, proximity = multi_skill_policy.get_active_skills(guarded_policy.memory)
        frames.append(_capture_frame(episodes, env_indices, skill_names, proximity))
        env_indices_by_frame.append(env_indices)
        if on_frame:
            for row, env_index in enumerate(env_indices.tolist()):
                on_frame(env_index, {name: values[row, ...] for name, values in frames[-1].items()})
        for env_index in episodes.start_next_rounds().tolist():
            guarded_policy.start_trial(env_index)
        env_indices = episodes.running_indices
        skill_names = episodes.stage_names
        if len(env_indices):
            episodes.step(*guarded_policy.compute_actions(episodes.acting_indices, episodes.observation))
    # `episodes` ended these trials for their NaN actions, whose real cause is the policy's failure.
    failures = guarded_policy.failures
    episodes.failure_reasons[list(failures)] = POLICY_ERROR
    return [
        _build_trial_result(episodes, index, trajectory, failures.get(index), multi_skill_policy is not None)
        for index, trajectory in enumerate(_split_trajectories(frames, env_indices_by_frame))
    ]
