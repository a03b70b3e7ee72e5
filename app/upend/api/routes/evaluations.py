"""Evaluations: batches of trials that run several policies from the same initial states."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from upend.api.dependencies import (
    NO_QUERY,
    IdempotencyKey,
    ServiceDep,
    WaitParameters,
    cancel_work,
    set_submission_status,
    wait_for_work,
)
from upend.api.middleware.request_timing import RequestTimingDep
from upend.api.queries import SINGLE_VALUES
from upend.schemas.common import Page
from upend.schemas.evaluations import Evaluation, EvaluationQuery, EvaluationRequest
from upend.service.trials import evaluations

router = APIRouter(prefix="/v1/evaluations", tags=["evaluations"], dependencies=[SINGLE_VALUES])


@router.post("", responses={202: {"model": Evaluation, "description": "Still queued or running"}})
async def create_evaluation(
    service: ServiceDep,
    request: Request,
    body: EvaluationRequest,
    query: WaitParameters,
    response: Response,
    timing: RequestTimingDep,
    idempotency_key: IdempotencyKey = None,
) -> Evaluation:
    """Queue an evaluation, which runs each policy from the same initial states of each object.

    The status is 200 if it ends within `wait` seconds, and 202 otherwise. `Location` is its path.
    """
    evaluation_id = await run_in_threadpool(
        evaluations.submit_evaluation, service, body, idempotency_key, timing
    )
    evaluation = await wait_for_work(request, evaluations.get_evaluation, evaluation_id, query.wait)
    return set_submission_status(evaluation, response, router.prefix)


@router.get("")
def list_evaluations(service: ServiceDep, query: Annotated[EvaluationQuery, Query()]) -> Page[Evaluation]:
    """List evaluations, newest first, one page at a time."""
    return evaluations.list_evaluations(service, query)


@router.get("/{evaluation_id}")
async def get_evaluation(request: Request, evaluation_id: str, query: WaitParameters) -> Evaluation:
    """Return an evaluation and its progress, after waiting up to `wait` seconds for it to end."""
    return await wait_for_work(request, evaluations.get_evaluation, evaluation_id, query.wait)


@router.post("/{evaluation_id}/cancel", dependencies=[NO_QUERY])
async def cancel_evaluation(request: Request, evaluation_id: str) -> Evaluation:
    """Cancel an evaluation's unfinished trials. Ended trials keep their results.

    A robot that is running it brakes and is disabled.
    """
    return await cancel_work(
        request, evaluations.cancel_evaluation, evaluations.get_evaluation, evaluation_id
    )
