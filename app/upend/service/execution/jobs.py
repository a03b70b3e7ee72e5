"""A batch of trials as plain values, and the function that runs it. Independent of the database."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import lru_cache

from upend.common.enums import Status
from upend.common.logs import log_event
from upend.errors import UpendError, format_exception_summary
from upend.service.execution.isolated_plugin import IsolatedPlugin
from upend.sim.trials import TrialSpec, run_trials
from upend.skills.bundle import Bundle
from upend.skills.features import Features
from upend.skills.plugins.version import Plugin
from upend.skills.policy import Policy
from upend.skills.registry import build_task_policy, require_bundle_hash
from upend.skills.rollout import POLICY_ERROR, TrajectoryArrays, TrialResult
from upend.store import frames
from upend.task.conditions import Conditions
from upend.task.objects import Solid

log = logging.getLogger(__name__)

MAX_BATCH_SIZE = 128


@dataclass(frozen=True)
class OrientedObject:
    """One revision of an object on one side. Equality and hashing use only its id, revision and side."""

    object_id: str
    revision: int
    side: int
    solid: Solid = field(compare=False)
    features: Features = field(compare=False)
    conditions: Conditions = field(compare=False)
    """The setup's conditions, with the limits that follow this solid."""


@dataclass(frozen=True)
class TrialInput:
    seq: int
    """The key of its outcome: the trial's `seq`, or its index in a rehearsal."""
    oriented_object: OrientedObject
    seed: int


@dataclass(frozen=True)
class Job:
    """Trials that share a setup, and run as one batch."""

    bundle: str
    """The hash that the worker's bundle must have."""
    task: str
    transitions: str | None
    policy: str
    plugin: Plugin | None
    trial_inputs: tuple[TrialInput, ...]
    realtime: bool
    is_retry: bool = False
    """Whether a worker was lost to it before. Its trials then run singly, and a plug-in in a subprocess."""
    is_rehearsal: bool = False
    """Whether its trials only choose a side. They record no trajectory, and may stop at a policy error."""


@dataclass(frozen=True)
class TrialOutcome:
    """The result of a trial. The field names are columns of the `trials` table."""

    status: Status
    error: str | None = None
    success: bool | None = None
    failure_reason: str | None = None
    score: int | None = None
    final_tilt_deg: float | None = None
    steps: int | None = None
    peak_force_n: float | None = None
    failure_cause: str | None = None

    @property
    def is_policy_error(self) -> bool:
        return (self.failure_reason or "").endswith(POLICY_ERROR)

    @classmethod
    def from_result(cls, result: TrialResult) -> TrialOutcome:
        return cls(
            status=Status.FINISHED,
            error=result.error,
            success=result.success,
            failure_reason=result.failure_reason,
            score=result.score,
            final_tilt_deg=result.final_tilt_deg,
            steps=result.steps,
            peak_force_n=result.peak_force_n,
            failure_cause=result.failure_cause,
        )

    @classmethod
    def from_error(cls, error: Exception) -> TrialOutcome:
        return cls(Status.ERROR, format_exception_summary(error))


@dataclass(frozen=True)
class JobResult:
    """Outcomes and encoded trajectories, by trial seq."""

    outcomes: dict[int, TrialOutcome] = field(default_factory=dict)
    recordings: dict[int, bytes] = field(default_factory=dict)

    @classmethod
    def from_error(cls, job: Job, error: Exception) -> JobResult:
        """Return a result in which every trial of `job` ends with `error`."""
        return cls({trial.seq: TrialOutcome.from_error(error) for trial in job.trial_inputs})


@lru_cache(maxsize=8)
def _intern_object(oriented_object: OrientedObject) -> OrientedObject:
    """Return the first equal instance. Compiled models are cached by identity, and jobs carry copies."""
    return oriented_object


def _pace_frames(on_frame: Callable[[TrajectoryArrays], None]) -> Callable[[int, TrajectoryArrays], None]:
    """Wrap `on_frame` so that each frame is delayed until its simulated time has passed in real time."""
    start_time_s: float | None = None

    def emit_when_due(env_index: int, frame: TrajectoryArrays) -> None:
        nonlocal start_time_s
        start_time_s = start_time_s or time.monotonic()
        time.sleep(max(0.0, start_time_s + float(frame["t"]) - time.monotonic()))
        on_frame(frame)

    return emit_when_due


def _build_trial_spec(trial: TrialInput) -> TrialSpec:
    oriented = trial.oriented_object
    return TrialSpec(_intern_object(oriented).solid, oriented.features, oriented.conditions, trial.seed)


def _log_policy_failure(job: Job, results: Sequence[TrialResult]) -> None:
    """Log only the first failure, because a broken policy fails every trial in the same way."""
    if failed := next((result for result in results if result.error), None):
        fields = {"policy": job.policy, "cause": failed.error, "traceback": failed.traceback}
        log_event(log, "policy failed", logging.WARNING, **fields)


def _simulate_trials(
    policy: Policy, job: Job, on_frame: Callable[[TrajectoryArrays], None], send_heartbeat: Callable[[], None]
) -> JobResult:
    job_result = JobResult()
    pending_batches: list[Sequence[TrialInput]] = [job.trial_inputs] if job.trial_inputs else []
    if job.is_retry:
        pending_batches = [[trial] for trial in reversed(job.trial_inputs)]
    while pending_batches:
        batch = pending_batches.pop()
        specs = [_build_trial_spec(trial) for trial in batch]
        try:
            results = run_trials(
                policy, specs, _pace_frames(on_frame) if job.realtime else None, task=job.task
            )
        except Exception as error:
            if len(batch) > 1:
                # An outcome does not depend on the batch, so bisection isolates the failing trial safely.
                pending_batches += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
                continue
            if not any(outcome.status == Status.ERROR for outcome in job_result.outcomes.values()):
                log.exception("A trial of %s on %s raised", job.policy, batch[0].oriented_object.object_id)
            job_result.outcomes[batch[0].seq] = TrialOutcome.from_error(error)
        else:
            _log_policy_failure(job, results)
            for trial, result in zip(batch, results, strict=True):
                job_result.outcomes[trial.seq] = TrialOutcome.from_result(result)
                if not job.is_rehearsal:
                    job_result.recordings[trial.seq] = frames.encode_frames(result.frames)
        if job.is_retry and pending_batches:
            if job_result.outcomes[batch[0].seq].is_policy_error:
                break  # The plug-in's subprocess may have hung or died.
            send_heartbeat()
    return job_result


def run_job(
    bundle: Bundle,
    job: Job,
    timeout_s: float,
    on_frame: Callable[[TrajectoryArrays], None],
    send_heartbeat: Callable[[], None],
) -> JobResult:
    """Return the outcomes of the trials of `job`. `on_frame` receives the frames of a real-time job.

    On a retry, `timeout_s` bounds each call of a plug-in, and `send_heartbeat` restarts the worker's timeout.
    """
    with ExitStack() as stack:
        try:
            require_bundle_hash(bundle, job.bundle)
            pivot_policy: Policy
            if job.plugin and job.is_retry:
                pivot_policy = stack.enter_context(
                    closing(IsolatedPlugin(job.plugin, timeout_s, send_heartbeat))
                )
            else:
                pivot_policy = job.plugin.load() if job.plugin else bundle.policy(job.policy)
            policy = build_task_policy(bundle, pivot_policy, job.transitions)
            job_result = _simulate_trials(policy, job, on_frame, send_heartbeat)
            if job.plugin:  # It may have read a changed file during the trials.
                job.plugin.require_unchanged()
        except UpendError as error:
            return JobResult.from_error(job, error)
    return job_result
