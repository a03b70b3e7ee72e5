"""Objects: creation from a size, a depth image or a mesh, and their life cycle."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from upend.api import forms
from upend.api.dependencies import DECODING_SLOT, NO_QUERY, IdempotencyKey, ServiceDep
from upend.api.queries import SINGLE_VALUES
from upend.schemas.common import Page
from upend.schemas.objects import Object, ObjectChange, ObjectFromSize, ObjectQuery
from upend.service.objects import catalog

router = APIRouter(prefix="/v1/objects", tags=["objects"], dependencies=[SINGLE_VALUES])


class PngResponse(Response):
    media_type = "image/png"


@router.post("", status_code=201, dependencies=[NO_QUERY])
def create_object(
    service: ServiceDep, body: ObjectFromSize, idempotency_key: IdempotencyKey = None
) -> Object:
    """Create a primitive of a known size. Its features come from one rendered, noisy depth image."""
    return catalog.create_object_from_size(service, body, idempotency_key)


@router.post("/from-depth", status_code=201, dependencies=[NO_QUERY, DECODING_SLOT])
def create_object_from_depth(
    service: ServiceDep, form: forms.DepthObjectFormBody, idempotency_key: IdempotencyKey = None
) -> Object:
    """Create an object from one depth image, which gives its simulated twin and its features."""
    upload = form.read_upload()
    return catalog.create_object_from_depth(
        service, upload, form.name or upload.filename, form.mass_kg, idempotency_key
    )


@router.post("/from-mesh", status_code=201, dependencies=[NO_QUERY, DECODING_SLOT])
def create_object_from_mesh(
    service: ServiceDep, form: forms.MeshObjectFormBody, idempotency_key: IdempotencyKey = None
) -> Object:
    """Create an object from a mesh file. Its simulated twin is a set of convex parts, laid flat."""
    content = form.mesh.file.read()
    filename = forms.sanitize_filename(form.mesh)
    name = form.name or filename
    return catalog.create_object_from_mesh(
        service, content, filename, form.unit, name, form.mass_kg, idempotency_key
    )


@router.get("")
def list_objects(service: ServiceDep, query: Annotated[ObjectQuery, Query()]) -> Page[Object]:
    """List objects, newest first, one page at a time."""
    return catalog.list_objects(service, query)


@router.get("/{object_id}", dependencies=[NO_QUERY])
def get_object(service: ServiceDep, object_id: str) -> Object:
    """Return the latest revision of an object, with its size, mass, sides and features."""
    return catalog.get_object(service, object_id)


@router.get("/{object_id}/preview.png", response_class=PngResponse, dependencies=[NO_QUERY, DECODING_SLOT])
def get_preview(service: ServiceDep, object_id: str) -> Response:
    """Return a PNG height map that shows which points were segmented as the object."""
    return PngResponse(catalog.render_object_preview(service, object_id))


@router.patch("/{object_id}", dependencies=[NO_QUERY])
def change_object(service: ServiceDep, object_id: str, body: ObjectChange) -> Object:
    """Change an object's name or mass.

    A change of mass creates a revision. Trials keep the revision that they were submitted with.
    """
    return catalog.update_object(service, object_id, body)


@router.delete("/{object_id}", status_code=204, dependencies=[NO_QUERY])
def delete_object(service: ServiceDep, object_id: str) -> None:
    """Delete an object, or archive it if it has trials."""
    catalog.delete_object(service, object_id)
