"""The resource that each `Idempotency-Key` has created."""

from collections.abc import Callable

from sqlalchemy import Connection, insert, select

from upend.errors import InvalidInputError
from upend.store.tables import generate_id, get_utc_now, idempotency_keys


def find_created_resource(db: Connection, kind: str, key: str | None, request_hash: str) -> str | None:
    """Return the id that `key` created, or None. Raise if it came with another `request_hash`."""
    if key is None:
        return None
    stored_key = db.execute(
        select(idempotency_keys).where(idempotency_keys.c.kind == kind, idempotency_keys.c.key == key)
    ).first()
    if stored_key and stored_key.request_hash != request_hash:
        raise InvalidInputError(
            "idempotency_key_reused",
            f"This Idempotency-Key created {stored_key.resource_id} from a different request. Use a new key.",
        )
    return stored_key.resource_id if stored_key else None


def create_once(
    db: Connection, kind: str, key: str | None, request_hash: str, create_resource: Callable[[str], None]
) -> str:
    """Return the id that `key` created, or else call `create_resource` with a new id and return that."""
    if existing_id := find_created_resource(db, kind, key, request_hash):
        return existing_id
    resource_id = generate_id(kind)
    create_resource(resource_id)
    if key is not None:
        row = {"kind": kind, "key": key, "request_hash": request_hash, "resource_id": resource_id}
        db.execute(insert(idempotency_keys).values(**row, created_at=get_utc_now()))
    return resource_id
