"""Success tables: the grouping of trials into rows, and the summary of each row."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python
from sqlalchemy import Connection

from upend.common.enums import CellKind, Status
from upend.schemas.rates import Rate, RateQuery
from upend.schemas.trials import Setup
from upend.service.context import Service
from upend.service.statistics.counts import OutcomeCounts
from upend.service.statistics.distinct_objects import assign_distinct_ids
from upend.service.trials.filters import resolve_filters
from upend.service.trials.setups import get_max_drawn_mass_kg
from upend.store import rates, trials
from upend.store.filters import Filters
from upend.store.rows import OutcomeCountRow, RevisionRow
from upend.task.objects import compute_mass_range_kg

MAX_OBJECT_MIX_DIFFERENCE = 0.01
"""The total variation distance between two rows' shares of trials by object that leaves them comparable.

It bounds how much of the difference between their rates the objects can explain.
"""

type Revisions = Mapping[rates.RevisionKey, RevisionRow]


class _GroupKey(NamedTuple):
    """What distinguishes a row from the others of its setup. Keys that are not grouped by are empty."""

    shape: str
    object_name: str
    object_id: str
    revision_rank: int


@dataclass(frozen=True)
class _TableRow:
    key: _GroupKey
    setup: Setup
    filters: Filters
    tallies: Sequence[tuple[OutcomeCountRow, RevisionRow]]
    """Each with its object revision. Includes those that the outcome filters exclude."""


def compute_success_rates(service: Service, query: RateQuery) -> list[Rate]:
    with service.database.begin_read() as db:
        rows = _read_rows(db, resolve_filters(service, db, query), query.group_by.split(","))
    rows_by_comparison_key: dict[tuple[_GroupKey, str], list[_TableRow]] = defaultdict(list)
    for row in rows:
        shared_setup = row.setup.model_dump_json(exclude={"policy", "policy_version"})
        rows_by_comparison_key[row.key, shared_setup].append(row)
    summarized = []
    for policy_rows in rows_by_comparison_key.values():
        for row, is_comparable in zip(policy_rows, _check_same_objects(policy_rows), strict=True):
            if any(tally.is_match for tally, _ in row.tallies):
                order = row.setup.policy, row.setup.model_dump_json(), row.key
                summarized.append((order, _summarize_row(row, is_comparable)))
    return [rate for _, rate in sorted(summarized, key=lambda pair: pair[0])]


def _read_rows(db: Connection, filters: Filters, group_by: Sequence[str]) -> list[_TableRow]:
    tallies = rates.fetch_outcome_counts(db, filters)
    revisions = rates.fetch_revisions(db, {tally.object_id for tally in tallies})
    setups = {
        setup_id: Setup.model_validate(trials.fetch_setup(db, setup_id))
        for setup_id in {tally.setup_id for tally in tallies}
    }
    rows = []
    for (setup_id, key), group in _group_tallies(tallies, revisions, group_by).items():
        row_filters = _build_row_filters(filters, setup_id, key, group[0].object_revision)
        if copied_hashes := _find_copied_geometries(group, revisions):
            originals = [
                tally for tally in group if _get_revision(tally, revisions).geometry_hash not in copied_hashes
            ]
            group[:] = originals + rates.count_copy_outcomes(db, row_filters, copied_hashes)
        with_revisions = [(tally, _get_revision(tally, revisions)) for tally in group]
        rows.append(_TableRow(key, setups[setup_id], row_filters, with_revisions))
    return rows


def _get_revision(tally: OutcomeCountRow, revisions: Revisions) -> RevisionRow:
    return revisions[tally.object_id, tally.object_revision]


def _group_tallies(
    tallies: Sequence[OutcomeCountRow], revisions: Revisions, group_by: Sequence[str]
) -> dict[tuple[str, _GroupKey], list[OutcomeCountRow]]:
    """Group by setup id and key. An object's latest revision has rank 0, and the one before it rank 1."""
    by_revision: dict[tuple[str, str], dict[int, list[OutcomeCountRow]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for tally in tallies:
        by_revision[tally.setup_id, tally.object_id][tally.object_revision].append(tally)
    groups: dict[tuple[str, _GroupKey], list[OutcomeCountRow]] = defaultdict(list)
    for (setup_id, object_id), object_tallies in by_revision.items():
        for rank, revision_number in enumerate(sorted(object_tallies, reverse=True)):
            revision = revisions[object_id, revision_number]
            key = _GroupKey(
                shape=revision.shape if "shape" in group_by else "",
                object_name=revision.name if "object" in group_by else "",
                object_id=object_id if "object" in group_by else "",
                revision_rank=rank,
            )
            groups[setup_id, key] += object_tallies[revision_number]
    return groups


def _build_row_filters(filters: Filters, setup_id: str, key: _GroupKey, revision_number: int) -> Filters:
    """Narrow the table's `filters` to one row. `revision_number` is that of any object in it."""
    row_filters: dict[str, Any] = {**filters, "setup_id": setup_id}
    if key.shape:
        row_filters["shape"] = key.shape
    if key.object_id:
        row_filters["object_id"] = key.object_id
    if "object_id" in row_filters:
        row_filters["object_revision"] = revision_number
    elif "object_revision" not in filters:
        row_filters.setdefault("revision_rank", key.revision_rank)
    return row_filters


def _find_copied_geometries(tallies: Sequence[OutcomeCountRow], revisions: Revisions) -> set[str]:
    """Return the geometry hashes that two objects of equal mass share."""
    used = (revisions[key] for key in {(tally.object_id, tally.object_revision) for tally in tallies})
    copy_counts = Counter((revision.geometry_hash, revision.mass_kg) for revision in used)
    return {geometry_hash for (geometry_hash, _), copy_count in copy_counts.items() if copy_count > 1}


def _check_same_objects(rows: Sequence[_TableRow]) -> list[bool]:
    """Return for each row whether every other row with a rate spreads its trials over objects as it does."""
    if len(rows) == 1:
        return [True]
    distinct_ids = assign_distinct_ids(
        {revision.id: revision for row in rows for _, revision in row.tallies}.values()
    )
    mixes: list[Counter[tuple[str, float | None]]] = [Counter() for _ in rows]
    for row, mix in zip(rows, mixes, strict=True):
        for tally, revision in row.tallies:
            if tally.status == Status.FINISHED:
                mix[distinct_ids[revision.id], revision.mass_kg] += tally.number

    def is_same_mix(first: Counter[Any], second: Counter[Any]) -> bool:
        first_total, second_total = first.total(), second.total()
        if first is second or not first_total or not second_total:
            return True
        overlap = sum(min(count / first_total, second[key] / second_total) for key, count in first.items())
        return 1 - overlap <= MAX_OBJECT_MIX_DIFFERENCE

    return [all(is_same_mix(mix, other) for other in mixes) for mix in mixes]


def _compute_mass_range_kg(setup: Setup, revisions: Sequence[RevisionRow]) -> tuple[float, float] | None:
    """Return the lowest and highest mass that the trials could have, or None if one is unknown."""
    masses_kg: list[float] = []
    for revision in revisions:
        if revision.mass_kg is not None:
            masses_kg.append(revision.mass_kg)
        elif setup.cell_kind == CellKind.SIMULATED:
            max_mass_kg = get_max_drawn_mass_kg(setup.simulator_version)
            masses_kg += compute_mass_range_kg(revision.volume_m3, max_mass_kg)
        else:
            return None
    return (min(masses_kg), max(masses_kg)) if masses_kg else None


def _summarize_row(row: _TableRow, is_comparable: bool) -> Rate:
    matching = [(tally, revision) for tally, revision in row.tallies if tally.is_match]
    revisions = {revision.id: revision for _, revision in matching}
    counts = OutcomeCounts(row.setup.task)
    for tally, _ in matching:
        if tally.number:
            counts.add_trials(tally, tally.number)
    counted_revisions = [revisions[object_id] for object_id in counts.trials]
    finished_ids = {tally.object_id for tally, _ in matching if tally.status == Status.FINISHED}
    revision_numbers = {revision.revision for revision in revisions.values()}
    first = matching[0][1]
    is_simulated = row.setup.cell_kind == CellKind.SIMULATED
    return Rate(
        **vars(row.setup),
        **counts.get_summary_fields(assign_distinct_ids(counted_revisions)),
        shape=first.shape if row.key.object_id or row.key.shape else None,
        object=first.name if row.key.object_id else None,
        object_id=first.id if row.key.object_id else None,
        size_m=(first.size_m[0], first.size_m[1], first.size_m[2]) if row.key.object_id else None,
        object_revision=revision_numbers.pop() if len(revision_numbers) == 1 else None,
        recorded_side=counts.get_recorded_side(),
        objects=len(revisions),
        unfinished_objects=len(revisions) - len(finished_ids),
        same_objects=is_comparable,
        mass_range_kg=_compute_mass_range_kg(row.setup, counted_revisions),
        mass_drawn=is_simulated and any(revision.mass_kg is None for revision in counted_revisions),
        repeats=sum(tally.repeats for tally, _ in matching),
        filter=to_jsonable_python({**row.filters, "counted": True}),
    )
