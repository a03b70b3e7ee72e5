"""Submitting, reading and cancelling evaluations."""

import logging

from sqlalchemy import Connection

from upend.common.enums import Status
from upend.common.logs import log_event
from upend.errors import InvalidInputError
from upend.schemas.common import Page
from upend.schemas.evaluations import MAX_TRIALS, Evaluation, EvaluationQuery, EvaluationRequest
from upend.schemas.trials import SIMULATED_CELL_NAME
from upend.service.cells.request_timing import RequestTiming
from upend.service.cells.runner import reserve_cell
from upend.service.context import Service
from upend.service.settings import Settings
from upend.service.trials import setups
from upend.service.trials.backlog import check_queue_capacity
from upend.service.trials.planning import plan_trials, store_suite_objects
from upend.service.trials.single import resolve_seed, upgrade_objects
from upend.store import evaluations, objects, queue, trials
from upend.store.idempotency import create_once
from upend.store.tables import get_utc_now

log = logging.getLogger(__name__)


def _check_evaluation_size(settings: Settings, trial_count: int) -> None:
    max_trial_count = min(MAX_TRIALS, settings.max_queued)
    if trial_count > max_trial_count:
        raise InvalidInputError(
            "evaluation_too_large",
            f"The request has {trial_count:,} trials, and an evaluation holds at most {max_trial_count:,}. "
            "Lower trials_per_object, or split it into evaluations with different seeds.",
        )


def _insert_evaluation(
    service: Service, db: Connection, request: EvaluationRequest, evaluation_id: str
) -> None:
    """Validate `request`, and queue the evaluation with all its trials."""
    policies = request.policies or [service.bundle.default_policy]
    policy_setups = [
        setups.resolve_setup(service.policy_registry, service.cells, request, name) for name in policies
    ]
    setup_ids = [setups.save_setup(db, setup) for setup in policy_setups]
    object_ids = store_suite_objects(db, request.suite) if request.suite else request.object_ids or []
    trial_count = len(object_ids) * request.trials_per_object * len(policies)
    _check_evaluation_size(service.settings, trial_count)
    object_rows = objects.fetch_objects(db, object_ids, service.bundle.hash)
    side_columns = {row.id: setups.plan_side_columns(policy_setups[0], row) for row in object_rows}
    check_queue_capacity(db, service.settings, trial_count, is_single=False)

    is_simulated = request.cell == SIMULATED_CELL_NAME
    seed = resolve_seed(request.seed)
    created_at = get_utc_now()
    evaluations.insert_evaluation(
        db,
        id=evaluation_id,
        setup_id=setup_ids[0],
        policies=policies,
        seed=seed,
        total=trial_count,
        created_at=created_at,
        **request.model_dump(include={"suite", "object_ids", "trials_per_object"}),
    )
    trials.insert_trials(
        db,
        plan_trials(
            object_rows, request.trials_per_object, seed if is_simulated else None, setup_ids, side_columns
        ),
        evaluation_id=evaluation_id,
        realtime=not is_simulated,
        service_version=service.version,
        created_at=created_at,
    )


def submit_evaluation(
    service: Service, request: EvaluationRequest, idempotency_key: str | None, timing: RequestTiming
) -> str:
    """Queue an evaluation, unless `idempotency_key` has already created one, and return its id."""

    def create_evaluation(evaluation_id: str) -> None:
        _insert_evaluation(service, db, request, evaluation_id)
        add_reservation(db, evaluation_id)

    request_hash = setups.hash_request(request)
    upgrade_objects(service, request.object_ids or [])
    with reserve_cell(service, request.cell, timing) as add_reservation, service.database.begin_write() as db:
        evaluation_id = create_once(db, "eval", idempotency_key, request_hash, create_evaluation)
    log_event(log, "evaluation accepted", evaluation_id=evaluation_id, cell=request.cell)
    service.scheduler.notify_dispatchers("batch")
    return evaluation_id


def get_evaluation(service: Service, evaluation_id: str) -> Evaluation:
    with service.database.begin_read() as db:
        return Evaluation.model_validate(evaluations.fetch_evaluation(db, evaluation_id))


def list_evaluations(service: Service, query: EvaluationQuery) -> Page[Evaluation]:
    with service.database.begin_read() as db:
        rows, cursor = evaluations.fetch_evaluation_page(db, query.status, query.limit, query.cursor)
    return Page(items=[Evaluation.model_validate(row) for row in rows], next_cursor=cursor)


def cancel_evaluation(service: Service, evaluation_id: str) -> Evaluation:
    """Cancel the active trials. Those that have ended keep their results."""
    with service.database.begin_write() as db:
        cancelled_count = queue.cancel_evaluation(db, evaluations.fetch_evaluation(db, evaluation_id).id)
    service.metrics.record_stopped_trials(Status.CANCELLED, cancelled_count, evaluation_id=evaluation_id)
    service.change_notifier.notify_watchers()
    return get_evaluation(service, evaluation_id)
