"""Measuring and registering objects."""

from collections.abc import Iterator
from typing import Any, TypedDict, Unpack

from numpy.typing import ArrayLike, NDArray

from upend.client.arguments import (
    DepthOptions,
    FilePath,
    ResourceRef,
    build_depth_form,
    drop_none_values,
    read_upload_file,
    to_json_value,
    to_path_segment,
)
from upend.client.base import BaseClient
from upend.schemas.common import Page
from upend.schemas.objects import Object
from upend.schemas.skills import ObjectFeatures


class ObjectChanges(TypedDict, total=False):
    name: str
    mass_kg: float | None


def _get_object_path(reference: ResourceRef) -> str:
    return f"/v1/objects/{to_path_segment(reference)}"


class ObjectsMixin(BaseClient):
    def features(
        self,
        depth: FilePath | NDArray[Any],
        camera: FilePath | ArrayLike | None = None,
        **options: Unpack[DepthOptions],
    ) -> ObjectFeatures:
        """Measure the object in a depth image, and store nothing. `camera` is a file or a 3 x 3 matrix."""
        form = build_depth_form(depth, camera, options)
        return self._request_model(ObjectFeatures, "POST", "/v1/features", **form)

    def add_object(
        self,
        shape: str,
        size_m: ArrayLike,
        *,
        name: str | None = None,
        mass_kg: float | None = None,
        idempotency_key: str | None = None,
    ) -> Object:
        """Create a primitive from its length, width and height in metres, as it lies on the table."""
        body = drop_none_values({"shape": shape, "size_m": size_m, "name": name, "mass_kg": mass_kg})
        return self._create_resource(Object, "/v1/objects", idempotency_key, json=body)

    def add_object_from_depth(
        self,
        depth: FilePath | NDArray[Any],
        camera: FilePath | ArrayLike | None = None,
        *,
        name: str | None = None,
        mass_kg: float | None = None,
        idempotency_key: str | None = None,
        **options: Unpack[DepthOptions],
    ) -> Object:
        """Create an object from a depth image, given as a file or an array. See `features`."""
        form = build_depth_form(depth, camera, {**options, "name": name, "mass_kg": mass_kg})
        return self._create_resource(Object, "/v1/objects/from-depth", idempotency_key, **form)

    def add_object_from_mesh(
        self,
        mesh: FilePath,
        *,
        unit: str | None = None,
        name: str | None = None,
        mass_kg: float | None = None,
        idempotency_key: str | None = None,
    ) -> Object:
        """Create an object from a mesh file whose coordinates are in `unit`, such as "mm"."""
        data = to_json_value(drop_none_values({"unit": unit, "name": name, "mass_kg": mass_kg}))
        form = {"files": {"mesh": read_upload_file(mesh)}, "data": data}
        return self._create_resource(Object, "/v1/objects/from-mesh", idempotency_key, **form)

    def objects(self, *, archived: bool = False, suite: str | None = None) -> Iterator[Object]:
        """Iterate over the objects, newest first, fetching one page at a time."""
        return self._fetch_all_items(Page[Object], "/v1/objects", {"archived": archived, "suite": suite})

    def get_object(self, subject: ResourceRef) -> Object:
        return self._get_model(Object, _get_object_path(subject))

    def preview(self, subject: ResourceRef) -> bytes:
        """Return a PNG height map that shows which points were segmented as the object."""
        return self._transport.send_request("GET", f"{_get_object_path(subject)}/preview.png")

    def update_object(self, subject: ResourceRef, **changes: Unpack[ObjectChanges]) -> Object:
        """Change the name or mass. A new mass creates a revision; with None, each trial samples one."""
        return self._request_model(Object, "PATCH", _get_object_path(subject), json=changes)

    def delete_object(self, subject: ResourceRef) -> None:
        """Delete an object, or archive it if it has trials."""
        self._transport.send_request("DELETE", _get_object_path(subject))
