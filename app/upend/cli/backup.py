"""`upend backup`."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from upend.cli.serve import Serve, make_setting_flag
from upend.errors import InvalidInputError


@dataclass(frozen=True, kw_only=True)
class Backup:
    """Copy a SQLite store, even while it is served. To restore, put the copy in a new DIR as upend.db."""

    to: Annotated[Positional[Path], arg(metavar="FILE")]
    """A new file, or an existing directory in which to create a timestamped file."""
    data_dir: Annotated[Path | None, make_setting_flag("DIR", "DATA_DIR")] = None
    """The directory of the database: ./upend-data by default."""
    database_url: Annotated[str | None, make_setting_flag("URL", "DATABASE_URL")] = None
    """A database file elsewhere, as sqlite:///path/to/upend.db."""

    def run_command(self) -> None:
        from upend.store import sqlite
        from upend.store.database import parse_database_url

        url = parse_database_url(
            Serve(data_dir=self.data_dir, database_url=self.database_url)
            .build_settings()
            .resolved_database_url
        )
        if url.drivername != "sqlite":
            raise InvalidInputError("not_sqlite", "This copies SQLite stores. For PostgreSQL, use pg_dump.")
        backup_path = (
            self.to / f"upend-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.db" if self.to.is_dir() else self.to
        )
        database_path = sqlite.get_database_path(url)
        sqlite.create_backup(database_path, backup_path)
        print(f"Copied {database_path} to {backup_path} ({backup_path.stat().st_size / 1e6:.1f} MB).")


Command = Backup
