"""The server passes its own connection. The `alembic` command opens the database in alembic.ini."""

from alembic import context
from sqlalchemy import Connection, create_engine

from upend.store.tables import metadata


def apply_migrations(connection: Connection) -> None:
    context.configure(connection, target_metadata=metadata, render_as_batch=True, transactional_ddl=True)
    with context.begin_transaction():
        context.run_migrations()


if "connection" in context.config.attributes:
    apply_migrations(context.config.attributes["connection"])
else:
    with create_engine(context.config.get_main_option("sqlalchemy.url")).begin() as connection:
        apply_migrations(connection)
