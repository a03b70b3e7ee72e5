"""Single trials: submission, listing, cancellation and the operator's verdict."""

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
from upend.schemas.trials import Trial, TrialChange, TrialQuery, TrialRequest
from upend.service.trials import single

router = APIRouter(prefix="/v1/trials", tags=["trials"], dependencies=[SINGLE_VALUES])


@router.post("", responses={202: {"model": Trial, "description": "Still queued or running"}})
async def create_trial(
    service: ServiceDep,
    request: Request,
    body: TrialRequest,
    query: WaitParameters,
    response: Response,
    timing: RequestTimingDep,
    idempotency_key: IdempotencyKey = None,
) -> Trial:
    """Queue one trial of a policy on an object, in simulation or in a robot cell.

    The status is 200 if it ends within `wait` seconds, and 202 otherwise. `Location` is its path.
    """
    trial_id = await run_in_threadpool(single.submit_trial, service, body, idempotency_key, timing)
    return set_submission_status(
        await wait_for_work(request, single.get_trial, trial_id, query.wait), response, router.prefix
    )


@router.get("")
def list_trials(service: ServiceDep, query: Annotated[TrialQuery, Query()]) -> Page[Trial]:
    """List the trials that match the filters, newest first, one page at a time."""
    return single.list_trials(service, query)


@router.get("/{trial_id}")
async def get_trial(request: Request, trial_id: str, query: WaitParameters) -> Trial:
    """Return a trial and its result, after waiting up to `wait` seconds for it to end."""
    return await wait_for_work(request, single.get_trial, trial_id, query.wait)


@router.patch("/{trial_id}", dependencies=[NO_QUERY])
def overrule_trial(service: ServiceDep, trial_id: str, body: TrialChange) -> Trial:
    """Set or clear the operator's verdict on a robot trial.

    Success rates count it instead of the tracker's verdict, which stays stored.
    """
    return single.set_operator_success(service, trial_id, body.operator_success)


@router.post("/{trial_id}/cancel", dependencies=[NO_QUERY])
async def cancel_trial(request: Request, trial_id: str) -> Trial:
    """Cancel a trial. One that has ended is unchanged. A robot that is running it brakes and is disabled."""
    return await cancel_work(request, single.cancel_trial, single.get_trial, trial_id)
