"""PostgreSQL support: detection of lost connections, and an advisory lock against a second server."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import OperationalError

from upend.errors import ConflictError, InvalidInputError

_ADVISORY_LOCK_ID = int.from_bytes(b"upend")
_READER_POOL_SIZE = 8
_READER_POOL_OVERFLOW = 16
# Without these, a dropped link blocks a request for 15 minutes. The URL may override each.
_CONNECTION_DEFAULTS = {
    "application_name": "upend",
    "connect_timeout": "5",
    "tcp_user_timeout": "15000",
    "keepalives_idle": "5",
    "keepalives_interval": "5",
    "keepalives_count": "2",
}
# If this host loses power, the database must detect it and release the lock for the next start.
_WRITER_SETTINGS_SQL = """
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SET LOCAL lock_timeout = '3s'
"""


def _create_engine(url: URL, **pool_options: int) -> Engine:
    url = url.set(drivername="postgresql+psycopg", query=_CONNECTION_DEFAULTS | dict(url.query))
    # A transaction sees one snapshot, as in SQLite. With a single writer, none can fail to serialise.
    return create_engine(
        url,
        isolation_level="REPEATABLE READ",
        pool_pre_ping=True,
        hide_parameters=True,
        # A prepared statement keeps the plan that suited its tables when they were empty.
        connect_args={"prepare_threshold": None},
        **pool_options,
    )


@contextmanager
def open_engines(url: URL) -> Iterator[tuple[Engine, Engine]]:
    """Yield the read and write engines. The only writer holds the lock, so no write outlives it."""
    if not find_spec("psycopg"):
        raise InvalidInputError(
            "bad_database_url", "PostgreSQL needs Upend's `postgres` extra: pip install '.[postgres]'."
        )
    from psycopg.errors import LockNotAvailable

    readers = _create_engine(url, pool_size=_READER_POOL_SIZE, max_overflow=_READER_POOL_OVERFLOW)
    writer = _create_engine(url, pool_size=1, max_overflow=0)
    in_use_message = f"Another Upend server is using the database {url.database!r}"

    @event.listens_for(writer, "connect")
    def acquire_lock(connection: Any, _: object) -> None:
        connection.execute(_WRITER_SETTINGS_SQL)
        try:
            # This waits for `lock_timeout`, since a killed server's session does not end at once.
            connection.execute("SELECT pg_advisory_lock(%s)", [_ADVISORY_LOCK_ID])
        except LockNotAvailable:
            raise LockNotAvailable(in_use_message) from None
        connection.commit()

    @event.listens_for(writer, "begin")
    def set_commit_mode(connection: Connection) -> None:
        durable = connection.get_execution_options().get("durable", True)
        connection.exec_driver_sql(f"SET LOCAL synchronous_commit = {'on' if durable else 'off'}")

    try:
        try:
            writer.connect().close()
        except OperationalError as error:
            if isinstance(error.orig, LockNotAvailable):
                detail = f"{in_use_message}. Stop it, or give this one its own --database-url."
                raise ConflictError("database_in_use", detail) from error
            raise
        yield readers, writer
    finally:
        readers.dispose()
        writer.dispose()
