"""The types of the client's arguments, and their conversion to requests."""

import io
import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Protocol, TypedDict
from urllib.parse import quote

import numpy as np
from numpy.typing import ArrayLike, NDArray

type FilePath = str | os.PathLike[str]


class HasId(Protocol):
    @property
    def id(self) -> str: ...


type ResourceRef = str | HasId


class DepthOptions(TypedDict, total=False):
    fx: float | None
    fy: float | None
    cx: float | None
    cy: float | None
    depth_scale: float | None
    """Metres per unit of depth."""
    roi: Sequence[int] | None
    """A box around the object: x0, y0, x1, y1 in pixels."""


class SetupOptions(TypedDict, total=False):
    cell: str | None
    task: str | None
    conditions: str | None
    transitions: str | None
    tracker: str | None
    overrides: Mapping[str, Any] | None
    side: int | Literal["best"] | None
    """An index from the object's `sides`, or "best" to have a short rehearsal pick one."""
    seed: int | None
    idempotency_key: str | None
    """Defaults to a new key. Pass your own to make a retry safe across runs of your program."""


class TrialOptions(SetupOptions, total=False):
    policy: str | None
    object_revision: int | None
    realtime: bool
    reuse: bool


class EvaluationOptions(SetupOptions, total=False):
    policies: Sequence[str] | None


class CommonFilters(TypedDict, total=False):
    evaluation_id: str | None
    object_id: str | None
    object_revision: int | None
    revision_rank: int | None
    seed: int | None
    setup_id: str | None
    shape: str | None
    status: str | None
    success: bool | None
    failure_reason: str | None
    failure_cause: str | None
    side: int | Literal["best"] | None
    cell: str | None
    task: str | None
    policy: str | None
    conditions: str | None
    transitions: str | None
    tracker: str | None
    bundle: str | None
    since: datetime | str | None
    """A datetime without a zone is local time, as `datetime.now()` is."""
    until: datetime | str | None


class TrialFilters(CommonFilters, total=False):
    counted: bool | None


def get_resource_id(ref: ResourceRef) -> str:
    return ref if isinstance(ref, str) else ref.id


def to_path_segment(ref: ResourceRef) -> str:
    """Return the id as one URL path segment. An empty id must not address the whole collection."""
    return quote(get_resource_id(ref) or " ", safe="").replace(".", "%2E")


def get_trial_path(trial: ResourceRef) -> str:
    return f"/v1/trials/{to_path_segment(trial)}"


def drop_none_values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def to_json_value(value: Any) -> Any:
    """Convert NumPy arrays and scalars to lists and numbers, and datetimes to ISO 8601, recursively."""
    if isinstance(value, Mapping):
        return {name: to_json_value(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    if isinstance(value, datetime):
        return value.astimezone().isoformat()
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def read_upload_file(file: FilePath) -> tuple[str, bytes]:
    return Path(file).name, Path(file).read_bytes()


def build_depth_form(
    depth: FilePath | NDArray[Any], camera: FilePath | ArrayLike | None, fields: Mapping[str, Any]
) -> dict[str, Any]:
    """Return httpx's `files` and `data` for a depth upload. An array is encoded as a file."""

    def encode_file(value: Any, name: str) -> tuple[str, bytes]:
        if isinstance(value, str | os.PathLike):
            return read_upload_file(value)
        file = io.BytesIO()
        if name.endswith(".npy"):
            np.save(file, value, allow_pickle=False)
        else:
            np.savetxt(file, value)
        return name, file.getvalue()

    files = {"depth": encode_file(depth, "depth.npy")}
    if camera is not None:
        files["camera"] = encode_file(camera, "camera.txt")
    data = to_json_value(drop_none_values(fields))
    if isinstance(data.get("roi"), list):
        data["roi"] = ",".join(map(str, data["roi"]))
    return {"files": files, "data": data}
