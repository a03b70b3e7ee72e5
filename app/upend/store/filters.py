"""Trial filters as SQL conditions, shared by trial lists and success tables.

Scope filters choose the trials among which revisions are ranked and repeats are found. Outcome filters then
select from that scope, so adding one never changes which trial of a seed counts.
"""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import ColumnElement, FromClause, exists, false, func, select, tuple_

from upend.common.enums import ACTIVE_STATUSES, REHEARSED_SOURCES, CellKind
from upend.store.tables import objects, revisions, setups, tallies, trials

type Filters = Mapping[str, Any]

OUTCOME_FILTERS = frozenset({"status", "success", "failure_reason", "failure_cause", "side", "counted"})
UNTALLIED_FILTERS = frozenset({"evaluation_id", "seed", "since", "until"})
"""Filters on columns that `tallies` lacks."""
_REVISION_FILTERS = frozenset({"object_revision", "revision_rank"})
_REVISION_KEY = ("setup_id", "object_id", "object_revision")


def build_conditions(filters: Filters, table: FromClause = trials) -> list[ColumnElement[bool]]:
    """Return the conditions of all `filters` on `table`: `trials`, an alias of it, or `tallies`."""
    return [*build_scope_conditions(filters, table), *build_outcome_conditions(filters, table)]


def build_scope_conditions(filters: Filters, table: FromClause = trials) -> list[ColumnElement[bool]]:
    return [_build_condition(name, filters, table) for name in filters if name not in OUTCOME_FILTERS]


def build_outcome_conditions(filters: Filters, table: FromClause = trials) -> list[ColumnElement[bool]]:
    return [_build_condition(name, filters, table) for name in filters if name in OUTCOME_FILTERS]


def build_repeat_condition(filters: Filters, *, across_copies: bool) -> ColumnElement[bool]:
    """Match a finished trial if an earlier-queued finished trial in scope has its setup, seed and object.

    With `across_copies`, another object of the same geometry and mass stands for the same object.
    """
    earlier = trials.alias()
    is_same_object = (earlier.c.object_id == trials.c.object_id) & (
        earlier.c.object_revision == trials.c.object_revision
    )
    if across_copies:
        is_same_object |= _build_copy_condition(earlier)
    return trials.c.success.is_not(None) & exists().where(
        earlier.c.setup_id == trials.c.setup_id,
        earlier.c.seed == trials.c.seed,
        earlier.c.seq < trials.c.seq,
        earlier.c.success.is_not(None),
        is_same_object,
        *build_scope_conditions(filters, earlier),
    ).correlate(trials)


def _build_copy_condition(earlier: FromClause) -> ColumnElement[bool]:
    """Match if `earlier` and `trials` ran on two objects with equal geometry and mass."""
    first, second = (select(objects.c.geometry_hash, revisions).join(revisions).subquery() for _ in range(2))
    return (earlier.c.object_id != trials.c.object_id) & exists().where(
        first.c.object_id == earlier.c.object_id,
        first.c.revision == earlier.c.object_revision,
        second.c.object_id == trials.c.object_id,
        second.c.revision == trials.c.object_revision,
        first.c.geometry_hash == second.c.geometry_hash,
        first.c.mass_kg.is_not_distinct_from(second.c.mass_kg),
    ).correlate(earlier, trials)


def _build_rank_condition(filters: Filters, table: FromClause) -> ColumnElement[bool]:
    """Match each object revision that has `revision_rank` newer ones with ended trials in scope."""
    scope = {name: value for name, value in filters.items() if name not in _REVISION_FILTERS}
    source = (trials if UNTALLIED_FILTERS & scope.keys() else tallies).alias()
    edited_ids = select(objects.c.id).where(objects.c.revision > 1).correlate(None)
    newer_count = (
        func.row_number().over(
            partition_by=list(source.c["setup_id", "object_id"]), order_by=source.c.object_revision.desc()
        )
        - 1
    )
    ranked = (
        select(*source.c[_REVISION_KEY], newer_count.label("newer_count"))
        .where(
            source.c.object_id.in_(edited_ids),
            source.c.status.not_in(ACTIVE_STATUSES),
            *build_scope_conditions(scope, source),
        )
        .group_by(*source.c[_REVISION_KEY])
        .correlate(None)
        .subquery()
    )
    key, ranked_keys = tuple_(*table.c[_REVISION_KEY]), select(*ranked.c[_REVISION_KEY]).correlate(None)
    if rank := filters["revision_rank"]:
        return key.in_(ranked_keys.where(ranked.c.newer_count == rank))
    return key.not_in(ranked_keys.where(ranked.c.newer_count > 0))


def _build_best_side_condition(table: FromClause) -> ColumnElement[bool]:
    """Match the simulated trials that ran on the best side, whether by request or by default."""
    setup_ids = select(setups.c.id).where(setups.c.cell_kind == CellKind.SIMULATED).correlate(None)
    rehearsed_ids = select(objects.c.id).where(objects.c.source.in_(REHEARSED_SOURCES)).correlate(None)
    is_default = (
        table.c.setup_id.in_(setup_ids.where(setups.c.side.is_(None)))
        & table.c.object_id.in_(rehearsed_ids)
        & table.c.side.is_not(None)
    )
    return table.c.setup_id.in_(setup_ids.where(setups.c.side == "best")) | is_default


def _build_condition(name: str, filters: Filters, table: FromClause) -> ColumnElement[bool]:
    """Refer to other tables by subquery only, so that the indexes of `table` drive the query."""
    value = filters[name]
    counted_success = func.coalesce(table.c.operator_success, table.c.success)
    match name:
        case "since":
            return table.c.created_at >= value
        case "until":
            return table.c.created_at < value
        case "success":
            return counted_success == value
        case "failure_reason" if value == "overruled":
            return table.c.success & (table.c.operator_success == false())
        case "failure_reason":
            return ~counted_success & (table.c.failure_reason == value)
        case "side" if value == "best":
            return _build_best_side_condition(table)
        case "revision_rank":
            return _build_rank_condition(filters, table)
        case "counted":
            is_counted = trials.c.success.is_not(None) & ~build_repeat_condition(filters, across_copies=True)
            return is_counted if value else ~is_counted
    if name in table.c:
        return table.c[name] == value
    parent, foreign_key = (setups, table.c.setup_id) if name in setups.c else (objects, table.c.object_id)
    return foreign_key.in_(select(parent.c.id).where(parent.c[name] == value).correlate(None))
