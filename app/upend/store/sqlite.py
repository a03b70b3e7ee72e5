"""SQLite support: one file in WAL mode, a lock file against a second server, and backups."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import OperationalError

from upend.common.files import write_atomically
from upend.errors import ConflictError, InvalidInputError

_MAX_WAL_SIZE_BYTES = 2**26


def get_database_path(url: URL) -> Path:
    return Path(url.database or "").resolve()


def _create_engine(path: Path) -> Engine:
    engine = create_engine(URL.create("sqlite", database=str(path)), max_overflow=-1, hide_parameters=True)
    opened_stat = path.stat()

    @event.listens_for(engine, "do_connect")
    def require_same_file(*_: object) -> None:
        # SQLite would keep writing to a deleted file, and acknowledge commits that are lost.
        if not (path.exists() and os.path.samestat(opened_stat, path.stat())):
            cause = OSError(f"{path} was moved, deleted or replaced while it was served")
            raise OperationalError(None, None, cause)

    @event.listens_for(engine, "connect")
    def configure_connection(connection: sqlite3.Connection, _: object) -> None:
        # The driver's own transactions exclude reads and DDL, so a killed migration would be half done.
        connection.isolation_level = None
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA fullfsync = ON")  # on macOS, a plain sync stops at the drive's cache
        connection.execute(f"PRAGMA journal_size_limit = {_MAX_WAL_SIZE_BYTES}")

    @event.listens_for(engine, "begin")
    def begin_transaction(connection: Connection) -> None:
        require_same_file()
        options = connection.get_execution_options()
        if options.get("migrating"):
            # Altering a table drops and recreates it, and the drop would cascade.
            connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
        if "durable" in options:
            connection.exec_driver_sql(f"PRAGMA synchronous = {'FULL' if options['durable'] else 'NORMAL'}")
        # A writer that began as a reader would fail at once, not wait, if another program held the file.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if "durable" in options else "BEGIN")

    return engine


@contextmanager
def open_engines(url: URL) -> Iterator[tuple[Engine, Engine]]:
    """Yield the read and write engines, which are one engine, while holding the lock file."""
    path = get_database_path(url)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(f"{path}.lock").acquire(blocking=False)
    except Timeout as error:
        raise ConflictError(
            "database_in_use",
            f"Another Upend server is using {path}. Stop it, or give this one its own --data-dir.",
        ) from error
    with lock:
        if not path.exists():
            path.touch()
        engine = _create_engine(path)
        try:
            yield engine, engine
        finally:
            engine.dispose()


def create_backup(source: Path, target: Path) -> None:
    """Write one snapshot of `source` to `target` atomically, without blocking a server that is writing."""
    if not source.is_file():
        raise InvalidInputError("no_database", f"There is no store at {source}. Give its --data-dir.")
    # SQLite would replay another database's leftover write-ahead log into the copy.
    for existing_path in filter(Path.exists, (target, Path(f"{target}-wal"))):
        raise ConflictError(
            "backup_exists", f"{existing_path} exists, and is never overwritten. Name a new file."
        )
    target.parent.mkdir(parents=True, exist_ok=True)

    def copy_snapshot(temporary_path: Path) -> None:
        with closing(sqlite3.connect(f"{source.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            # This fails for a database that is not Upend's.
            connection.execute("SELECT 1 FROM alembic_version, trials LIMIT 1")
            connection.execute("VACUUM INTO ?", [str(temporary_path)])

    try:
        write_atomically(target, copy_snapshot)
    except sqlite3.Error as error:
        raise InvalidInputError("backup_failed", f"{source} was not copied: {error}.") from error
