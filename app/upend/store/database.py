"""Opening and migrating the database, which one server uses at a time, with durable commits."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.resources import files

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, exc, make_url

from upend.errors import InvalidInputError
from upend.store import postgresql, sqlite

TRANSIENT_DATABASE_ERRORS = (exc.OperationalError, exc.InterfaceError, exc.TimeoutError)
"""The database is full, locked or unreachable, so the same call may succeed later."""


def describe_database_error(error: Exception) -> str:
    """Return the first line of the driver's message, without the SQL statement."""
    return str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")


class Database:
    def __init__(self, readers: Engine, writer: Engine) -> None:
        self._readers = readers
        self._writer = writer
        self._write_lock = threading.Lock()

    def begin_read(self) -> AbstractContextManager[Connection]:
        """Return a connection that reads one snapshot."""
        return self._readers.connect()

    @contextmanager
    def begin_write(self, durable: bool = True) -> Iterator[Connection]:
        """Yield a transaction that commits on exit. Writers are serialised, so its reads stay valid.

        If not `durable`, the commit does not wait for the disk, and a power cut may undo it.
        """
        with self._write_lock, self._writer.connect() as db, db.execution_options(durable=durable).begin():
            yield db


def build_alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(files("upend") / "migrations").replace("%", "%%"))
    return config


def parse_database_url(url_text: str) -> URL:
    """Return the URL, with its driver name normalised to `sqlite` or `postgresql`."""
    try:
        url = make_url(url_text)
    except exc.ArgumentError, ValueError:
        url = URL.create("unknown")
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg") and "@" not in (url.host or ""):
        return url.set(drivername="postgresql")
    if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise InvalidInputError(
        "bad_database_url",
        "Give an SQLite file as sqlite:///path/to/upend.db, or PostgreSQL as "
        "postgresql://USER:PASSWORD@HOST/DATABASE, with any @ in the password written %40.",
    )


def _apply_migrations(writer: Engine) -> None:
    with writer.connect() as db, db.execution_options(durable=True, migrating=True).begin():
        command.upgrade(build_alembic_config(db), "head")
        if db.dialect.name == "sqlite":
            db.detach()  # Keep it out of the pool, since its foreign keys are disabled.


@contextmanager
def open_database(url_text: str) -> Iterator[Database]:
    url = parse_database_url(url_text)
    is_sqlite = url.drivername == "sqlite"
    display_name = sqlite.get_database_path(url) if is_sqlite else f"The PostgreSQL database {url.database!r}"
    with ExitStack() as stack:
        try:
            readers, writer = stack.enter_context((sqlite if is_sqlite else postgresql).open_engines(url))
            _apply_migrations(writer)
        except CommandError as error:
            raise InvalidInputError(
                "newer_schema",
                f"{display_name} was written by a newer Upend ({error}). Upgrade Upend to open it.",
            ) from error
        except exc.DBAPIError as error:
            raise InvalidInputError(
                "bad_database", f"{display_name} cannot be opened: {describe_database_error(error)}."
            ) from error
        yield Database(readers, writer)
