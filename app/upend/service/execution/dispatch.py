"""Conversion of claimed trial rows to a job for a worker, with a rehearsal where a side is still open."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from weakref import WeakValueDictionary

from upend.common.logs import log_event
from upend.errors import UpendError
from upend.service.execution.jobs import MAX_BATCH_SIZE, Job, OrientedObject, TrialInput, TrialOutcome
from upend.service.execution.rehearsal import SideChoice, choose_best_side, derive_first_seed
from upend.service.execution.workers import JobExecutor, WorkerLostError
from upend.service.objects.features import get_oriented_objects
from upend.service.objects.upload_pool import UploadPool
from upend.service.trials import setups
from upend.skills.registry import PolicyRegistry
from upend.store import best_sides, objects, trials
from upend.store.database import Database
from upend.store.rows import ClaimedTrialRow, ObjectRow, SetupRow

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Rehearser:
    """Runs rehearsals as jobs like `job`, on the executor that will run its trials."""

    job: Job
    executor: JobExecutor
    is_job_active: Callable[[], bool]

    def run_round(
        self, oriented_objects: Sequence[OrientedObject], starts: Sequence[tuple[int, int]]
    ) -> Iterator[TrialOutcome]:
        """Split the round into jobs no larger than any other, so that each fits the worker's timeout."""
        for batch in batched(starts, MAX_BATCH_SIZE, strict=False):
            if not self.is_job_active():
                raise WorkerLostError("The job was cancelled.")
            trial_inputs = tuple(
                TrialInput(index, oriented_objects[side], seed) for index, (side, seed) in enumerate(batch)
            )
            job = replace(self.job, trial_inputs=trial_inputs, realtime=False, is_rehearsal=True)
            outcomes = self.executor.run_job(job, lambda _: None, self.is_job_active).outcomes
            yield from (outcomes[index] for index in sorted(outcomes))


class JobBuilder:
    """Features are computed here, where the encoder is already loaded, so that no worker has to hold one."""

    def __init__(self, database: Database, policy_registry: PolicyRegistry, upload_pool: UploadPool) -> None:
        self._database = database
        self._policy_registry = policy_registry
        self._upload_pool = upload_pool
        self._rehearsal_locks: WeakValueDictionary[tuple[object, ...], threading.Lock] = WeakValueDictionary()
        self._registry_lock = threading.Lock()

    def build_job(
        self, claimed: Sequence[ClaimedTrialRow], executor: JobExecutor, is_job_active: Callable[[], bool]
    ) -> tuple[Job, dict[int, TrialOutcome]]:
        """Return the job for `claimed`, which share a setup, and the outcomes of those it omits, by seq.

        A trial is omitted if its object cannot be measured, its policy has changed, or the rehearsal of its
        side was aborted. Rehearsals run on `executor`, and raise what its `run_job` raises.
        """
        setup, object_trials = self._read_object_trials(claimed)
        job = Job(
            bundle=setup.bundle,
            task=setup.task,
            transitions=setup.transitions,
            policy=setup.policy,
            plugin=self._policy_registry.plugins.get(setup.policy),
            trial_inputs=(),
            realtime=claimed[0].realtime,
            is_retry=claimed[0].workers_lost > 0,
        )
        rehearser = _Rehearser(job, executor, is_job_active)
        trial_inputs: list[TrialInput] = []
        omitted: dict[int, TrialOutcome] = {}
        for row, row_trials in object_trials:
            try:
                object_inputs, faults = self._prepare_trials(setup, row, row_trials, rehearser)
            except UpendError as error:
                omitted |= {trial.seq: TrialOutcome.from_error(error) for trial in row_trials}
            else:
                trial_inputs += object_inputs
                omitted |= faults
        return replace(job, trial_inputs=tuple(trial_inputs)), omitted

    def _prepare_trials(
        self, setup: SetupRow, row: ObjectRow, claimed: Sequence[ClaimedTrialRow], rehearser: _Rehearser
    ) -> tuple[list[TrialInput], dict[int, TrialOutcome]]:
        """Return the inputs of one object revision's trials, and the outcomes of those that cannot run."""
        self._policy_registry.require_policy(setup.bundle, setup.policy, setup.policy_version)
        oriented_objects = self._orient_object(setup, row)
        trial_inputs = [
            TrialInput(trial.seq, oriented_objects[trial.side], trial.seed)
            for trial in claimed
            if trial.side is not None
        ]
        if waiting_trials := [trial for trial in claimed if trial.side is None]:
            choice = self._choose_side(setup, row, oriented_objects, rehearser)
            chosen, seqs = oriented_objects[choice.side], [trial.seq for trial in waiting_trials]
            self._record_side(seqs, chosen)
            if choice.fault:
                return trial_inputs, dict.fromkeys(seqs, choice.fault)
            trial_inputs += [TrialInput(trial.seq, chosen, trial.seed) for trial in waiting_trials]
        return trial_inputs, {}

    def _read_object_trials(
        self, claimed: Sequence[ClaimedTrialRow]
    ) -> tuple[SetupRow, list[tuple[ObjectRow, list[ClaimedTrialRow]]]]:
        """Return the setup of `claimed`, and each object revision with its trials."""
        by_revision: dict[int, dict[str, list[ClaimedTrialRow]]] = defaultdict(lambda: defaultdict(list))
        for trial in claimed:
            by_revision[trial.object_revision][trial.object_id].append(trial)
        with self._database.begin_read() as db:
            return trials.fetch_setup(db, claimed[0].setup_id), [
                (row, by_id[row.id])
                for revision, by_id in by_revision.items()
                for row in objects.fetch_objects(db, list(by_id), self._policy_registry.bundle.hash, revision)
            ]

    def _orient_object(self, setup: SetupRow, row: ObjectRow) -> list[OrientedObject]:
        """Return the object on each of its sides, in index order."""
        pairs = get_oriented_objects(self._database, self._policy_registry.bundle, row, self._upload_pool)
        return [
            OrientedObject(
                row.id,
                row.revision,
                side,
                solid,
                features,
                setups.build_conditions(setup, solid, bool(row.suite)),
            )
            for side, (solid, features) in enumerate(pairs)
        ]

    def _choose_side(
        self,
        setup: SetupRow,
        row: ObjectRow,
        oriented_objects: Sequence[OrientedObject],
        rehearser: _Rehearser,
    ) -> SideChoice:
        """Return the stored choice, or rehearse and store one. An aborted rehearsal stores none."""
        key = row.id, row.revision, setups.hash_setup_without_side(setup)
        # One lock for each executor, so that a single trial never waits for an evaluation's worker.
        with self._registry_lock:
            lock = self._rehearsal_locks.setdefault((rehearser.executor, *key), threading.Lock())
        with lock:
            with self._database.begin_read() as db:
                stored_side = best_sides.find_best_side(db, *key)
            if stored_side is not None:
                return SideChoice(stored_side)
            candidate_sides = setups.list_usable_sides(setup, row)
            choice = choose_best_side(
                candidate_sides,
                derive_first_seed(row.geometry_hash),
                partial(rehearser.run_round, oriented_objects),
            )
            if choice.fault:
                return choice
            with self._database.begin_write() as db:
                side = best_sides.save_best_side(db, *key, choice.side)
        log_event(log, "side chosen", object_id=row.id, policy=setup.policy, side=side)
        return SideChoice(side)

    def _record_side(self, seqs: Sequence[int], oriented: OrientedObject) -> None:
        """Record the side before the trials run, since a live viewer's scene depends on it."""
        limits = oriented.conditions.limits
        with self._database.begin_write(durable=False) as db:
            trials.update_side_and_limits(db, seqs, oriented.side, limits.force_n, limits.step_count)
