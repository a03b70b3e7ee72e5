"""Dependencies that the routers share, and long polling for trials and evaluations."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, suppress
from typing import Annotated

from fastapi import Depends, Header, Query, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection

from upend.common.enums import ACTIVE_STATUSES
from upend.schemas.common import NoQuery, Text, WaitQuery
from upend.schemas.evaluations import Evaluation
from upend.schemas.trials import Trial
from upend.service.context import Service
from upend.service.objects.upload_pool import UPLOAD_WORKER_COUNT

_CANCEL_TIMEOUT_S = 30


async def _get_service(connection: HTTPConnection) -> Service:
    return connection.app.state.service


async def _reject_query_parameters(query: Annotated[NoQuery, Query()]) -> None:
    """Do nothing: the validation of `query` rejects every parameter."""


async def _acquire_decoding_slot() -> AsyncIterator[None]:
    yield


ServiceDep = Annotated[Service, Depends(_get_service)]
WaitParameters = Annotated[WaitQuery, Query()]
IdempotencyKey = Annotated[
    Text | None, Header(description="Repeating a request with the same key returns the first one's resource.")
]
NO_QUERY = Depends(_reject_query_parameters)
"""For routes without a query model of their own, so that they too reject unknown parameters."""
DECODING_SLOT = Depends(_acquire_decoding_slot, max_concurrency=UPLOAD_WORKER_COUNT, scope="function")
"""Uploads wait on disk, without a thread, until a worker is free. This bounds the memory of the server."""


class CsvResponse(Response):
    media_type = "text/csv"


async def _wait_for_disconnect(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


async def wait_for_work[Work: (Trial, Evaluation)](
    request: Request, get_work: Callable[[Service, str], Work], work_id: str, timeout_s: float
) -> Work:
    """Return the trial or evaluation when it ends, or its state at a timeout, disconnect or shutdown."""
    service: Service = request.app.state.service
    deadline_s = asyncio.get_running_loop().time() + timeout_s
    with service.change_notifier.register_watcher(work_id) as change_event, ExitStack() as stack:
        disconnect_task = asyncio.create_task(_wait_for_disconnect(request))
        disconnect_task.add_done_callback(lambda _: change_event.set())
        stack.callback(disconnect_task.cancel)
        while True:
            change_event.clear()
            work = await run_in_threadpool(get_work, service, work_id)
            remaining_s = deadline_s - asyncio.get_running_loop().time()
            if (
                work.status not in ACTIVE_STATUSES
                or remaining_s <= 0
                or service.change_notifier.is_closed
                or disconnect_task.done()
            ):
                return work
            with suppress(TimeoutError):
                await asyncio.wait_for(change_event.wait(), remaining_s)


async def cancel_work[Work: (Trial, Evaluation)](
    request: Request,
    cancel: Callable[[Service, str], Work],
    get_work: Callable[[Service, str], Work],
    work_id: str,
) -> Work:
    """Cancel a trial or evaluation, and return it once it has ended.

    A robot brakes before a thread or the database is needed. Its cell then records how the work ended.
    """
    service: Service = request.app.state.service
    if not service.cells.cancel_work(work_id):
        work = await run_in_threadpool(cancel, service, work_id)
        if work.status not in ACTIVE_STATUSES:
            return work
    return await wait_for_work(request, get_work, work_id, _CANCEL_TIMEOUT_S)


def set_submission_status[Work: (Trial, Evaluation)](
    work: Work, response: Response, collection_path: str
) -> Work:
    """Set `Location` and the status (202 while `work` is active, otherwise 200), and return `work`."""
    response.status_code = 202 if work.status in ACTIVE_STATUSES else 200
    response.headers["Location"] = f"{collection_path}/{work.id}"
    return work
