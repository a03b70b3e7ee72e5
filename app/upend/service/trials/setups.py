"""Resolution of a request to the setup that its trials run under."""

import hashlib
import json
import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection

from upend.common.enums import CellKind
from upend.errors import ConflictError, InvalidInputError
from upend.hardware.config import CellConfig
from upend.perception.tracking.track import TRACKER_NAMES
from upend.schemas.trials import SIMULATED_CELL_NAME, Setup, SetupRequest
from upend.service.cells.registry import CellRegistry
from upend.service.objects.features import restore_tuples
from upend.service.trials.sides import list_candidate_sides
from upend.sim.trials import SIMULATOR_VERSION
from upend.skills.registry import PolicyRegistry
from upend.store import trials
from upend.store.objects import to_solid
from upend.store.rows import ObjectRow, SetupRow, TrialRow
from upend.task.conditions import CONDITIONS, Conditions, apply_overrides, fit_conditions
from upend.task.grippers import WSG32
from upend.task.limits import NOMINAL_FORCE_N
from upend.task.objects import MAX_SUITE_MASS_KG, Solid
from upend.task.registry import get_task, load_tasks
from upend.task.sides import orient_solid

_SETUP_ID_LENGTH = 16


def hash_json(*values: Any) -> str:
    """Return the SHA-256 of `values` as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def hash_request(request: SetupRequest) -> str:
    """Hash the fields that differ from their defaults, so that a new field changes no stored hash."""
    return hash_json(request.model_dump(exclude_defaults=True))


def _require_choice(field: str, value: str, choices: Collection[str], owner: str = "This server") -> None:
    if value not in choices:
        raise InvalidInputError(
            f"unknown_{field}", f"{owner} has no {field} {value!r}. Choose from: {', '.join(choices)}."
        )


def _resolve_robot_fields(cell: CellConfig, request: SetupRequest) -> dict[str, Any]:
    """Return the fields of a `Setup` that depend on the robot cell."""
    robot_tasks = [name for name, task in load_tasks().items() if task.runs_on_robot]
    _require_choice("task", request.task, robot_tasks, f"The cell {cell.name}")
    _require_choice("tracker", request.tracker or TRACKER_NAMES[0], TRACKER_NAMES)
    if request.conditions != "nominal" or _dump_overrides(request):
        raise InvalidInputError(
            "simulation_only",
            f"The cell {cell.name} is defined by its cell file, but the request has "
            f"conditions={request.conditions!r} and overrides={_dump_overrides(request)}. "
            "Leave conditions and overrides out.",
        )
    force_limit_n = cell.limits.max_commanded_force_n
    return {
        "cell_kind": cell.kind,
        "tracker": request.tracker or TRACKER_NAMES[0],
        # Recorded so that a rebuilt cell gets a new table row, and a simulated trial can reuse them.
        "overrides": {
            "wall_height_m": cell.frame.wall_height_m,
            "stiffness_n_per_m": cell.compliance.stiffness_n_per_m * (force_limit_n / NOMINAL_FORCE_N),
            "force_limit_n": force_limit_n,
            "finger_size_m": list(cell.tool.finger_size_m),
        },
        # A robot has no rehearsal, so `best` accepts whichever side faces the wall.
        "side": None if request.side == "best" else request.side,
        "simulator_version": SIMULATOR_VERSION if cell.emulated else None,
    }


def _resolve_simulator_fields(request: SetupRequest) -> dict[str, Any]:
    _require_choice("task", request.task, load_tasks())
    if request.tracker is not None:
        raise InvalidInputError(
            "unknown_tracker", "The cell 'sim' reports poses itself, with no tracker. Leave tracker out."
        )
    return {
        "cell_kind": CellKind.SIMULATED,
        "tracker": None,
        "overrides": _dump_overrides(request),
        "side": request.side,
        "simulator_version": SIMULATOR_VERSION,
    }


def _dump_overrides(request: SetupRequest) -> dict[str, Any]:
    return request.overrides.model_dump(mode="json", exclude_none=True) if request.overrides else {}


def resolve_setup(
    policy_registry: PolicyRegistry, cells: CellRegistry, request: SetupRequest, policy: str | None
) -> Setup:
    """Validate `request` against this server, and fill in its defaults."""
    policy = policy or policy_registry.bundle.default_policy
    _require_choice("cell", request.cell, [SIMULATED_CELL_NAME, *cells.by_name])
    if request.cell == SIMULATED_CELL_NAME:
        cell_fields = _resolve_simulator_fields(request)
    else:
        cell_fields = _resolve_robot_fields(cells[request.cell].config, request)
    _require_choice("policy", policy, policy_registry.names)
    _require_choice("conditions", request.conditions, CONDITIONS)
    transitions = None
    if get_task(request.task).is_chained:
        transitions = request.transitions or policy_registry.bundle.default_transitions
        _require_choice("transitions", transitions, policy_registry.bundle.transition_kinds)
    elif request.transitions not in (None, "none"):
        raise InvalidInputError(
            "unknown_transitions",
            f"The task {request.task!r} is one skill, with no transitions. Leave transitions out.",
        )
    return Setup(
        cell=request.cell,
        task=request.task,
        conditions=request.conditions,
        transitions=transitions,
        bundle=policy_registry.bundle.hash,
        policy=policy,
        policy_version=policy_registry.get_version(policy),
        **cell_fields,
    )


def _validate_oriented_solid(setup: Setup | SetupRow, solid: Solid, is_suite_object: bool) -> None:
    task, conditions = get_task(setup.task), build_conditions(setup, solid, is_suite_object)
    if task.is_chained:
        # The chain's grasp never opens the fingers wider than the WSG 32's.
        opening_m = min(conditions.gripper.max_opening_m, WSG32.max_opening_m)
        conditions = replace(conditions, gripper=replace(conditions.gripper, max_opening_m=opening_m))
    task.validate_object(solid, conditions)


def list_usable_sides(setup: Setup | SetupRow, row: ObjectRow) -> list[int]:
    """Return the sides that `setup` asks for and its task accepts. A robot may find any side at the wall.

    Raises:
        InvalidInputError: There is none.
    """
    solid, sides = to_solid(row), row.sides
    usable_sides = []
    errors: list[InvalidInputError] = []
    accepts_any_side = setup.side is None and setup.cell_kind != CellKind.SIMULATED
    for side in list_candidate_sides(row, "best" if accepts_any_side else setup.side):
        try:
            _validate_oriented_solid(setup, orient_solid(solid, sides[side]), bool(row.suite))
        except InvalidInputError as error:
            errors.append(error)
        else:
            usable_sides.append(side)
    if usable_sides:
        return usable_sides
    remedy = "The task 'pivot' can still stand it up"
    if row.suite:
        remedy = "Choose the suite 'chain'" if get_task(setup.task).is_chained else "Choose another suite"
    detail = f"The object {row.id} ({row.name!r}) {errors[0].detail} {remedy}."
    raise InvalidInputError(errors[0].code, detail) from errors[0]


def validate_object_for_setup(setup: Setup, row: ObjectRow) -> list[int]:
    """Return `list_usable_sides` of an object that accepts new trials."""
    if row.archived_at:
        raise ConflictError(
            "object_archived", f"The object {row.id} is archived. Register it again to run more trials."
        )
    return list_usable_sides(setup, row)


def plan_side_columns(setup: Setup, row: ObjectRow) -> dict[str, Any]:
    """Validate the object, and return the side and limits of its trials: None where those are still open."""
    side, *other_sides = validate_object_for_setup(setup, row)
    if other_sides or setup.cell_kind != CellKind.SIMULATED:
        return {"side": None, "force_limit_n": None, "step_limit": None}
    limits = build_conditions(setup, orient_solid(to_solid(row), row.sides[side]), bool(row.suite)).limits
    return {"side": side, "force_limit_n": limits.force_n, "step_limit": limits.step_count}


def hash_setup_without_side(setup: SetupRow) -> str:
    """Hash what a rehearsal depends on, so that `best` shares its choice with the default side."""
    return hash_json(setup._replace(id="", side=None)._asdict())[:_SETUP_ID_LENGTH]


def save_setup(db: Connection, setup: Setup) -> str:
    """Store `setup` if it is new, and return its id, which is a hash of its fields."""
    columns = setup.model_dump()
    # Without a null `side`, so that a setup stored before that field existed keeps its id.
    hashed_columns = setup.model_dump(exclude={"side"}) if setup.side is None else columns
    setup_id = hash_json(hashed_columns)[:_SETUP_ID_LENGTH]
    trials.insert_setup(db, setup_id, columns)
    return setup_id


def can_resume(policy_registry: PolicyRegistry, setup: SetupRow) -> bool:
    """Return whether this server gives the results that the server which queued `setup` would have given."""
    return (
        setup.cell_kind == CellKind.SIMULATED
        and setup.simulator_version == SIMULATOR_VERSION
        and setup.task in load_tasks()
        and policy_registry.has_policy(setup.bundle, setup.policy, setup.policy_version)
    )


def is_simulator_version_2(simulator_version: str | None) -> bool:
    """Version 2 ran each object's hull on its -x end, under the rules of the suites."""
    return (simulator_version or "").startswith("2+")


def get_max_drawn_mass_kg(simulator_version: str | None) -> float:
    """Return the cap on a drawn mass. Version 2 of the simulator applied the suites' cap to every object."""
    return MAX_SUITE_MASS_KG if is_simulator_version_2(simulator_version) else math.inf


def build_conditions(setup: Setup | SetupRow | TrialRow, solid: Solid, is_suite_object: bool) -> Conditions:
    """Apply the rules that follow the oriented `solid`, then those of the task, then the overrides."""
    conditions = replace(
        CONDITIONS[setup.conditions], max_drawn_mass_kg=get_max_drawn_mass_kg(setup.simulator_version)
    )
    if not (is_suite_object or is_simulator_version_2(setup.simulator_version)):
        conditions = fit_conditions(conditions, solid)
    return apply_overrides(
        get_task(setup.task).adapt_conditions(conditions), **restore_tuples(setup.overrides)
    )
