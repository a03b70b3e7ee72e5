"""The typed rows that queries return. A field has the name of its column in `tables`.

They are named tuples because a listing builds 10,000 of them, which frozen dataclasses do far slower.
"""

from datetime import datetime
from typing import Any, Literal, NamedTuple

import numpy as np

from upend.common.enums import CellKind, ObjectSource, Status
from upend.task.objects import Shape
from upend.task.sides import Side

type RequestedSide = int | Literal["best"]


class ObjectRow(NamedTuple):
    """An object at one revision."""

    seq: int
    id: str
    name: str
    source: ObjectSource
    suite: str | None
    shape: Shape
    size_m: list[float]
    up: list[float]
    can_stand: bool | None
    created_at: datetime
    archived_at: datetime | None
    vertices_m: list[list[float]] | None
    geometry_hash: str
    volume_m3: float
    revision: int
    mass_kg: float | None
    features: dict[str, Any] | None
    """None until they are cached for the requested bundle."""
    side_features: list[dict[str, Any]] | None
    """One for each of `sides`, cached together with `features`. None in a cache that 0.1.0 wrote."""
    true_shape: dict[str, Any] | None
    stored_sides: list[dict[str, Any]] | None
    """None for a suite's object, and for one that 0.1.0 stored until it is upgraded."""

    @property
    def needs_upgrade(self) -> bool:
        """Whether 0.1.0 stored it, and its sides and true shape have not been computed yet."""
        return self.stored_sides is None and self.suite is None

    @property
    def sides(self) -> tuple[Side, ...]:
        """In index order. Without `stored_sides`, only the -x end is known."""
        if self.stored_sides is not None:
            return tuple(
                Side(side["yaw_rad"], tuple(side["up"]), side["standing_height_m"])
                for side in self.stored_sides
            )
        if self.can_stand is False:
            return ()
        x, y, z = self.up
        height_m = self.size_m[0] if self.vertices_m is None else np.ptp(np.dot(self.vertices_m, self.up))
        return (Side(0.0, (x, y, z), float(height_m)),)


class RevisionRow(NamedTuple):
    """The columns of an object revision that statistics need."""

    seq: int
    id: str
    name: str
    source: ObjectSource
    shape: Shape
    size_m: list[float]
    geometry_hash: str
    volume_m3: float
    revision: int
    mass_kg: float | None


class UploadRow(NamedTuple):
    data: bytes
    camera: bytes | None
    options: dict[str, Any]


class SetupRow(NamedTuple):
    id: str
    cell: str
    cell_kind: CellKind
    task: str
    policy: str
    policy_version: str | None
    conditions: str
    overrides: dict[str, Any]
    transitions: str | None
    tracker: str | None
    bundle: str
    simulator_version: str | None
    side: RequestedSide | None


class EvaluationRow(NamedTuple):
    """An evaluation, with the setup that its policies share."""

    seq: int
    id: str
    setup_id: str
    policies: list[str]
    suite: str | None
    object_ids: list[str] | None
    trials_per_object: int
    seed: int
    status: Status
    total: int
    done: int
    errors: int
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    cell: str
    cell_kind: CellKind
    task: str
    conditions: str
    overrides: dict[str, Any]
    transitions: str | None
    tracker: str | None
    bundle: str
    simulator_version: str | None
    side: RequestedSide | None


class TrialRow(NamedTuple):
    """A trial, with its setup and its object's name and shape."""

    seq: int
    id: str
    evaluation_id: str | None
    setup_id: str
    object_id: str
    object_revision: int
    seed: int | None
    realtime: bool
    status: Status
    workers_lost: int
    success: bool | None
    operator_success: bool | None
    failure_reason: str | None
    error: str | None
    score: int | None
    final_tilt_deg: float | None
    steps: int | None
    peak_force_n: float | None
    side: int | None
    force_limit_n: float | None
    step_limit: int | None
    failure_cause: str | None
    service_version: str
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    cell: str
    cell_kind: CellKind
    task: str
    policy: str
    policy_version: str | None
    conditions: str
    overrides: dict[str, Any]
    transitions: str | None
    tracker: str | None
    bundle: str
    simulator_version: str | None
    requested_side: RequestedSide | None
    object_name: str
    shape: Shape


class ClaimedTrialRow(NamedTuple):
    """A simulated trial that a dispatcher has taken from the queue."""

    seq: int
    id: str
    evaluation_id: str | None
    setup_id: str
    object_id: str
    object_revision: int
    seed: int
    realtime: bool
    workers_lost: int
    side: int | None


class TrialStateRow(NamedTuple):
    """A trial's progress, with the labels of its metrics."""

    seq: int
    id: str
    status: Status
    evaluation_id: str | None
    workers_lost: int
    created_at: datetime
    started_at: datetime | None
    cell: str
    cell_kind: CellKind
    task: str
    policy: str


class WorkTrialRow(NamedTuple):
    """A trial as a robot cell shows it to its operator."""

    trial_id: str
    object_name: str
    evaluation_id: str | None
    object_id: str
    task: str
    policy: str
    size_m: list[float]


class TrialOutcomeRow(NamedTuple):
    """One trial of a paired comparison."""

    setup_id: str
    object_id: str
    object_revision: int
    status: Status
    success: bool | None
    operator_success: bool | None
    failure_reason: str | None
    score: int | None
    side: int | None
    force_limit_n: float | None
    failure_cause: str | None
    seed: int | None


class OutcomeCountRow(NamedTuple):
    """The ended trials that share a setup, an object revision and an outcome."""

    setup_id: str
    object_id: str
    object_revision: int
    status: Status
    success: bool | None
    operator_success: bool | None
    failure_reason: str | None
    score: int | None
    side: int | None
    force_limit_n: float | None
    failure_cause: str | None
    number: int
    """How many of them count."""
    repeats: int
    """How many of them are finished, with the seed of a finished trial that was queued earlier."""
    is_match: bool | None
    """True if the outcome passes the outcome filters."""
