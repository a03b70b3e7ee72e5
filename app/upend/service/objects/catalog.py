"""Registering, reading and changing objects."""

import hashlib
from dataclasses import asdict, dataclass
from typing import Any

from upend.common.enums import ObjectSource
from upend.errors import ConflictError, InvalidInputError, TooLargeError
from upend.perception.io.depth_picture import render_depth_png
from upend.perception.io.upload import DepthUpload
from upend.schemas.cells import CaptureRequest
from upend.schemas.common import Page
from upend.schemas.objects import Object, ObjectChange, ObjectFromSize, ObjectQuery
from upend.schemas.skills import ObjectFeatures
from upend.service.cells.served_cell import ServedCell
from upend.service.context import Service
from upend.service.objects import captures
from upend.service.objects.features import (
    cache_features,
    cache_revised_features,
    encode_features,
    get_object_features,
    render_preview,
    upgrade_object,
)
from upend.service.objects.sides import describe_side
from upend.service.objects.upload_tasks import (
    MeasuredObject,
    format_size_mm,
    measure_image,
    measure_image_twin,
    measure_mesh,
    measure_solid,
)
from upend.service.trials.setups import hash_json
from upend.skills.features import add_assumed_mass
from upend.store import objects
from upend.store.idempotency import create_once, find_created_resource
from upend.store.rows import ObjectRow
from upend.task.objects import Solid, get_mass_range_kg

_PART_DECIMAL_COUNT = 5


@dataclass(frozen=True)
class _Upload:
    data: bytes
    camera: bytes | None
    options: dict[str, Any]

    def compute_digest(self) -> str:
        return hash_json(
            self.options, *(hashlib.sha256(file or b"").hexdigest() for file in (self.data, self.camera))
        )


def compute_image_features(service: Service, image: DepthUpload) -> ObjectFeatures:
    measurement = service.upload_pool.run_task(measure_image, image)
    return ObjectFeatures.model_validate(service.bundle.features(measurement))


def render_depth_picture(service: Service, image: DepthUpload) -> bytes:
    return service.upload_pool.run_task(render_depth_png, image)


def _register_object(
    service: Service,
    source: ObjectSource,
    name: str,
    measured: MeasuredObject,
    upload: _Upload | None,
    idempotency_key: str | None,
    request_hash: str | None = None,
) -> Object:
    """Store a measured object. All validation precedes this call, so a rejection stores nothing."""
    solid, features = measured.solid, encode_features(service.bundle, measured)
    if request_hash is None:
        request_hash = ""
        if idempotency_key:
            content = upload.compute_digest() if upload else [solid.shape, solid.size]
            request_hash = hash_json(name, solid.mass, content)

    def insert_object(object_id: str) -> None:
        objects.insert_object(db, object_id, solid, measured.sides, name=name, source=source)
        cache_features(db, service.bundle, object_id, 1, features)
        if upload:
            objects.insert_upload(db, object_id, upload.data, upload.camera, upload.options)

    with service.database.begin_write() as db:
        object_id = create_once(db, "obj", idempotency_key, request_hash, insert_object)
    return get_object(service, object_id)


def create_object_from_size(service: Service, request: ObjectFromSize, idempotency_key: str | None) -> Object:
    solid = Solid(request.shape, request.size_m, request.mass_kg)
    name = request.name or f"{solid.shape} {format_size_mm(solid)}"
    return _register_object(service, ObjectSource.SIZE, name, measure_solid(solid), None, idempotency_key)


def create_object_from_depth(
    service: Service, image: DepthUpload, name: str, mass_kg: float | None, idempotency_key: str | None
) -> Object:
    measurement = service.upload_pool.run_task(measure_image, image)
    shape = service.bundle.features(measurement).shape
    measured = service.upload_pool.run_task(measure_image_twin, measurement, shape, mass_kg)
    options = asdict(image)
    upload = _Upload(options.pop("depth"), options.pop("camera"), options)
    return _register_object(service, ObjectSource.DEPTH, name, measured, upload, idempotency_key)


def create_object_from_mesh(
    service: Service,
    data: bytes,
    filename: str,
    unit: str | None,
    name: str,
    mass_kg: float | None,
    idempotency_key: str | None,
) -> Object:
    measured = service.upload_pool.run_task(measure_mesh, data, filename, unit, mass_kg)
    upload = _Upload(data, None, {"filename": filename, "unit": unit})
    return _register_object(service, ObjectSource.MESH, name, measured, upload, idempotency_key)


def create_object_from_capture(
    service: Service, cell: ServedCell, request: CaptureRequest, idempotency_key: str | None
) -> Object:
    request_hash = hash_json(cell.name, request.model_dump())
    with service.database.begin_read() as db:
        existing_id = find_created_resource(db, "obj", idempotency_key, request_hash)
    if existing_id:  # Do not capture again: the object may have been grasped or removed since.
        return get_object(service, existing_id)
    capture = cell.capture_object(request.roi)
    shape = service.bundle.features(capture.measurement).shape
    measured = measure_image_twin(capture.measurement, shape, request.mass_kg)
    data, metadata = captures.serialize_capture(capture, cell.config.rig, request.roi)
    name = request.name or f"{measured.solid.shape} from {cell.name}"
    return _register_object(
        service,
        ObjectSource.CAPTURE,
        name,
        measured,
        _Upload(data, None, metadata),
        idempotency_key,
        request_hash,
    )


def _to_wire_object(service: Service, row: ObjectRow) -> Object:
    try:
        row = upgrade_object(service.database, service.bundle, row, service.upload_pool)
        features = get_object_features(service.database, service.bundle, row, service.upload_pool)
    except InvalidInputError, TooLargeError:
        # An image that only an earlier version accepted must not hide the object or fail its list.
        features = None
    solid = objects.to_solid(row)
    mass_range_kg = get_mass_range_kg(solid)
    if features is not None and row.mass_kg is None:
        features = add_assumed_mass(features, mass_range_kg, service.bundle.manifest.measured_range)
    return Object.model_validate(
        {
            **row._asdict(),
            "features": features,
            "mass_range_kg": mass_range_kg,
            "parts_m": [part.vertices_m.round(_PART_DECIMAL_COUNT).tolist() for part in solid.parts],
            "sides": [describe_side(solid, index, side) for index, side in enumerate(row.sides)],
        }
    )


def get_object(service: Service, object_id: str) -> Object:
    with service.database.begin_read() as db:
        row = objects.fetch_object(db, object_id, service.bundle.hash)
    return _to_wire_object(service, row)


def list_objects(service: Service, query: ObjectQuery) -> Page[Object]:
    with service.database.begin_read() as db:
        rows, cursor = objects.fetch_object_page(db, service.bundle.hash, **query.model_dump())
    return Page(items=[_to_wire_object(service, row) for row in rows], next_cursor=cursor)


def render_object_preview(service: Service, object_id: str) -> bytes:
    with service.database.begin_read() as db:
        row = objects.fetch_object(db, object_id, service.bundle.hash)
    return render_preview(service.database, row, service.upload_pool)


def _reject_suite_object(row: ObjectRow) -> None:
    if row.suite:
        raise ConflictError(
            "suite_object",
            f"The object {row.id} is fixed by the suite {row.suite!r}. Register one of your own.",
        )


def update_object(service: Service, object_id: str, request: ObjectChange) -> Object:
    with service.database.begin_write() as db:
        row = objects.fetch_object(db, object_id, service.bundle.hash)
        _reject_suite_object(row)
        if request.name:
            objects.rename_object(db, object_id, request.name)
        if "mass_kg" in request.model_fields_set and request.mass_kg != row.mass_kg:
            objects.insert_revision(db, object_id, row.revision + 1, request.mass_kg)
            cache_revised_features(db, service.bundle, row, request.mass_kg)
    return get_object(service, object_id)


def delete_object(service: Service, object_id: str) -> None:
    with service.database.begin_write() as db:
        _reject_suite_object(objects.fetch_object(db, object_id, service.bundle.hash))
        objects.delete_or_archive_object(db, object_id)
