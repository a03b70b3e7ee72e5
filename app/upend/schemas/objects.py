"""Objects: their registration, changes and stored form."""

from datetime import datetime
from math import isclose
from typing import Annotated, Self

from pydantic import Field, model_validator

from upend.common.arrays import Vector
from upend.common.enums import ObjectSource
from upend.schemas.common import Number, PageQuery, RequestModel, ResponseModel, Text, make_range_validators
from upend.schemas.skills import ObjectFeatures
from upend.task.objects import Shape
from upend.task.suites import SuiteName

SideLengthM = Annotated[
    Number, *make_range_validators(0.002, 0.4, "metres: sizes are positive, and in metres, not millimetres")
]
MassKg = Annotated[
    float, *make_range_validators(0.001, 5, "kilograms: mass is positive, and in kilograms, not grams")
]
StrictMassKg = Annotated[MassKg, Field(strict=True)]

_EQUAL_SIDE_TOLERANCE_M = 1e-4


class ObjectFromSize(RequestModel):
    shape: Shape
    size_m: tuple[SideLengthM, SideLengthM, SideLengthM] = Field(
        description="Length, width and height as it lies.", examples=[[0.12, 0.08, 0.03]]
    )
    name: Text | None = None
    mass_kg: StrictMassKg | None = Field(None, description="If omitted, each trial samples a mass.")

    @model_validator(mode="after")
    def _require_size_fits_shape(self) -> Self:
        length, width, height = self.size_m
        prefix = f"size_m is [length, width, height] = {list(self.size_m)}"
        if self.shape == "circle" and not isclose(length, width, abs_tol=_EQUAL_SIDE_TOLERANCE_M):
            raise ValueError(f"{prefix}, but a circle's length and width are both its diameter")
        if self.shape in ("cylinder", "peg") and not isclose(width, height, abs_tol=_EQUAL_SIDE_TOLERANCE_M):
            raise ValueError(f"{prefix}, but a {self.shape} lies on its side, so its width equals its height")
        if width > length + _EQUAL_SIDE_TOLERANCE_M:
            raise ValueError(f"{prefix}, but length is the longer side on the table: swap length and width")
        return self


class ObjectChange(RequestModel):
    name: Text | None = None
    mass_kg: StrictMassKg | None = Field(None, description="A new mass, or null, creates a new revision.")


class ObjectQuery(PageQuery):
    archived: bool = Field(False, description="List the archived objects instead.")
    suite: SuiteName | None = Field(None, description="List an evaluated suite's objects instead.")


class ObjectSide(ResponseModel):
    """A face on which the object stands by itself. Directions are unit vectors in the object's frame."""

    side: int = Field(description="The index that a trial's `side` takes.")
    standing_height_m: float
    up: Vector = Field(description="The direction that points up when it stands on this side.")
    toward_wall: Vector = Field(description="The direction to turn toward the wall as the object lies.")
    description: str = Field(
        description="The face to turn toward the wall, in words.", examples=["the 80 x 35 mm end at -x"]
    )


class Object(ResponseModel):
    id: str
    name: str
    source: ObjectSource
    revision: int
    shape: Shape
    size_m: Vector
    mass_kg: float | None
    mass_range_kg: tuple[float, float] = Field(
        description="The masses that its simulated trials have: `mass_kg` twice, or the range drawn from a "
        "density of 200-1000 kg/m3."
    )
    can_stand: bool | None = Field(
        description="Whether it has a side. Null for a suite's objects, which are never screened."
    )
    sides: list[ObjectSide] = Field(
        [], description="The -x end is first if it is a side. It is the only side of a suite's object."
    )
    vertices_m: list[Vector] | None = Field(
        description="The twin's outer hull, in the object's frame. Null for a primitive."
    )
    parts_m: list[list[Vector]] = Field(
        [],
        description="The vertices of each convex part of the simulated shape, in the object's frame, to "
        "0.01 mm. A cylinder, which is simulated exactly, is listed as a prism of 32 sides.",
    )
    up: Vector = Field(
        description="The direction in the object's frame that points up when it stands on its -x end."
    )
    features: ObjectFeatures | None = Field(
        description="Under the bundle being served. Null only if its image can no longer be measured."
    )
    created_at: datetime
    archived_at: datetime | None
