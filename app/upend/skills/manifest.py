"""The schema of a bundle's `manifest.json`."""

import hashlib
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from upend.common.arrays import Vector

BUNDLE_FORMAT = 1
MANIFEST_FILENAME = "manifest.json"
ENCODER_NAME = "encoder"

LayoutName = Literal["height_map", "state", "feature", "recent_steps", "adaptive", "surface", "transition"]
Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_.-]*$")]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Network(_StrictModel):
    """`NAME.onnx`, with a sample input and its outputs in `NAME.sample.npz`."""

    layout: LayoutName
    files: dict[Name, str]
    """The SHA-256 of each of its files."""
    trained_on: dict[Name, str]
    """The SHA-256 of each graph whose outputs it was trained on."""
    tolerance: float
    """The maximum absolute deviation from the sample's outputs, which vary between processors."""
    recipe: dict[str, JsonValue]


class MeasuredRange(_StrictModel):
    """The range of objects on which the default policy's success was measured."""

    smallest_m: Vector
    largest_m: Vector
    lightest_kg: float
    heaviest_kg: float


class Manifest(_StrictModel):
    format: int = BUNDLE_FORMAT
    default_policy: Name = "scripted"
    default_transitions: Literal["learned", "scripted"] = "scripted"
    measured_range: MeasuredRange
    networks: dict[Name, Network] = {}


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
