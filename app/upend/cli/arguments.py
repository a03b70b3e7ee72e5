"""The flags that describe an object."""

import hashlib
import json
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from tyro.conf import arg

from upend.errors import InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from upend.client import Client

MESH_SUFFIXES = (".stl", ".obj", ".ply", ".glb", ".gltf", ".off", ".step", ".stp")
"""Includes formats that the server rejects, because its error names the format to export instead."""


def make_optional_flag(metavar: str) -> Any:
    """Return a flag's tyro annotation. Without it, the help shows an optional value as {None}|TYPE."""
    return arg(metavar=metavar, help_behavior_hint="")


def get_given_flags(command: Any, group: type) -> dict[str, Any]:
    """Return the fields of the dataclass `group` whose values in `command` are not None."""
    values = {field.name: getattr(command, field.name) for field in fields(group)}
    return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class DepthFlags:
    camera: Annotated[Path | None, make_optional_flag("FILE")] = None
    """The depth image's intrinsics, in place of --fx, --fy, --cx and --cy."""
    fx: Annotated[float | None, make_optional_flag("PIXELS")] = None
    """The horizontal focal length."""
    fy: Annotated[float | None, make_optional_flag("PIXELS")] = None
    """The vertical focal length."""
    cx: Annotated[float | None, make_optional_flag("PIXELS")] = None
    """The principal point's column."""
    cy: Annotated[float | None, make_optional_flag("PIXELS")] = None
    """The principal point's row."""
    depth_scale: Annotated[float | None, make_optional_flag("METRES")] = None
    """Metres per unit of depth."""
    roi: Annotated[str | None, make_optional_flag("X0,Y0,X1,Y1")] = None
    """A box around the object to measure, in pixels."""


@dataclass(frozen=True, kw_only=True)
class ObjectFlags(DepthFlags):
    shape: Annotated[
        Literal["box", "circle", "cylinder", "peg"] | None, make_optional_flag("{box,circle,cylinder,peg}")
    ] = None
    """With --size-m, a primitive in place of a file or an id."""
    size_m: Annotated[tuple[float, float, float] | None, make_optional_flag("LENGTH WIDTH HEIGHT")] = None
    """The size of --shape in metres, as it lies on the table."""
    unit: Annotated[str | None, make_optional_flag("UNIT")] = None
    """The unit of a mesh's coordinates, such as m or mm."""
    mass_kg: Annotated[float | None, make_optional_flag("KG")] = None
    """The object's mass. If omitted, each trial samples one."""
    name: Annotated[str | None, make_optional_flag("NAME")] = None
    """The object's name. Defaults to the filename."""

    def _classify_source(self, source: str) -> str:
        path = Path(source)
        if not (path.suffix or path.exists()):
            return "id"
        path.stat()  # Raises FileNotFoundError for a missing file.
        return "mesh" if path.suffix.lower() in MESH_SUFFIXES else "depth"

    def validate_sources(self, sources: tuple[str, ...]) -> None:
        """Raise for a flag that would have no effect on `sources`, before anything is stored."""
        kinds = {*map(self._classify_source, sources), "size" if self.shape and self.size_m else "id"}
        requirements = dict.fromkeys(get_given_flags(self, DepthFlags), ({"depth"}, "a depth image")) | {
            "shape": ({"size"}, "--size-m"),
            "size_m": ({"size"}, "--shape"),
            "unit": ({"mesh"}, "a mesh"),
        }
        for flag in get_given_flags(self, ObjectFlags):
            accepted_kinds, requirement = requirements.get(
                flag, ({"depth", "mesh", "size"}, "a file or --shape")
            )
            if not kinds & accepted_kinds:
                raise InvalidInputError(
                    "bad_arguments", f"--{flag.replace('_', '-')} goes with {requirement}."
                )

    def resolve_object_ids(self, client: Client, sources: tuple[str, ...]) -> list[str]:
        """Return an id for each source and for --shape, registering those that are not ids."""
        object_ids = []
        for source in sources:
            if (kind := self._classify_source(source)) == "id":
                object_ids.append(source)
            elif kind == "mesh":
                object_ids.append(
                    self._register_object(client.add_object_from_mesh, mesh=Path(source), unit=self.unit)
                )
            else:
                object_ids.append(
                    self._register_object(
                        client.add_object_from_depth, depth=Path(source), **get_given_flags(self, DepthFlags)
                    )
                )
        if self.shape:
            object_ids.append(self._register_object(client.add_object, shape=self.shape, size_m=self.size_m))
        return object_ids

    def _register_object(self, add_object: Any, **arguments: Any) -> str:
        """Return the same id for the same input in every run, so that its trials pool and pair."""
        register = partial(add_object, **arguments, name=self.name, mass_kg=self.mass_kg)
        content = json.dumps(
            register.keywords, default=lambda path: [path.name, hashlib.sha256(path.read_bytes()).hexdigest()]
        )
        digest = hashlib.sha256(content.encode()).hexdigest()
        generation = 0
        while True:
            # An object that was deleted or given another mass no longer matches, so try the next key.
            try:
                stored_object = register(idempotency_key=f"cli-{digest}-{generation}")
                if not stored_object.archived_at and stored_object.mass_kg == self.mass_kg:
                    return stored_object.id
            except NotFoundError as error:
                if error.code != "object_not_found":
                    raise
            generation += 1
