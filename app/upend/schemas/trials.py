"""Trials: one attempt each, with its setup and its recorded frames."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from upend.common.enums import CellKind, FailureCause, Status
from upend.schemas.common import (
    SEED_LIMIT,
    Number,
    PageQuery,
    RequestModel,
    ResponseModel,
    Seed,
    Text,
    UtcDateTime,
    make_range_validators,
)
from upend.task.grippers import GripperName
from upend.task.limits import MAX_FORCE_N, NOMINAL_FORCE_N
from upend.task.objects import Shape

SIMULATED_CELL_NAME = "sim"
MAX_STEP_LIMIT = 1000
_MAX_SIDE_INDEX = 2**31 - 1

Friction = Annotated[Number, *make_range_validators(0.05, 2, "(a coefficient of friction)")]
Revision = Annotated[int, Field(ge=1, lt=2**31)]
_LENGTH_UNIT = "metres (not millimetres)"
FingerSizeM = tuple[
    Annotated[Number, *make_range_validators(0.005, 0.05, f"{_LENGTH_UNIT} of width")],
    Annotated[Number, *make_range_validators(0.002, 0.03, f"{_LENGTH_UNIT} of thickness")],
    Annotated[Number, *make_range_validators(0.03, 0.15, f"{_LENGTH_UNIT} of length")],
]


def _validate_side(value: object) -> object:
    """Replace the union's validation, which would report one error for each of its members."""
    if value != "best" and not (type(value) is int and 0 <= value <= _MAX_SIDE_INDEX):
        raise ValueError(f"{value!r} is neither an index from the object's `sides` nor 'best'")
    return value


def _parse_side(value: object) -> object:
    return _validate_side(int(value) if isinstance(value, str) and value.isdecimal() else value)


RequestedSide = int | Literal["best"]
SideInBody = Annotated[RequestedSide, BeforeValidator(_validate_side)]
SideInQuery = Annotated[RequestedSide, BeforeValidator(_parse_side)]


class Overrides(RequestModel):
    """Each field fixes a value that the conditions would otherwise sample or assume."""

    wall_height_m: Annotated[Number, *make_range_validators(0.01, 1, _LENGTH_UNIT)] | None = None
    table_friction: Friction | None = None
    wall_friction: Friction | None = None
    finger_friction: Friction | None = None
    stiffness_n_per_m: (
        Annotated[Number, *make_range_validators(200, 20_000, "N/m (1 N/mm is 1000)")] | None
    ) = None
    finger_size_m: FingerSizeM | None = Field(None, description="Width, thickness and length.")
    pace: int | None = Field(None, strict=True, ge=1, le=5, description="How many times slower to move.")
    force_limit_n: Annotated[Number, *make_range_validators(NOMINAL_FORCE_N, MAX_FORCE_N, "N")] | None = (
        Field(None, description="If omitted, it follows the object's mass.")
    )
    step_limit: int | None = Field(
        None, strict=True, ge=1, le=MAX_STEP_LIMIT, description="If omitted, it follows the object's length."
    )
    gripper: GripperName | None = None


class SetupRequest(RequestModel):
    """The fields that trial and evaluation requests share."""

    cell: Text = Field(SIMULATED_CELL_NAME, description="Any other is a robot cell, which then moves.")
    task: Text = Field("pivot", description="A name from `tasks` of `GET /v1/skills`.")
    conditions: Text = "nominal"
    transitions: Text | None = Field(
        None, description="In a chain: `learned`, `scripted` or `none`. If omitted, the bundle's default."
    )
    tracker: Text | None = Field(
        None, description="In a robot cell: `apriltag`, the default, or `markerless`."
    )
    overrides: Overrides | None = None
    side: SideInBody | None = Field(
        None,
        description="An index from the object's `sides`, or `best`, which a short rehearsal picks. If "
        "omitted, `best` for an object from a mesh, depth or a capture, and the -x end for one from a size "
        "or a suite. A robot uses the side that faces the wall, which an index must match.",
    )
    seed: Seed | None = Field(
        None, description="If omitted, one is drawn and recorded. On a robot none applies."
    )


class TrialRequest(SetupRequest):
    object_id: Text
    object_revision: Annotated[Revision, Field(strict=True)] | None = Field(
        None, description="If omitted, the object's latest."
    )
    policy: Text | None = Field(None, description="If omitted, the bundle's default.")
    realtime: bool = Field(False, strict=True, description="Run in real time, to be watched live.")
    reuse: bool = Field(
        False,
        strict=True,
        description="Return a stored simulated trial of this setup, object revision and `seed`, if one "
        "has finished or may still finish.",
    )


class SharedSetup(ResponseModel):
    """A setup without its policy: what the policies of one evaluation have in common."""

    cell: str
    cell_kind: CellKind
    task: str
    conditions: str
    overrides: dict[str, Any]
    transitions: str | None
    tracker: str | None
    bundle: str
    simulator_version: str | None
    side: RequestedSide | None = Field(None, description="As requested. Null for each object's default.")


class Setup(SharedSetup):
    """Trials that differ in any of these never share a row of a success table."""

    policy: str
    policy_version: str | None = Field(description="For a plug-in, its class and a hash of its source file.")


class Trial(Setup):
    id: str
    evaluation_id: str | None
    object_id: str
    object_revision: int
    object_name: str
    shape: Shape
    side: int | None = Field(
        None,
        description="The index of the side that started toward the wall. Null until a rehearsal or a robot's "
        "tracker has determined it, and in a trial of version 0.1.0.",
    )
    requested_side: RequestedSide | None = Field(None, description="Null for the object's default.")
    force_limit_n: float | None = Field(None, description="Null until the trial starts, as is `step_limit`.")
    step_limit: int | None = None
    seed: int | None
    realtime: bool
    status: Status
    success: bool | None = Field(description="Null unless `finished`. On a robot, the tracker's verdict.")
    operator_success: bool | None = Field(description="An operator's verdict, which counts instead.")
    failure_reason: str | None = Field(
        description="In a chain the stage is its prefix, as in `grasp:timeout`."
    )
    failure_cause: str | None = Field(
        None, description=f"What physically went wrong in simulation: {', '.join(FailureCause)}."
    )
    error: str | None = Field(
        description="Why the status is `error` or `interrupted`, or what stopped a robot."
    )
    score: int | None = Field(
        description="How many objects were completed: at most the task's `round_count`."
    )
    final_tilt_deg: float | None
    steps: int | None
    peak_force_n: float | None
    service_version: str
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None


class TrialChange(RequestModel):
    operator_success: bool | None = Field(strict=True, description="Null removes the operator's verdict.")


class TrialFilter(RequestModel):
    evaluation_id: Text | None = None
    object_id: Text | None = None
    object_revision: Revision | None = None
    revision_rank: int | None = Field(
        None,
        ge=0,
        lt=2**31,
        description="Of each object's revisions with ended trials under one setup: 0 is the latest, 1 the "
        "one before it.",
    )
    seed: int | None = Field(None, ge=0, lt=SEED_LIMIT)
    setup_id: Text | None = Field(None, description="One exact setup, from the `filter` of a table's row.")
    shape: Shape | None = None
    status: Status | None = None
    success: bool | None = Field(None, description="By the operator's verdict, where there is one.")
    failure_reason: Text | None = None
    failure_cause: FailureCause | None = None
    side: SideInQuery | None = Field(
        None, description="The index that a trial recorded, or `best` for those whose side was rehearsed."
    )
    cell: Text | None = None
    task: Text | None = None
    policy: Text | None = None
    conditions: Text | None = None
    transitions: Text | None = None
    tracker: Text | None = None
    bundle: Text | None = Field(None, description="Its hash, or a unique prefix.")
    since: UtcDateTime | None = Field(None, description="Created at or after this time; UTC by default.")
    until: UtcDateTime | None = Field(None, description="Created before this time.")

    @field_validator("until")
    @classmethod
    def _require_after_since(cls, until: datetime | None, info: ValidationInfo) -> datetime | None:
        since = info.data.get("since")
        if since and until and until <= since:
            raise ValueError(
                f"{until.isoformat()} must be later than since={since.isoformat()}; it is exclusive, and a "
                "date without a time is the start of that day"
            )
        return until


class TrialQuery(TrialFilter, PageQuery):
    counted: bool | None = Field(
        None,
        description="True for the trials that a success table counts: finished, and not a repeat of a seed. "
        "False for the others.",
    )


class Frame(ResponseModel):
    """Poses are position, then a (w, x, y, z) quaternion; in simulation they are the true state."""

    step: int
    t: float
    skill: str
    object_pose: list[float]
    gripper_pose: list[float]
    finger_width_m: float
    force_n: list[float]
    tilt_deg: float
    observation: list[float] = Field(description="The noisy state that the policy saw.")
    action: list[float] = Field(description="Four numbers; in a chain a fifth moves the fingers.")
    proximity: float | None = Field(
        None,
        description="During a learned transition, the predicted proximity to the next skill's start: 0 to 1.",
    )


class Trajectory(ResponseModel):
    trial_id: str
    frames: list[Frame]


class StreamQuery(RequestModel):
    from_step: int = Field(0, ge=0)
