"""Running counts of ended trials, so that a success table need not read the trials themselves.

Of the finished trials that share a setup, an object revision and a seed, the first queued is in `number` and
the others are in `repeats`, each under its own outcome.
"""

import json
from collections.abc import Sequence
from itertools import batched

from sqlalchemy import ColumnElement, Connection, bindparam, case, func, insert, select, update

from upend.store.filters import build_repeat_condition
from upend.store.queries import Query
from upend.store.tables import tallies, trials

GROUP_COLUMNS = ("setup_id", "object_id", "object_revision")
OUTCOME_COLUMNS = (
    "status",
    "success",
    "operator_success",
    "failure_reason",
    "score",
    "side",
    "force_limit_n",
    "failure_cause",
)

_BATCH_SIZE = 2000
_KEY_COLUMNS = trials.c[*GROUP_COLUMNS, *OUTCOME_COLUMNS]
_IS_REPEAT = build_repeat_condition({}, across_copies=False)
_GROUP_COUNTS_QUERY = select(*_KEY_COLUMNS, func.count(), func.sum(case((_IS_REPEAT, 1), else_=0))).group_by(
    *_KEY_COLUMNS
)
_EXISTING_KEYS_QUERY = select(tallies.c.key).where(tallies.c.key.in_(bindparam("keys", expanding=True)))
_INCREMENT_STATEMENT = (
    update(tallies)
    .where(tallies.c.key == bindparam("tally_key"))
    .values(
        number=tallies.c.number + bindparam("number_change"),
        repeats=tallies.c.repeats + bindparam("repeats_change"),
    )
)


def update_outcome_counts(db: Connection, condition: ColumnElement[bool], sign: int = 1) -> None:
    """Add the trials that have just ended, or with a `sign` of -1 subtract those about to change."""
    for groups in db.execute(_GROUP_COUNTS_QUERY.where(condition)).partitions(_BATCH_SIZE):
        _increment_tallies(
            db, [(key, sign * (total - repeats), sign * repeats) for *key, total, repeats in groups]
        )
    displaced_seqs = [seq for seq in db.scalars(_select_displaced_seqs(condition)) if seq is not None]
    for batch in batched(displaced_seqs, _BATCH_SIZE, strict=False):
        displaced = db.execute(
            select(*_KEY_COLUMNS, func.count()).where(trials.c.seq.in_(batch)).group_by(*_KEY_COLUMNS)
        )
        _increment_tallies(db, [(key, -sign * total, sign * total) for *key, total in displaced])


def _select_displaced_seqs(condition: ColumnElement[bool]) -> Query:
    """Select, for each counted trial in `condition`, the `seq` of the trial that it displaces, or null."""
    later = trials.alias()
    previously_counted = select(func.min(later.c.seq)).where(
        *(later.c[name] == trials.c[name] for name in (*GROUP_COLUMNS, "seed")),
        later.c.seq > trials.c.seq,
        later.c.success.is_not(None),
        later.c.seq.not_in(select(trials.c.seq).where(condition).correlate(None)),
    )
    is_first = trials.c.success.is_not(None) & ~_IS_REPEAT
    seq = previously_counted.correlate(trials).scalar_subquery()
    return select(seq).select_from(trials).where(condition, is_first)


def _increment_tallies(db: Connection, changes: Sequence[tuple[list[object], int, int]]) -> None:
    """Apply `(key values, change of number, change of repeats)`, adding the tallies that do not exist."""
    keys = {json.dumps(values): values for values, _, _ in changes}
    if missing_keys := keys.keys() - set(db.scalars(_EXISTING_KEYS_QUERY, {"keys": list(keys)})):
        records = [
            dict(zip((*GROUP_COLUMNS, *OUTCOME_COLUMNS), keys[key], strict=True), key=key)
            for key in missing_keys
        ]
        db.execute(insert(tallies), records)
    parameters = [
        {"tally_key": key, "number_change": number, "repeats_change": repeats}
        for key, (_, number, repeats) in zip(keys, changes, strict=True)
    ]
    db.execute(_INCREMENT_STATEMENT, parameters)
