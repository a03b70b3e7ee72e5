"""Queries that insert and read evaluations."""

from typing import Any

from sqlalchemy import Connection, insert

from upend.common.enums import Status
from upend.errors import NotFoundError
from upend.store.pagination import fetch_page
from upend.store.queries import fetch_first_row, select_fields
from upend.store.rows import EvaluationRow
from upend.store.tables import evaluations, setups

_EVALUATION_QUERY = select_fields(EvaluationRow, evaluations, setups).select_from(evaluations.join(setups))


def insert_evaluation(db: Connection, **columns: Any) -> None:
    db.execute(insert(evaluations), {"status": Status.QUEUED, **columns})


def fetch_evaluation(db: Connection, evaluation_id: str) -> EvaluationRow:
    row = fetch_first_row(db, EvaluationRow, _EVALUATION_QUERY.where(evaluations.c.id == evaluation_id))
    if row is None:
        raise NotFoundError(
            "evaluation_not_found",
            f"No evaluation has the id {evaluation_id!r}. GET /v1/evaluations lists them.",
        )
    return row


def fetch_evaluation_page(
    db: Connection, status: Status | None, limit: int, cursor: int | None
) -> tuple[list[EvaluationRow], str | None]:
    query = _EVALUATION_QUERY if status is None else _EVALUATION_QUERY.where(evaluations.c.status == status)
    return fetch_page(db, EvaluationRow, query, evaluations, limit, cursor)
