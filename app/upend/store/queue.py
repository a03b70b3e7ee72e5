"""Every change of a trial's status. The queue is the trials whose status is `queued`.

A result is written only over a `running` trial, so a cancelled trial stays cancelled and none ends twice.
A robot's trial is never claimed or requeued, which would move an arm without an operator's request.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from math import ceil
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, case, func, literal, select, true, tuple_, update

from upend.common.enums import ACTIVE_STATUSES, CellKind, Status
from upend.store.outcome_counts import update_outcome_counts
from upend.store.queries import Query, fetch_first_row, fetch_rows, select_fields
from upend.store.rows import ClaimedTrialRow, SetupRow, TrialRow, TrialStateRow
from upend.store.tables import evaluations, get_utc_now, setups, trials
from upend.store.trials import build_work_condition, insert_trajectories

type EndedTrial = dict[str, Any]
"""The fields of a `TrialStateRow`, updated with the trial's result and `ended_at`."""

_CLAIM_QUERY = select_fields(ClaimedTrialRow, trials)
_STATE_QUERY = select_fields(TrialStateRow, trials, setups).select_from(trials.join(setups))
_SIMULATED_SETUP_IDS = select(setups.c.id).where(setups.c.cell_kind == CellKind.SIMULATED)
_IS_SIMULATED = trials.c.setup_id.in_(_SIMULATED_SETUP_IDS)
_IS_ACTIVE = trials.c.status.in_(ACTIVE_STATUSES)
_IS_CANCELLABLE = (trials.c.status == Status.QUEUED) | _IS_SIMULATED
"""A robot's running trial is ended by its cell, which alone knows whether it counts as a failure."""
_IS_EVALUATION_ACTIVE = evaluations.c.status.in_(ACTIVE_STATUSES)
_COMPLETED_EVALUATION_STATUS = case(
    (evaluations.c.done == 0, Status.CANCELLED.value),
    (evaluations.c.done == evaluations.c.errors, Status.ERROR.value),
    else_=Status.FINISHED.value,
)


def _select_oldest_first(evaluation_id: str | None, status: Status) -> Query:
    """Select an evaluation's trials with `status`, or the single trials if `evaluation_id` is None.

    The condition is a range, in an order that only one index has. Given an equality, PostgreSQL chooses
    another index and scans a whole evaluation for each batch.
    """
    key_columns = trials.c["evaluation_id", "status"]
    query = _CLAIM_QUERY.order_by(*key_columns, trials.c.seq)
    if evaluation_id is None:
        return query.where(trials.c.evaluation_id.is_(None), trials.c.status == status)
    key = tuple_(*key_columns)
    bound = tuple_(literal(evaluation_id), literal(str(status)))
    return query.where(key >= bound, key <= bound)


def _claim_trials(db: Connection, queued_query: Query, limit: int) -> list[ClaimedTrialRow]:
    """Start the oldest queued trial, with others of its setup. A trial that has lost a worker runs alone."""
    oldest = fetch_first_row(db, ClaimedTrialRow, queued_query.limit(1))
    if oldest is None:
        return []
    rows = [oldest]
    if limit > 1 and not oldest.workers_lost:
        batch_query = queued_query.where(trials.c.setup_id == oldest.setup_id, trials.c.workers_lost == 0)
        rows = fetch_rows(db, ClaimedTrialRow, batch_query.limit(limit))
    is_claimed = trials.c.seq.in_([row.seq for row in rows])
    db.execute(update(trials).where(is_claimed).values(status=Status.RUNNING, started_at=get_utc_now()))
    return rows


def claim_single_trials(db: Connection, realtime: bool, limit: int) -> list[ClaimedTrialRow]:
    """Start at most `limit` simulated trials that belong to no evaluation."""
    queued_query = _select_oldest_first(None, Status.QUEUED)
    return _claim_trials(db, queued_query.where(trials.c.realtime == realtime, _IS_SIMULATED), limit)


def claim_evaluation_batch(db: Connection, limit: int, workers: int) -> list[ClaimedTrialRow]:
    """Start a batch of the least recently served evaluation, so that a long one does not starve others."""
    active_query = (
        select(evaluations.c.id, evaluations.c.total)
        .where(_IS_EVALUATION_ACTIVE, evaluations.c.setup_id.in_(_SIMULATED_SETUP_IDS))
        .order_by(evaluations.c.served_at.nulls_first(), evaluations.c.seq)
    )
    for evaluation_id, trial_count in db.execute(active_query).all():
        # Each worker gets the same number of equal batches, so that none idles at the end.
        batch_count = workers * ceil(trial_count / (workers * limit))
        queued_query = _select_oldest_first(evaluation_id, Status.QUEUED)
        if rows := _claim_trials(db, queued_query, ceil(trial_count / batch_count)):
            _mark_evaluation_served(db, evaluation_id)
            return rows
    return []


def _mark_evaluation_served(db: Connection, evaluation_id: str) -> None:
    now = get_utc_now()
    started_at = func.coalesce(evaluations.c.started_at, literal(now, evaluations.c.started_at.type))
    statement = update(evaluations).where(evaluations.c.id == evaluation_id)
    db.execute(statement.values(status=Status.RUNNING, served_at=now, started_at=started_at))


def start_robot_trial(db: Connection, trial: TrialRow) -> bool:
    """Start the one trial that an operator requested. Return False if it is no longer queued."""
    queued_query = _CLAIM_QUERY.where(trials.c.seq == trial.seq, trials.c.status == Status.QUEUED)
    has_started = bool(_claim_trials(db, queued_query, limit=1))
    if has_started and trial.evaluation_id:
        _mark_evaluation_served(db, trial.evaluation_id)
    return has_started


def fetch_trials_with_status(db: Connection, seqs: Collection[int], status: Status) -> list[TrialStateRow]:
    # With the status in the query, SQLite may scan that index instead of using the primary key.
    rows = fetch_rows(db, TrialStateRow, _STATE_QUERY.where(trials.c.seq.in_(seqs)))
    return [row for row in rows if row.status == status]


def fetch_running_trials(db: Connection, seqs: Collection[int]) -> list[TrialStateRow]:
    """Return those of the claimed trials that have not been cancelled or ended."""
    return fetch_trials_with_status(db, seqs, Status.RUNNING)


def count_pending_trials(db: Connection, is_single: bool, status: Status) -> int:
    """Count the single trials, or the trials of evaluations, that have the active `status`."""
    if is_single:
        query = select(func.count()).select_from(_select_oldest_first(None, status).subquery())
    else:
        active_ids = select(evaluations.c.id).where(_IS_EVALUATION_ACTIVE)
        query = select(func.count()).where(trials.c.evaluation_id.in_(active_ids), trials.c.status == status)
    return db.scalars(query).one()


def _end_evaluation_if_complete(
    db: Connection, evaluation_id: str, final_status: ColumnElement[str] | Status
) -> None:
    for active_status in ACTIVE_STATUSES:
        if db.execute(_select_oldest_first(evaluation_id, active_status).limit(1)).first():
            return
    statement = update(evaluations).where(evaluations.c.id == evaluation_id, _IS_EVALUATION_ACTIVE)
    db.execute(statement.values(status=final_status, ended_at=get_utc_now()))


def finish_trials(
    db: Connection, results: Mapping[int, Mapping[str, Any]], recordings: Mapping[int, bytes]
) -> list[EndedTrial]:
    """Store the results and trajectories of the trials that are still running, and update their evaluations.

    Both mappings are keyed by `seq`. Every result must set the same columns.
    """
    rows = fetch_running_trials(db, results)
    if not rows:
        return []
    ended_at = get_utc_now()
    db.execute(
        update(trials).where(trials.c.seq == bindparam("trial_seq")).values(ended_at=ended_at),
        [{"trial_seq": row.seq, **results[row.seq]} for row in rows],
    )
    update_outcome_counts(db, trials.c.seq.in_([row.seq for row in rows]))
    insert_trajectories(db, {row.seq: recordings[row.seq] for row in rows if row.seq in recordings})
    done_counts = Counter(row.evaluation_id for row in rows if row.evaluation_id)
    error_counts = Counter(row.evaluation_id for row in rows if results[row.seq]["status"] == Status.ERROR)
    for evaluation_id, done_count in done_counts.items():
        _add_evaluation_progress(db, evaluation_id, done_count, error_counts[evaluation_id])
    return [{**row._asdict(), **results[row.seq], "ended_at": ended_at} for row in rows]


def _add_evaluation_progress(db: Connection, evaluation_id: str, done_count: int, error_count: int) -> None:
    db.execute(
        update(evaluations)
        .where(evaluations.c.id == evaluation_id)
        .values(done=evaluations.c.done + done_count, errors=evaluations.c.errors + error_count)
    )
    _end_evaluation_if_complete(db, evaluation_id, _COMPLETED_EVALUATION_STATUS)


def retry_trials(db: Connection, seqs: Collection[int], cause: str, max_attempts: int) -> list[EndedTrial]:
    """Requeue a lost worker's trials. End and return a robot's, and those that reached `max_attempts`."""
    results = {}
    retry_seqs = []
    for row in fetch_running_trials(db, seqs):
        if row.cell_kind != CellKind.SIMULATED:
            results[row.seq] = {"status": Status.INTERRUPTED, "error": cause}
        elif row.workers_lost + 1 >= max_attempts:
            error = f"{cause} It was tried {max_attempts} times."
            results[row.seq] = {"status": Status.ERROR, "error": error}
        else:
            retry_seqs.append(row.seq)
    _requeue_trials(db, retry_seqs, workers_lost=trials.c.workers_lost + 1)
    return finish_trials(db, results, {})


def requeue_running_trials(db: Connection, excluded_seqs: Collection[int] = ()) -> None:
    """Requeue orphaned simulated trials, which have no side effects and give the same result again."""
    query = select(trials.c.seq).where(trials.c.status == Status.RUNNING, _IS_SIMULATED)
    if orphaned_seqs := set(db.scalars(query)).difference(excluded_seqs):
        _requeue_trials(db, orphaned_seqs)


def _requeue_trials(db: Connection, seqs: Collection[int], **columns: Any) -> None:
    statement = update(trials).where(trials.c.seq.in_(seqs))
    db.execute(statement.values(status=Status.QUEUED, started_at=None, **columns))


def _stop_trials(
    db: Connection,
    scope: ColumnElement[bool],
    status: Status,
    error: str | None = None,
    *,
    cancellable_only: bool = False,
) -> int:
    """End the active trials in `scope` without a result, and return their count."""
    ended_at = get_utc_now()
    statement = update(trials).where(scope, _IS_CANCELLABLE if cancellable_only else true(), _IS_ACTIVE)
    stopped_count = db.execute(statement.values(status=status, error=error, ended_at=ended_at)).rowcount
    update_outcome_counts(db, (trials.c.ended_at == ended_at) & scope)
    return stopped_count


def cancel_trial(db: Connection, trial_id: str, evaluation_id: str | None) -> int:
    """Cancel the trial if it is cancellable, and return the count of cancelled trials: 1 or 0."""
    cancelled_count = _stop_trials(db, trials.c.id == trial_id, Status.CANCELLED, cancellable_only=True)
    if evaluation_id:
        _end_evaluation_if_complete(db, evaluation_id, _COMPLETED_EVALUATION_STATUS)
    return cancelled_count


def cancel_evaluation(db: Connection, evaluation_id: str) -> int:
    """Cancel the evaluation's cancellable trials, and return their count."""
    scope = trials.c.evaluation_id == evaluation_id
    cancelled_count = _stop_trials(db, scope, Status.CANCELLED, cancellable_only=True)
    _end_evaluation_if_complete(db, evaluation_id, Status.CANCELLED)
    return cancelled_count


def stop_remaining_trials(db: Connection, work_id: str, status: Status, cause: str | None) -> int:
    """End the active trials of a trial or an evaluation whose robot was disabled, and return their count."""
    if stopped_count := _stop_trials(db, build_work_condition(work_id), status, cause):
        statement = update(evaluations).where(evaluations.c.id == work_id)
        db.execute(statement.values(status=status, ended_at=get_utc_now()))
    return stopped_count


def fetch_unfinished_setups(db: Connection) -> list[SetupRow]:
    """Return the setups that have a queued or running trial."""
    active_ids = select(trials.c.setup_id).where(_IS_ACTIVE)
    return fetch_rows(db, SetupRow, select_fields(SetupRow, setups).where(setups.c.id.in_(active_ids)))


def mark_setup_interrupted(db: Connection, setup_id: str, cause: str) -> int:
    """Interrupt the setup's active trials, and return their count."""
    scope = trials.c.setup_id == setup_id
    evaluation_ids = db.scalars(select(trials.c.evaluation_id).where(scope, _IS_ACTIVE).distinct()).all()
    interrupted_count = _stop_trials(db, scope, Status.INTERRUPTED, cause)
    for evaluation_id in filter(None, evaluation_ids):
        _end_evaluation_if_complete(db, evaluation_id, Status.INTERRUPTED)
    return interrupted_count
