"""The sides that rehearsals chose, by object revision and setup."""

from sqlalchemy import Connection, insert, select

from upend.store.tables import best_sides


def find_best_side(db: Connection, object_id: str, revision: int, setup_hash: str) -> int | None:
    query = select(best_sides.c.side).filter_by(object_id=object_id, revision=revision, setup_hash=setup_hash)
    return db.scalar(query)


def save_best_side(db: Connection, object_id: str, revision: int, setup_hash: str, side: int) -> int:
    """Store `side` unless a concurrent rehearsal has stored one, and return the stored side."""
    if (stored_side := find_best_side(db, object_id, revision, setup_hash)) is not None:
        return stored_side
    db.execute(
        insert(best_sides).values(object_id=object_id, revision=revision, setup_hash=setup_hash, side=side)
    )
    return side
