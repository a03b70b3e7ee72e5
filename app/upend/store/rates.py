"""The queries behind success tables and comparisons."""

from collections.abc import Collection
from itertools import batched
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, case, func, select, true

from upend.common.enums import ACTIVE_STATUSES
from upend.store.filters import (
    UNTALLIED_FILTERS,
    Filters,
    build_outcome_conditions,
    build_repeat_condition,
    build_scope_conditions,
)
from upend.store.outcome_counts import GROUP_COLUMNS, OUTCOME_COLUMNS
from upend.store.queries import Query, fetch_rows, select_fields
from upend.store.rows import OutcomeCountRow, RevisionRow, TrialOutcomeRow
from upend.store.tables import objects, revisions, setups, tallies, trials

type RevisionKey = tuple[str, int]
"""An object's id and a revision number."""

_MAX_BOUND_VALUES = 10_000


def _may_exclude_trials(db: Connection, name: str, value: Any) -> bool:
    """Return False for a time filter that every trial passes. Without it, `tallies` can answer."""
    if name not in ("since", "until"):
        return True
    bound = db.scalar(select((func.min if name == "since" else func.max)(trials.c.created_at)))
    return bound is not None and (bound < value if name == "since" else bound >= value)


def fetch_outcome_counts(db: Connection, filters: Filters) -> list[OutcomeCountRow]:
    """Count the ended trials in scope by setup, object revision and outcome.

    Of an object revision's finished trials with one seed, the first queued is in `number` and the others are
    in `repeats`. `is_match` says whether the outcome passes the outcome filters.
    """
    filters = {name: value for name, value in filters.items() if _may_exclude_trials(db, name, value)}
    if UNTALLIED_FILTERS & filters.keys():
        return count_trial_outcomes(db, filters)
    is_match = and_(true(), *build_outcome_conditions(filters, tallies))
    query = select_fields(OutcomeCountRow, tallies, is_match=is_match)
    is_used = tallies.c.number + tallies.c.repeats > 0
    return fetch_rows(db, OutcomeCountRow, query.where(*build_scope_conditions(filters, tallies), is_used))


def count_trial_outcomes(db: Connection, filters: Filters) -> list[OutcomeCountRow]:
    """Return what `fetch_outcome_counts` does, from the trials themselves."""
    query = _select_counts(filters, build_repeat_condition(filters, across_copies=False))
    return fetch_rows(db, OutcomeCountRow, query)


def count_copy_outcomes(
    db: Connection, filters: Filters, geometry_hashes: Collection[str]
) -> list[OutcomeCountRow]:
    """Recount the objects with these geometries, so that a seed counts once among copies of one mass."""
    query = _select_counts(filters, build_repeat_condition(filters, across_copies=True))
    rows: list[OutcomeCountRow] = []
    for batch in batched(geometry_hashes, _MAX_BOUND_VALUES, strict=False):
        object_ids = select(objects.c.id).where(objects.c.geometry_hash.in_(batch))
        rows += fetch_rows(db, OutcomeCountRow, query.where(trials.c.object_id.in_(object_ids)))
    return rows


def _select_counts(filters: Filters, is_repeat: ColumnElement[bool]) -> Query:
    # One aggregate expression in both columns, which the database evaluates once for each trial.
    repeats = func.sum(case((is_repeat, 1), else_=0))
    is_match = and_(true(), *build_outcome_conditions(filters))
    return (
        select_fields(
            OutcomeCountRow, trials, number=func.count() - repeats, repeats=repeats, is_match=is_match
        )
        .where(*build_scope_conditions(filters), trials.c.status.not_in(ACTIVE_STATUSES))
        .group_by(*trials.c[*GROUP_COLUMNS, *OUTCOME_COLUMNS])
    )


def fetch_revisions(db: Connection, object_ids: Collection[str]) -> dict[RevisionKey, RevisionRow]:
    """Return every revision of these objects."""
    query = select_fields(RevisionRow, revisions, objects).select_from(objects.join(revisions))
    return {
        (row.id, row.revision): row
        for batch in batched(object_ids, _MAX_BOUND_VALUES, strict=False)
        for row in fetch_rows(db, RevisionRow, query.where(objects.c.id.in_(batch)))
    }


def fetch_policy_trials(db: Connection, evaluation_id: str, policy: str) -> list[TrialOutcomeRow]:
    """Return every trial of one policy in an evaluation, ended or not, in queue order."""
    has_policy = trials.c.setup_id.in_(select(setups.c.id).where(setups.c.policy == policy))
    query = select_fields(TrialOutcomeRow, trials).where(trials.c.evaluation_id == evaluation_id, has_policy)
    return fetch_rows(db, TrialOutcomeRow, query.order_by(trials.c.seq))


def list_failure_reasons(db: Connection) -> list[str]:
    """Return every reason for which a stored trial has failed."""
    reason = tallies.c.failure_reason
    return list(db.scalars(select(reason).where(reason.is_not(None)).distinct()))
