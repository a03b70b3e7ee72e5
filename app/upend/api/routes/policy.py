"""A policy over a websocket in openpi's protocol, for users who drive their own robot."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from typing import Annotated

import msgpack
from fastapi import APIRouter, FastAPI, Query, WebSocket, WebSocketDisconnect, status
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from upend.api.dependencies import ServiceDep
from upend.errors import UpendError
from upend.schemas.common import RequestModel, Text
from upend.service.inference.handshake import PolicyHandshake, build_handshake
from upend.service.inference.openpi import PolicySession
from upend.service.inference.plugin_processes import PluginProcess, PluginProcessPool
from upend.task.grippers import GripperName
from upend.task.limits import MAX_FORCE_N, NOMINAL_FORCE_N

_MAX_PENDING_MESSAGES = 16


@asynccontextmanager
async def _open_plugin_process_pool(app: FastAPI) -> AsyncIterator[None]:
    with closing(
        PluginProcessPool(app.state.service.settings.worker_timeout_s)
    ) as app.state.plugin_process_pool:
        yield


router = APIRouter(lifespan=_open_plugin_process_pool)


class PolicyQuery(RequestModel):
    object_id: Text
    policy: Text | None = None
    side: int | None = Field(
        None, ge=0, lt=2**31, description="An index from the object's `sides`. If omitted, the -x end."
    )
    force_limit_n: float = Field(NOMINAL_FORCE_N, ge=NOMINAL_FORCE_N, le=MAX_FORCE_N)
    gripper: GripperName = "wsg32"


async def _receive_messages(socket: WebSocket) -> AsyncIterator[bytes]:
    while (message := await socket.receive())["type"] != "websocket.disconnect":
        yield message.get("bytes") or b""


async def _serve_plugin(socket: WebSocket, plugin_process: PluginProcess, handshake: PolicyHandshake) -> None:
    """Relay messages until either side ends.

    The socket is read while the plug-in computes, so that a disconnect frees a hung plug-in's process.
    """
    pending_messages: asyncio.Queue[bytes] = asyncio.Queue(_MAX_PENDING_MESSAGES)

    async def enqueue_messages() -> None:
        async for message in _receive_messages(socket):
            await pending_messages.put(message)

    async def send_replies() -> None:
        await plugin_process.send_request(handshake.features)
        await socket.send_bytes(msgpack.packb(handshake.metadata))
        while True:
            await socket.send_bytes(await plugin_process.send_request(await pending_messages.get()))

    tasks = [asyncio.create_task(enqueue_messages()), asyncio.create_task(send_replies())]
    try:
        await next(asyncio.as_completed(tasks))
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _serve_session(socket: WebSocket, session: PolicySession, handshake: PolicyHandshake) -> None:
    """Step a bundled policy in the event loop: a step is bounded, and shorter than most requests."""
    await socket.send_bytes(msgpack.packb(handshake.metadata))
    async for message in _receive_messages(socket):
        await socket.send_bytes(session.handle_message(message))
        # Receiving a buffered message does not yield, so a backlog would starve other connections.
        await asyncio.sleep(0)


@router.websocket("/v1/policy")
async def serve_policy(
    socket: WebSocket, service: ServiceDep, query: Annotated[PolicyQuery, Query()]
) -> None:
    """Send the policy's metadata, then one action for each state. An error closes with code 1011."""
    handshake = await run_in_threadpool(
        build_handshake,
        service,
        query.object_id,
        query.policy,
        side=query.side,
        force_limit_n=query.force_limit_n,
        gripper=query.gripper,
    )
    with ExitStack() as stack, suppress(WebSocketDisconnect):
        plugin_process = None
        if plugin := service.policy_registry.plugins.get(handshake.policy):
            plugin_process = stack.enter_context(socket.app.state.plugin_process_pool.acquire_process(plugin))
        await socket.accept()
        try:
            if plugin_process:
                await _serve_plugin(socket, plugin_process, handshake)
            else:
                await _serve_session(
                    socket,
                    PolicySession(service.policy_registry.get_policy(handshake.policy), handshake.features),
                    handshake,
                )
        except UpendError as error:
            await socket.send_text(error.detail)
            await socket.close(status.WS_1011_INTERNAL_ERROR)
