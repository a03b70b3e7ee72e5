"""Selection of typed rows: a row type's field names choose the columns, so the two cannot disagree."""

from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Executable, FromClause, Select, select

Query = Select[*tuple[Any, ...]]


def select_fields(row_type: type[NamedTuple], *tables: FromClause, **columns: ColumnElement[Any]) -> Query:
    """Select each field of `row_type` from `columns`, or else from the first of `tables` that has it."""
    available: dict[str, ColumnElement[Any]] = {
        column.name: column for table in reversed(tables) for column in table.c
    }
    available |= {name: column.label(name) for name, column in columns.items()}
    return select(*(available[name] for name in row_type._fields))


def fetch_rows[Row: NamedTuple](db: Connection, row_type: type[Row], query: Executable) -> list[Row]:
    """Return the result of `query`, whose columns are the fields of `row_type` in order."""
    return [row_type._make(values) for values in db.execute(query).all()]


def fetch_first_row[Row: NamedTuple](db: Connection, row_type: type[Row], query: Executable) -> Row | None:
    values = db.execute(query).first()
    return None if values is None else row_type._make(values)
