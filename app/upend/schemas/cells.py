"""Robot cells: their state, and an operator's commands."""

from typing import Annotated, Literal

from pydantic import Field

from upend.common.arrays import Vector
from upend.common.enums import CellKind
from upend.schemas.common import Number, RequestModel, ResponseModel, Text
from upend.schemas.objects import StrictMassKg

Pixel = Annotated[int, Field(strict=True, ge=0, le=999_999)]


class CaptureRequest(RequestModel):
    name: Text | None = None
    mass_kg: StrictMassKg | None = Field(
        None, description="For simulated trials. If omitted, each samples a mass."
    )
    roi: tuple[Pixel, Pixel, Pixel, Pixel] | None = Field(
        None, description="`[x0, y0, x1, y1]` in the camera's image: a box around the object to capture."
    )


class ReadyRequest(RequestModel):
    trial_id: Text | None = Field(
        None, description="From `waiting_for`. With it, a late or repeated request starts no other trial."
    )


class Turn(ResponseModel):
    """A trial and its position in a cell's reservation."""

    trial_id: str
    number: int = Field(description="Its position in its evaluation, from 1.")
    total: int
    object_id: str
    object_name: str
    size_m: Vector
    task: str
    policy: str


class DeviceFault(ResponseModel):
    reason: str
    detail: str


class Cell(ResponseModel):
    name: str
    cell_kind: Literal[CellKind.EMULATED, CellKind.REAL]
    state: Literal["disabled", "idle", "waiting", "running", "parking"]
    enabled: bool
    reason: str | None = Field(description="Why it is disabled, such as `stopped` or `over_force`.")
    detail: str | None
    device_faults: list[DeviceFault] = Field(
        description="Devices faulted or silent at the last poll. Listing the cells polls them again."
    )
    evaluation_id: str | None = Field(description="The evaluation that has reserved the cell.")
    running: Turn | None
    waiting_for: Turn | None = Field(description="The trial that `ready` starts, with the object to place.")
    tasks: list[str]
    trackers: list[str] = Field(description="The default comes first.")
    speed_limit_m_s: float
    force_limit_n: float
    server_time_s: float = Field(
        description="The server's clock when this state was read. Send it back as `Upend-Requested-At`."
    )


class EchoRequest(RequestModel):
    echo: Number = Field(description="Any number, such as the client's clock.")


class CellsMessage(ResponseModel):
    items: list[Cell]
    echo: float | None = Field(description="Of the last `EchoRequest`. `items` was read after that arrived.")
