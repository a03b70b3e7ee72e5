"""Submitting, reading, cancelling and overruling single trials."""

import logging
import secrets
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection

from upend.common.enums import CellKind, Status
from upend.common.logs import log_event
from upend.errors import ConflictError, NotFoundError
from upend.schemas.common import SEED_LIMIT, Page
from upend.schemas.trials import SIMULATED_CELL_NAME, Frame, Trial, TrialQuery, TrialRequest
from upend.service.cells.request_timing import RequestTiming
from upend.service.cells.runner import reserve_cell
from upend.service.context import Service
from upend.service.objects.features import fetch_upgraded_objects
from upend.service.trials import setups
from upend.service.trials.backlog import check_queue_capacity
from upend.service.trials.filters import resolve_filters
from upend.service.trials.trajectories import to_wire_frames
from upend.sim.trials import describe_scene
from upend.store import objects, queue, trials
from upend.store.idempotency import create_once, find_created_resource
from upend.store.rows import ObjectRow, TrialRow
from upend.store.tables import get_utc_now
from upend.task.objects import Solid
from upend.task.pivot import PIVOT_TASK
from upend.task.registry import load_tasks
from upend.task.sides import orient_solid

log = logging.getLogger(__name__)


def resolve_seed(seed: int | None) -> int:
    return secrets.randbelow(SEED_LIMIT) if seed is None else seed


def upgrade_objects(service: Service, object_ids: Collection[str]) -> None:
    """Find the sides of objects that 0.1.0 stored, which is too slow to do in a submission's transaction."""
    with suppress(NotFoundError):  # The submission reports it, unless its idempotency key is already used.
        fetch_upgraded_objects(service.database, service.bundle, object_ids, service.upload_pool)


def _find_stored_id(service: Service, db: Connection, request: TrialRequest) -> str | None:
    """Return the id of a stored trial that `request` would repeat, if there is one."""
    if request.cell != SIMULATED_CELL_NAME or request.seed is None:
        return None
    setup = setups.resolve_setup(service.policy_registry, service.cells, request, request.policy)
    object_row = objects.fetch_object(db, request.object_id, setup.bundle, request.object_revision)
    filters = {
        "setup_id": setups.save_setup(db, setup),
        "object_id": object_row.id,
        "object_revision": object_row.revision,
        "seed": request.seed,
    }
    return trials.find_reusable_id(db, filters)


def submit_trial(
    service: Service, request: TrialRequest, idempotency_key: str | None, timing: RequestTiming
) -> str:
    """Queue a trial, unless `idempotency_key` or `request.reuse` finds a stored one, and return its id."""
    is_simulated = request.cell == SIMULATED_CELL_NAME

    def create_trial(trial_id: str) -> None:
        setup = setups.resolve_setup(service.policy_registry, service.cells, request, request.policy)
        object_row = objects.fetch_object(db, request.object_id, setup.bundle, request.object_revision)
        side_columns = setups.plan_side_columns(setup, object_row)
        if is_simulated:
            check_queue_capacity(db, service.settings, 1, is_single=True)
        row = {
            "id": trial_id,
            "setup_id": setups.save_setup(db, setup),
            "object_id": object_row.id,
            "object_revision": object_row.revision,
            "seed": resolve_seed(request.seed) if is_simulated else None,
            "realtime": request.realtime or not is_simulated,
            **side_columns,
        }
        trials.insert_trials(db, [row], service_version=service.version, created_at=get_utc_now())
        add_reservation(db, trial_id)

    upgrade_objects(service, [request.object_id])
    with reserve_cell(service, request.cell, timing) as add_reservation, service.database.begin_write() as db:
        request_hash = setups.hash_request(request)
        if request.reuse and (stored_id := _find_stored_id(service, db, request)):
            return find_created_resource(db, "trial", idempotency_key, request_hash) or stored_id
        trial_id = create_once(db, "trial", idempotency_key, request_hash, create_trial)
    log_event(log, "trial accepted", trial_id=trial_id, object_id=request.object_id, cell=request.cell)
    service.scheduler.notify_dispatchers("paced" if request.realtime else "single")
    return trial_id


def get_trial(service: Service, trial_id: str) -> Trial:
    with service.database.begin_read() as db:
        return Trial.model_validate(trials.fetch_trial(db, trial_id))


def list_trials(service: Service, query: TrialQuery) -> Page[Trial]:
    with service.database.begin_read() as db:
        rows, cursor = trials.fetch_trial_page(
            db, resolve_filters(service, db, query), query.limit, query.cursor
        )
    return Page(items=[Trial.model_validate(row) for row in rows], next_cursor=cursor)


def get_trial_frames(
    service: Service, trial_id: str, steps: range = trials.ALL_STEPS
) -> tuple[Trial, list[Frame]]:
    """Return the trial, and its stored and live frames in `steps`."""
    # Read before the database: in the other order, a trial that ends in between would show no frames.
    live_frames = service.scheduler.live_frames.get(trial_id, [])
    with service.database.begin_read() as db:
        row = trials.fetch_trial(db, trial_id)
        chunks = trials.fetch_trajectory_chunks(db, row.seq, steps)
    stored_frames = [frame for step, arrays in chunks for frame in to_wire_frames(arrays, step)]
    live_frames = live_frames[steps.start + len(stored_frames) : steps.stop]
    return Trial.model_validate(row), stored_frames + live_frames


def _build_trial_solid(trial: TrialRow, row: ObjectRow) -> Solid:
    """Return the object as `trial` had it, or in its own frame while the trial has no side."""
    if setups.is_simulator_version_2(trial.simulator_version):
        return objects.to_hull_solid(row)
    solid = objects.to_solid(row)
    return solid if trial.side is None else orient_solid(solid, row.sides[trial.side])


def get_trial_scene(service: Service, trial_id: str) -> dict[str, Any]:
    """Return the trial's scene as JSON values, with None for each mass and friction that is unknown.

    Only its task can resample a simulated trial's initial state. If that task is no longer installed, the
    wall height and stiffness are those of the default task, unless the trial overrides them.
    """
    with service.database.begin_read() as db:
        trial = trials.fetch_trial(db, trial_id)
        object_row = objects.fetch_object(db, trial.object_id, service.bundle.hash, trial.object_revision)
    is_task_installed = trial.task in load_tasks()
    task_name = trial.task if is_task_installed else PIVOT_TASK.name
    solid = _build_trial_solid(trial, object_row)
    conditions = setups.build_conditions(trial._replace(task=task_name), solid, bool(object_row.suite))
    scene = describe_scene(solid, conditions, trial.seed or 0, task_name)
    is_simulated = trial.cell_kind == CellKind.SIMULATED
    # On a robot, these values were neither sampled nor measured.
    if not (is_simulated and is_task_installed):
        scene["object"] |= {"mass_kg": object_row.mass_kg, "mass_shift_m": None}
        for body, surface in (("wall", "wall"), ("table", "table"), ("gripper", "finger")):
            scene[body]["friction"] = trial.overrides.get(f"{surface}_friction")
    if not is_simulated and (cell := service.cells.by_name.get(trial.cell)):
        scene["gripper"]["body_size_m"] = cell.config.tool.body_size_m
    return scene


def cancel_trial(service: Service, trial_id: str) -> Trial:
    """Cancel the trial. One that has already ended is unchanged."""
    with service.database.begin_write() as db:
        evaluation_id = trials.fetch_trial(db, trial_id).evaluation_id
        cancelled_count = queue.cancel_trial(db, trial_id, evaluation_id)
    service.metrics.record_stopped_trials(
        Status.CANCELLED, cancelled_count, trial_id=trial_id, evaluation_id=evaluation_id
    )
    service.change_notifier.notify_watchers([trial_id, evaluation_id])
    return get_trial(service, trial_id)


def set_operator_success(service: Service, trial_id: str, success: bool | None) -> Trial:
    with service.database.begin_write() as db:
        trial = trials.fetch_trial(db, trial_id)
        if trial.cell_kind == CellKind.SIMULATED or trial.status != Status.FINISHED:
            raise ConflictError(
                "cannot_overrule",
                f"Only a robot's finished trial has a verdict to overrule. {trial_id} is {trial.cell_kind} "
                f"and {trial.status}.",
            )
        trials.update_operator_success(db, trial_id, success)
    log_event(log, "trial overruled", trial_id=trial_id, success=trial.success, operator_success=success)
    return get_trial(service, trial_id)
