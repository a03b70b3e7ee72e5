"""Robot cells. `stop`, `ready` and the status routes run in the event loop, with no thread or database."""

import asyncio
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Header, Response, WebSocket, WebSocketDisconnect, status
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool

from upend.api.dependencies import NO_QUERY, IdempotencyKey, ServiceDep
from upend.api.middleware.request_timing import RequestTimingDep
from upend.schemas.cells import CaptureRequest, Cell, CellsMessage, EchoRequest, ReadyRequest
from upend.schemas.common import Page, Text
from upend.schemas.objects import Object
from upend.service.objects.catalog import create_object_from_capture

router = APIRouter(prefix="/v1/cells", tags=["cells"])

_SAMPLE_PERIOD_S = 0.05
_HEARTBEAT_PERIOD_S = 1.0


class JpegResponse(Response):
    media_type = "image/jpeg"


SingleUseKey = Annotated[
    Text | None,
    Header(alias="Idempotency-Key", description="A repeat with the same key only returns the cell."),
]


@router.get("", dependencies=[NO_QUERY])
async def list_cells(service: ServiceDep) -> Page[Cell]:
    """List the server's robot cells, each with its state, device faults and current trial."""
    return Page(items=[cell.get_status() for cell in service.cells])


@router.websocket("/stream", dependencies=[NO_QUERY])
async def stream_cells(socket: WebSocket, service: ServiceDep) -> None:
    """Send a `CellsMessage` at each change, after each `EchoRequest`, and at least once a second."""
    await socket.accept()
    loop = asyncio.get_running_loop()
    echo = None
    sent_content = None
    sent_at_s = 0.0
    with suppress(WebSocketDisconnect):
        while not service.change_notifier.is_closed:
            # Sampled, because a fault arrives on a pipe that only `get_status` reads.
            message = CellsMessage(items=[cell.get_status() for cell in service.cells], echo=echo)
            content = message.model_dump(exclude={"items": {"__all__": {"server_time_s"}}})
            if content != sent_content or loop.time() - sent_at_s >= _HEARTBEAT_PERIOD_S:
                await socket.send_text(message.model_dump_json())
                sent_content, sent_at_s = content, loop.time()
            try:
                async with asyncio.timeout(_SAMPLE_PERIOD_S):
                    received = await socket.receive()
                if received["type"] == "websocket.disconnect":
                    return
                echo = EchoRequest.model_validate_json(received.get("text") or "").echo
                await asyncio.sleep(_SAMPLE_PERIOD_S)  # Bounds the work that one client can cause.
            except TimeoutError:
                pass
            except ValidationError:
                return await socket.close(status.WS_1008_POLICY_VIOLATION, 'Expected {"echo": NUMBER}.')
        await socket.close(status.WS_1012_SERVICE_RESTART)


@router.get("/{name}", dependencies=[NO_QUERY])
async def get_cell(service: ServiceDep, name: str) -> Cell:
    """Return a robot cell's state, device faults and current trial."""
    return service.cells[name].get_status()


@router.post("/{name}/stop")
async def stop_cell(service: ServiceDep, name: str) -> Cell:
    """Brake the arm and disable the cell. This is not a safety-rated stop.

    The query and the body are ignored, so that no mistake in them can prevent the stop.
    """
    cell = service.cells[name]
    cell.stop_motion()
    return cell.get_status()


@router.post("/{name}/enable", dependencies=[NO_QUERY])
async def enable_cell(
    service: ServiceDep, name: str, timing: RequestTimingDep, idempotency_key: SingleUseKey = None
) -> Cell:
    """Permit motion until the next stop or fault. This connects the devices and moves nothing."""
    cell = service.cells[name]
    if not cell.is_repeated_request("enable", idempotency_key):
        await run_in_threadpool(cell.enable_motion, timing)
    return cell.get_status()


@router.post("/{name}/ready", dependencies=[NO_QUERY])
async def ready_cell(
    service: ServiceDep,
    name: str,
    timing: RequestTimingDep,
    body: ReadyRequest | None = None,
    idempotency_key: SingleUseKey = None,
) -> Cell:
    """Confirm that the object in `waiting_for` is in place and the cell is clear, which starts its trial."""
    cell = service.cells[name]
    if not cell.is_repeated_request("ready", idempotency_key):
        cell.confirm_ready(body.trial_id if body else None, timing)
    return cell.get_status()


@router.post("/{name}/park", dependencies=[NO_QUERY])
async def park_cell(
    service: ServiceDep, name: str, timing: RequestTimingDep, idempotency_key: SingleUseKey = None
) -> Cell:
    """Put down any held object and move the arm home. The response is sent when the arm is there."""
    cell = service.cells[name]
    if not cell.is_repeated_request("park", idempotency_key):
        await run_in_threadpool(cell.park_arm, timing)
    return cell.get_status()


@router.post("/{name}/capture", status_code=201, dependencies=[NO_QUERY])
def capture_object(
    service: ServiceDep,
    name: str,
    timing: RequestTimingDep,
    body: CaptureRequest | None = None,
    idempotency_key: IdempotencyKey = None,
) -> Object:
    """Create an object from the cell's camera. Nothing moves, so the cell need not be enabled."""
    cell = service.cells[name]
    captured = create_object_from_capture(
        service, cell, body or CaptureRequest.model_validate({}), idempotency_key
    )
    cell.record_capture(captured.id, timing)
    return captured


@router.get("/{name}/camera.jpg", response_class=JpegResponse, dependencies=[NO_QUERY])
def get_picture(service: ServiceDep, name: str) -> Response:
    """Return the camera's view as a JPEG. During motion, this is the tracker's latest frame."""
    return JpegResponse(service.cells[name].devices.get_camera_image(), headers={"Cache-Control": "no-store"})
