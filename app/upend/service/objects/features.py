"""A stored object's sides, and its features under a bundle: computed at first use, then cached."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from sqlalchemy import Connection

from upend.common.enums import ObjectSource
from upend.errors import InvalidInputError
from upend.perception.io.preview import render_preview_png
from upend.perception.measurement.result import HEIGHT_MAP_SIZE_PX, Measurement
from upend.service.objects.upload_pool import UploadPool
from upend.service.objects.upload_tasks import (
    MeasuredObject,
    measure_solid,
    measure_stored_twin,
    render_stored_preview,
    restore_true_shape,
)
from upend.sim.camera import render_and_measure
from upend.sim.sides import find_sides
from upend.skills.bundle import Bundle
from upend.skills.features import Features
from upend.store import objects
from upend.store.database import Database
from upend.store.rows import ObjectRow
from upend.task.objects import Solid
from upend.task.sides import orient_solid

_IMAGE_SOURCES = (ObjectSource.DEPTH, ObjectSource.CAPTURE)


def restore_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert top-level lists back to the tuples that they were before JSON serialization."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}


def _bind_upload[Result](
    task: Callable[..., Result], database: Database, row: ObjectRow
) -> Callable[[], Result]:
    """Read the object's stored upload, and bind it to the arguments of `task`."""
    with database.begin_read() as db:
        upload = objects.fetch_upload(db, row.id)
    return partial(task, row.source, upload.data, upload.camera, restore_tuples(upload.options))


def render_preview(database: Database, row: ObjectRow, upload_pool: UploadPool) -> bytes:
    """Return a PNG of the user's own image where there is one, and otherwise of a rendered one."""
    if row.source in _IMAGE_SOURCES:
        return upload_pool.run_deferred(lambda: _bind_upload(render_stored_preview, database, row))
    return render_preview_png(render_and_measure(objects.to_solid(row)))


def upgrade_object(database: Database, bundle: Bundle, row: ObjectRow, upload_pool: UploadPool) -> ObjectRow:
    """Return `row` with its true shape and sides, which are computed and stored if 0.1.0 stored the object.

    Call it outside any transaction.
    """
    if not row.needs_upgrade:
        return row
    solid = objects.to_solid(row)
    if solid.vertices is not None:
        task = partial(restore_true_shape, solid)
        # An upload that only 0.1.0 accepted keeps its hull.
        with suppress(InvalidInputError):
            solid = upload_pool.run_deferred(lambda: _bind_upload(task, database, row))
    sides = find_sides(solid)
    with database.begin_write() as db:
        objects.upgrade_object(db, row.id, solid, sides)
        return objects.fetch_object(db, row.id, bundle.hash, row.revision)


def fetch_upgraded_objects(
    database: Database, bundle: Bundle, object_ids: Collection[str], upload_pool: UploadPool
) -> list[ObjectRow]:
    """Return `upgrade_object` of the latest revision of each object. Call it outside any transaction."""
    with database.begin_read() as db:
        rows = objects.fetch_objects(db, object_ids, bundle.hash)
    return [upgrade_object(database, bundle, row, upload_pool) for row in rows]


def encode_features(bundle: Bundle, measured: MeasuredObject) -> list[Features]:
    """Return the features in the object's own frame, followed by those of each side."""
    measurements = (measured.measurement, *measured.side_measurements)
    features = {each: bundle.features(each, measured.solid.mass) for each in set(measurements)}
    return [features[each] for each in measurements]


def cache_features(
    db: Connection, bundle: Bundle, object_id: str, revision: int, features: list[Features]
) -> None:
    """Store a result of `encode_features`."""
    values, *side_values = map(asdict, features)
    objects.cache_features(db, object_id, revision, bundle.hash, values, side_values)


def _read_cached_features(row: ObjectRow) -> list[Features] | None:
    if row.features is None or row.side_features is None:
        return None
    return [Features(**restore_tuples(values)) for values in (row.features, *row.side_features)]


def _revise_mass(
    bundle: Bundle, cached: Features, old_mass_kg: float | None, new_mass_kg: float | None
) -> Features:
    # Mass affects only the range check, which reads the size and no image.
    size_only = Measurement(
        np.zeros((HEIGHT_MAP_SIZE_PX, HEIGHT_MAP_SIZE_PX), np.float32),
        cached.size_m,
        np.array([cached.width_profile_m, cached.height_profile_m]),
        cached.is_disc,
    )
    old_check, new_check = bundle.features(size_only, old_mass_kg), bundle.features(size_only, new_mass_kg)
    image_warnings = [warning for warning in cached.warnings if warning not in old_check.warnings]
    return replace(cached, in_range=new_check.in_range, warnings=(*image_warnings, *new_check.warnings))


def cache_revised_features(db: Connection, bundle: Bundle, row: ObjectRow, mass_kg: float | None) -> None:
    """Cache the features of the revision after `row`, which differs only in mass, without measuring again."""
    if cached := _read_cached_features(row):
        revised = [_revise_mass(bundle, features, row.mass_kg, mass_kg) for features in cached]
        cache_features(db, bundle, row.id, row.revision + 1, revised)


def _measure_stored_object(database: Database, row: ObjectRow, upload_pool: UploadPool) -> MeasuredObject:
    solid = objects.to_solid(row)
    if row.source in _IMAGE_SOURCES:
        task = partial(measure_stored_twin, solid, row.sides)
        return upload_pool.run_deferred(lambda: _bind_upload(task, database, row))
    if row.source == ObjectSource.MESH:
        return upload_pool.run_task(measure_solid, solid, row.sides)
    # A primitive takes milliseconds, so it does not wait behind uploads.
    return measure_solid(solid, row.sides)


def _get_all_features(
    database: Database, bundle: Bundle, row: ObjectRow, upload_pool: UploadPool
) -> list[Features]:
    """Return `encode_features` of an upgraded `row`, from the cache if it is there."""
    if cached := _read_cached_features(row):
        return cached
    features = encode_features(bundle, _measure_stored_object(database, row, upload_pool))
    with database.begin_write() as db:
        cache_features(db, bundle, row.id, row.revision, features)
    return features


def get_object_features(
    database: Database, bundle: Bundle, row: ObjectRow, upload_pool: UploadPool
) -> Features:
    """Return the object-frame features of the revision in `row`, which was read for `bundle`."""
    row = upgrade_object(database, bundle, row, upload_pool)
    return _get_all_features(database, bundle, row, upload_pool)[0]


def get_oriented_objects(
    database: Database, bundle: Bundle, row: ObjectRow, upload_pool: UploadPool
) -> list[tuple[Solid, Features]]:
    """Return the solid and its features in the frame of each side, in index order.

    `row` is the revision, and was read for `bundle`. Call it outside any transaction.
    """
    row = upgrade_object(database, bundle, row, upload_pool)
    solid = objects.to_solid(row)
    _, *side_features = _get_all_features(database, bundle, row, upload_pool)
    return [
        (orient_solid(solid, side), features) for side, features in zip(row.sides, side_features, strict=True)
    ]
