"""Newest-first pages that stay stable while rows are added."""

from sqlalchemy import Connection, Table

from upend.store.queries import Query, fetch_rows
from upend.store.rows import EvaluationRow, ObjectRow, TrialRow


def build_page_query(query: Query, table: Table, limit: int, cursor: int | None) -> Query:
    """Restrict `query` to one page, plus one row that shows whether another page follows."""
    if cursor is not None:
        query = query.where(table.c.seq < cursor)
    return query.order_by(table.c.seq.desc()).limit(limit + 1)


def fetch_page[Item: (EvaluationRow, ObjectRow, TrialRow)](
    db: Connection, row_type: type[Item], query: Query, table: Table, limit: int, cursor: int | None
) -> tuple[list[Item], str | None]:
    """Return at most `limit` rows, and the cursor of the next page if there is one."""
    rows = fetch_rows(db, row_type, build_page_query(query, table, limit, cursor))
    return rows[:limit], str(rows[limit - 1].seq) if len(rows) > limit else None
