"""Timestamp each request before its body, a limit or a thread can delay it."""

from collections import OrderedDict
from typing import Annotated

from fastapi import Depends, Header, Request
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from upend.service.cells.request_timing import RequestTiming, get_server_time_s

MAX_TRACKED_KEYS = 20_000


class ArrivalTimeMiddleware:
    """Records when a POST arrived, and when its `Idempotency-Key` first did, even if that attempt failed."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._first_arrivals_s: OrderedDict[int, float] = OrderedDict()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST":
            state = scope["state"]
            state["arrived_at_s"] = state["first_arrived_at_s"] = now_s = get_server_time_s()
            if (key := Headers(scope=scope).get("idempotency-key")) and state["role"] == "operator":
                # Hashed, because the key's length has not been validated yet.
                key_hash = hash((scope["path"], key))
                state["first_arrived_at_s"] = self._first_arrivals_s.setdefault(key_hash, now_s)
                if len(self._first_arrivals_s) > MAX_TRACKED_KEYS:
                    self._first_arrivals_s.popitem(last=False)
        await self._app(scope, receive, send)


async def _get_request_timing(
    request: Request,
    declared_at_s: Annotated[
        float | None,
        Header(
            alias="Upend-Requested-At",
            allow_inf_nan=False,
            description="A cell's `server_time_s` from when the operator made the request. "
            "A robot cell that was stopped after it answers 409 `stopped`.",
        ),
    ] = None,
) -> RequestTiming:
    requested_at_s = request.state.first_arrived_at_s
    if declared_at_s is not None:
        requested_at_s = min(requested_at_s, declared_at_s)
    return RequestTiming(request.state.arrived_at_s, requested_at_s, is_declared=declared_at_s is not None)


RequestTimingDep = Annotated[RequestTiming, Depends(_get_request_timing)]
