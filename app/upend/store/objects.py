"""Objects, their revisions, their uploaded files and their cached features."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from functools import cache
from typing import Any

import numpy as np
from sqlalchemy import Connection, and_, delete, exists, insert, select, update

from upend.errors import NotFoundError
from upend.geometry.true_shape import TrueShape
from upend.store.geometry import compute_geometry_hash, compute_volume_m3
from upend.store.pagination import fetch_page
from upend.store.queries import Query, fetch_first_row, fetch_rows, select_fields
from upend.store.rows import ObjectRow, UploadRow
from upend.store.tables import features, get_utc_now, objects, revisions, trials, uploads
from upend.task.objects import Solid
from upend.task.sides import Side


@cache
def _select_objects(bundle: str, revision: int | None = None) -> Query:
    """Select objects at `revision`, by default their latest, with any features cached for `bundle`."""
    is_revision = and_(
        revisions.c.object_id == objects.c.id,
        revisions.c.revision == (objects.c.revision if revision is None else revision),
    )
    is_cached = and_(
        features.c.object_id == objects.c.id,
        features.c.revision == revisions.c.revision,
        features.c.bundle == bundle,
    )
    return select_fields(ObjectRow, revisions, objects, features, stored_sides=objects.c.sides).select_from(
        objects.join(revisions, is_revision).outerjoin(features, is_cached)
    )


def to_hull_solid(row: ObjectRow) -> Solid:
    """Return the object without its true shape, as simulator version 2 ran it."""
    length_m, width_m, height_m = row.size_m
    up_x, up_y, up_z = row.up
    vertices_m = None if row.vertices_m is None else np.array(row.vertices_m)
    return Solid(row.shape, (length_m, width_m, height_m), row.mass_kg, vertices_m, (up_x, up_y, up_z))


def to_solid(row: ObjectRow) -> Solid:
    """Return the object in its own frame, with its true shape."""
    solid = to_hull_solid(row)
    return solid if row.true_shape is None else replace(solid, true_shape=TrueShape.from_json(row.true_shape))


def _serialize_shape(solid: Solid, sides: Sequence[Side] | None) -> dict[str, Any]:
    """Return the columns that depend on the true shape, other than `geometry_hash`."""
    return {
        "true_shape": solid.true_shape and solid.true_shape.to_json(),
        "volume_m3": compute_volume_m3(solid),
        "sides": None if sides is None else [asdict(side) for side in sides],
        "can_stand": None if sides is None else bool(sides),
    }


def insert_object(
    db: Connection, object_id: str, solid: Solid, sides: Sequence[Side] | None = None, **columns: Any
) -> None:
    """Insert revision 1. Omit `sides` for a suite's object, whose only side is its -x end."""
    geometry = {
        "shape": solid.shape,
        "size_m": [float(side_m) for side_m in solid.size],
        "up": [float(component) for component in solid.up],
        "vertices_m": None if solid.vertices is None else solid.vertices.tolist(),
        "geometry_hash": compute_geometry_hash(solid),
        **_serialize_shape(solid, sides),
    }
    db.execute(
        insert(objects), {"id": object_id, "revision": 1, "created_at": get_utc_now(), **geometry, **columns}
    )
    db.execute(insert(revisions), {"object_id": object_id, "revision": 1, "mass_kg": solid.mass})


def upgrade_object(db: Connection, object_id: str, solid: Solid, sides: Sequence[Side]) -> None:
    """Store the true shape and sides of an object from 0.1.0, unless another thread has stored them first.

    `geometry_hash` is unchanged, so that its trials stay pooled with those of its copies.
    """
    is_pending = and_(objects.c.id == object_id, objects.c.sides.is_(None))
    db.execute(update(objects).where(is_pending).values(_serialize_shape(solid, sides)))


def fetch_objects(
    db: Connection, object_ids: Collection[str], bundle: str, revision: int | None = None
) -> list[ObjectRow]:
    """Return the objects in the order of `object_ids`, at `revision` or else at their latest."""
    query = _select_objects(bundle, revision).where(objects.c.id.in_(object_ids))
    rows_by_id = {row.id: row for row in fetch_rows(db, ObjectRow, query)}
    for object_id in object_ids:
        if object_id in rows_by_id:
            continue
        if revision is None:
            raise NotFoundError(
                "object_not_found", f"No object has the id {object_id!r}. GET /v1/objects lists them."
            )
        latest = fetch_object(db, object_id, bundle).revision
        raise NotFoundError(
            "revision_not_found", f"The object {object_id} has revisions 1 to {latest}, not {revision}."
        )
    return [rows_by_id[object_id] for object_id in object_ids]


def fetch_object(db: Connection, object_id: str, bundle: str, revision: int | None = None) -> ObjectRow:
    return fetch_objects(db, [object_id], bundle, revision)[0]


def fetch_suite_object_ids(db: Connection, suite: str) -> set[str]:
    return set(db.scalars(select(objects.c.id).where(objects.c.suite == suite)))


def fetch_object_page(
    db: Connection, bundle: str, suite: str | None, archived: bool, limit: int, cursor: int | None
) -> tuple[list[ObjectRow], str | None]:
    is_listed = objects.c.archived_at.is_not(None) if archived else objects.c.archived_at.is_(None)
    return fetch_page(
        db,
        ObjectRow,
        _select_objects(bundle).where(objects.c.suite == suite, is_listed),
        objects,
        limit,
        cursor,
    )


def rename_object(db: Connection, object_id: str, name: str) -> None:
    db.execute(update(objects).where(objects.c.id == object_id).values(name=name))


def insert_revision(db: Connection, object_id: str, revision: int, mass_kg: float | None) -> None:
    db.execute(insert(revisions).values(object_id=object_id, revision=revision, mass_kg=mass_kg))
    db.execute(update(objects).where(objects.c.id == object_id).values(revision=revision))


def delete_or_archive_object(db: Connection, object_id: str) -> None:
    """Delete the object, or archive it if a trial refers to it."""
    is_object = objects.c.id == object_id
    if db.scalar(select(exists().where(trials.c.object_id == object_id))):
        db.execute(
            update(objects)
            .where(is_object, objects.c.archived_at.is_(None))
            .values(archived_at=get_utc_now())
        )
    else:
        db.execute(delete(objects).where(is_object))


def insert_upload(
    db: Connection, object_id: str, data: bytes, camera: bytes | None, options: dict[str, Any]
) -> None:
    db.execute(insert(uploads).values(object_id=object_id, data=data, camera=camera, options=options))


def fetch_upload(db: Connection, object_id: str) -> UploadRow:
    [row] = fetch_rows(
        db, UploadRow, select_fields(UploadRow, uploads).where(uploads.c.object_id == object_id)
    )
    return row


def cache_features(
    db: Connection,
    object_id: str,
    revision: int,
    bundle: str,
    values: dict[str, Any],
    side_values: list[dict[str, Any]],
) -> None:
    """Store the features, unless another thread has cached them first or the object has been deleted."""
    row = fetch_first_row(db, ObjectRow, _select_objects(bundle, revision).where(objects.c.id == object_id))
    if row is None or row.side_features is not None:
        return
    key = {"object_id": object_id, "revision": revision, "bundle": bundle}
    if row.features is not None:
        db.execute(delete(features).filter_by(**key))
    db.execute(insert(features), {**key, "features": values, "side_features": side_values})
