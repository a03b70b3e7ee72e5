"""Queries that insert and read trials, with their setups and trajectories."""

from collections.abc import Collection, Iterable, Mapping
from itertools import batched
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from upend.common.arrays import Array
from upend.common.enums import ACTIVE_STATUSES, Status
from upend.errors import NotFoundError
from upend.store import frames
from upend.store.filters import Filters, build_conditions
from upend.store.outcome_counts import update_outcome_counts
from upend.store.pagination import build_page_query, fetch_page
from upend.store.queries import fetch_first_row, fetch_rows, select_fields
from upend.store.rows import SetupRow, TrialRow, WorkTrialRow
from upend.store.tables import objects, setups, trajectories, trials

ALL_STEPS = range(2**31)
"""Every step number that the 32-bit column `first_step` can hold."""
_INSERT_BATCH_SIZE = 2000

_JOINED_TABLES = trials.join(setups).join(objects, objects.c.id == trials.c.object_id)
_TRIAL_QUERY = select_fields(
    TrialRow, trials, setups, objects, object_name=objects.c.name, requested_side=setups.c.side
).select_from(_JOINED_TABLES)


def insert_setup(db: Connection, setup_id: str, columns: Mapping[str, Any]) -> None:
    """Insert the setup unless `setup_id` exists."""
    if db.scalar(select(setups.c.id).where(setups.c.id == setup_id)) is None:
        db.execute(insert(setups), {"id": setup_id, **columns})


def fetch_setup(db: Connection, setup_id: str) -> SetupRow:
    [row] = fetch_rows(db, SetupRow, select_fields(SetupRow, setups).where(setups.c.id == setup_id))
    return row


def list_setup_values(db: Connection, column_name: str) -> list[str]:
    """Return the distinct values that stored setups have in a text column."""
    column = setups.c[column_name]
    return list(db.scalars(select(column).where(column.is_not(None)).distinct()))


def find_reusable_id(db: Connection, filters: Filters) -> str | None:
    """Return the id of the first matching trial that has finished or may still finish."""
    query = select(trials.c.id).where(
        *build_conditions(filters), trials.c.status.in_((Status.FINISHED, *ACTIVE_STATUSES))
    )
    return db.scalar(query.order_by(trials.c.seq).limit(1))


def insert_trials(db: Connection, rows: Iterable[Mapping[str, Any]], **shared_columns: Any) -> None:
    """Queue trials in batches, so that a large evaluation is never all in memory."""
    for batch in batched(rows, _INSERT_BATCH_SIZE, strict=False):
        db.execute(insert(trials), [{"status": Status.QUEUED, **shared_columns, **row} for row in batch])


def fetch_trial(db: Connection, trial_id: str) -> TrialRow:
    row = fetch_first_row(db, TrialRow, _TRIAL_QUERY.where(trials.c.id == trial_id))
    if row is None:
        raise NotFoundError(
            "trial_not_found", f"No trial has the id {trial_id!r}. GET /v1/trials lists them."
        )
    return row


def build_work_condition(work_id: str) -> ColumnElement[bool]:
    """Match the trial whose id is `work_id`, or the trials of the evaluation whose id it is."""
    return (trials.c.id == work_id) | (trials.c.evaluation_id == work_id)


def fetch_work_trials(db: Connection, work_id: str) -> list[WorkTrialRow]:
    """Return the trials that `build_work_condition` matches, in queue order."""
    query = select_fields(
        WorkTrialRow, trials, setups, objects, trial_id=trials.c.id, object_name=objects.c.name
    ).select_from(_JOINED_TABLES)
    return fetch_rows(db, WorkTrialRow, query.where(build_work_condition(work_id)).order_by(trials.c.seq))


def update_side_and_limits(
    db: Connection, seqs: Collection[int], side: int | None, force_limit_n: float, step_limit: int
) -> None:
    """Record what running trials start with. Ended trials are skipped, since they are already tallied."""
    statement = update(trials).where(trials.c.seq.in_(seqs), trials.c.ended_at.is_(None))
    db.execute(statement.values(side=side, force_limit_n=force_limit_n, step_limit=step_limit))


def update_operator_success(db: Connection, trial_id: str, success: bool | None) -> None:
    is_trial = trials.c.id == trial_id
    update_outcome_counts(db, is_trial, sign=-1)
    db.execute(update(trials).where(is_trial).values(operator_success=success))
    update_outcome_counts(db, is_trial)


def fetch_trial_page(
    db: Connection, filters: Filters, limit: int, cursor: int | None
) -> tuple[list[TrialRow], str | None]:
    # The page is chosen before the joins, which would make SQLite sort every match.
    matching_seqs = select(trials.c.seq).where(*build_conditions(filters))
    page_seqs = build_page_query(matching_seqs, trials, limit, cursor).correlate(None)
    return fetch_page(db, TrialRow, _TRIAL_QUERY.where(trials.c.seq.in_(page_seqs)), trials, limit, None)


def insert_trajectories(db: Connection, recordings: Mapping[int, bytes], first_step: int = 0) -> None:
    """Insert one chunk for each trial. `recordings` maps a trial's `seq` to its encoded frames."""
    if recordings:
        statement = insert(trajectories).values(first_step=first_step, format=frames.FRAME_FORMAT_VERSION)
        db.execute(statement, [{"trial_seq": seq, "data": data} for seq, data in recordings.items()])


def append_chunk(db: Connection, trial_seq: int, first_step: int, arrays: Mapping[str, Array]) -> None:
    """Store frames of a running trial. It is idempotent, since a commit's acknowledgement can be lost."""
    is_same_chunk = (trajectories.c.trial_seq == trial_seq) & (trajectories.c.first_step == first_step)
    db.execute(delete(trajectories).where(is_same_chunk))
    insert_trajectories(db, {trial_seq: frames.encode_frames(arrays)}, first_step)


def fetch_trajectory_chunks(
    db: Connection, trial_seq: int, steps: range = ALL_STEPS
) -> list[tuple[int, dict[str, Array]]]:
    """Return the trial's stored frames in `steps`, in order, as `(first step, arrays)` for each chunk."""
    is_trial = trajectories.c.trial_seq == trial_seq
    chunk_start = trajectories.c.first_step
    first_step, last_step = (min(step, ALL_STEPS[-1]) for step in (steps.start, steps.stop - 1))
    first_chunk_start = (
        select(func.max(chunk_start)).where(is_trial, chunk_start <= first_step).correlate(None)
    ).scalar_subquery()
    is_overlapping = chunk_start.between(func.coalesce(first_chunk_start, 0), last_step)
    chunks = []
    for row in db.execute(select(trajectories).where(is_trial, is_overlapping).order_by(chunk_start)):
        window = slice(max(0, first_step - row.first_step), steps.stop - row.first_step)
        arrays = {name: values[window] for name, values in frames.decode_frames(row.data, row.format).items()}
        if len(arrays["t"]):
            chunks.append((row.first_step + window.start, arrays))
    return chunks
