"""Streaming the frames of a running or ended trial over a websocket."""

from contextlib import suppress
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Query, WebSocket, WebSocketDisconnect, status
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool

from upend.api.dependencies import ServiceDep
from upend.common.enums import ACTIVE_STATUSES, CellKind
from upend.schemas.trials import StreamQuery, Trial
from upend.service.context import Service
from upend.service.trials.single import get_trial, get_trial_frames, get_trial_scene
from upend.store.database import TRANSIENT_DATABASE_ERRORS

router = APIRouter()

_FRAME_BATCH_SIZE = 128


async def _send_message(socket: WebSocket, message_type: str, content: dict[str, Any]) -> None:
    await socket.send_text(to_json({"type": message_type, **content}, inf_nan_mode="null").decode())


def _is_awaiting_rehearsal(trial: Trial) -> bool:
    return trial.side is None and trial.cell_kind == CellKind.SIMULATED and trial.status in ACTIVE_STATUSES


async def _send_scene(socket: WebSocket, service: Service, trial: Trial) -> None:
    """Send the scene, after waiting for a rehearsal to choose the side by which the object is oriented."""
    with service.change_notifier.register_watcher(trial.id) as change_event:
        while _is_awaiting_rehearsal(trial) and not service.change_notifier.is_closed:
            change_event.clear()
            trial = await run_in_threadpool(get_trial, service, trial.id)
            if _is_awaiting_rehearsal(trial) and not service.change_notifier.is_closed:
                await change_event.wait()
    if not _is_awaiting_rehearsal(trial):
        await _send_message(socket, "scene", await run_in_threadpool(get_trial_scene, service, trial.id))


async def _send_frames(socket: WebSocket, service: Service, trial_id: str, next_step: int) -> None:
    """Send the frames from `next_step` on, then the ended trial.

    Only an index and one batch are held, so a stalled viewer delays nothing and uses little memory.
    """
    live_frames = service.scheduler.live_frames
    with service.change_notifier.register_watcher(trial_id) as change_event:
        while not service.change_notifier.is_closed:
            change_event.clear()
            trial = None
            frames = live_frames.get(trial_id, [])[next_step : next_step + _FRAME_BATCH_SIZE]
            if not frames and trial_id not in live_frames:
                steps = range(next_step, next_step + _FRAME_BATCH_SIZE)
                trial, frames = await run_in_threadpool(get_trial_frames, service, trial_id, steps)
            for frame in frames:
                await _send_message(socket, "frame", dict(frame))
            next_step += len(frames)
            if len(frames) == _FRAME_BATCH_SIZE:
                await anyio.sleep(0)  # Sending does not yield while the viewer keeps up.
            elif trial and trial.status not in ACTIVE_STATUSES:
                await _send_message(socket, "end", {"trial": trial})
                return await socket.close()
            else:
                await change_event.wait()
    await socket.close(status.WS_1012_SERVICE_RESTART)


@router.websocket("/v1/trials/{trial_id}/stream")
async def stream_trial(
    socket: WebSocket, service: ServiceDep, trial_id: str, query: Annotated[StreamQuery, Query()]
) -> None:
    """Send a `scene` message, a `frame` for each step from `from_step` on, and an `end`."""
    trial = await run_in_threadpool(get_trial, service, trial_id)
    await socket.accept()

    async def cancel_on_disconnect() -> None:
        while (await socket.receive())["type"] != "websocket.disconnect":
            pass
        task_group.cancel_scope.cancel()

    async with anyio.create_task_group() as task_group:
        task_group.start_soon(cancel_on_disconnect)
        with suppress(WebSocketDisconnect):
            try:
                await _send_scene(socket, service, trial)
                await _send_frames(socket, service, trial_id, query.from_step)
            except TRANSIENT_DATABASE_ERRORS:
                await socket.close(status.WS_1013_TRY_AGAIN_LATER, "The database is unavailable.")
        task_group.cancel_scope.cancel()
