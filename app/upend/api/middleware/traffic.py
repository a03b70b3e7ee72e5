"""Concurrency limits, and the log line and latency metric of each request."""

import logging
import re
import time
from collections import Counter

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from upend.api.middleware.access import READ_METHODS, is_stream, is_upload
from upend.api.problems import make_problem_response
from upend.common.logs import log_event
from upend.service.metrics import Metrics
from upend.service.settings import Settings

log = logging.getLogger(__name__)

MAX_REQUESTS = 512
MAX_UPLOADS = 64
_UNLIMITED_PATH_PATTERN = re.compile(r"/healthz|/v1/cells/[^/]+/stop")
_KNOWN_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


class ConcurrencyLimitMiddleware:
    """Limits each kind of connection for each role, so viewers cannot exhaust an operator's slots."""

    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics) -> None:
        self._app = app
        self._open_connections_gauge = metrics.open_connections
        self._open_counts: Counter[tuple[str | None, str]] = Counter()
        self._limits = {
            "request": MAX_REQUESTS,
            "upload": MAX_UPLOADS,
            "stream": settings.max_websockets,
            "websocket": settings.max_websockets,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _UNLIMITED_PATH_PATTERN.fullmatch(scope["path"]):
            return await self._app(scope, receive, send)
        connection = HTTPConnection(scope)
        if scope["type"] == "websocket":
            kind = "stream" if is_stream(connection) else "websocket"
        else:
            kind = "upload" if is_upload(connection) else "request"
        key = connection.state.role, kind
        if self._open_counts[key] >= self._limits[kind]:
            detail = f"{self._limits[kind]} {kind}s are open, which is the limit. Close one, or try again."
            rejection = make_problem_response(429, "too_many_connections", detail, {"Retry-After": "1"})
            return await rejection(scope, receive, send)
        self._open_counts[key] += 1
        try:
            with self._open_connections_gauge.labels(kind).track_inprogress():
                await self._app(scope, receive, send)
        finally:
            self._open_counts[key] -= 1


class RequestMetricsMiddleware:
    """Records a route's pattern and never the URL, which could contain a key."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._duration_histogram = metrics.request_duration

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start_time_s = time.perf_counter()
        status = 500

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, send_and_record_status)
        finally:
            duration_s = time.perf_counter() - start_time_s
            method = scope["method"] if scope["method"] in _KNOWN_METHODS else "other"
            route = getattr(scope.get("route"), "path", "other")
            self._duration_histogram.labels(method, route, status).observe(duration_s)
            log_event(
                log,
                "request",
                logging.DEBUG if method in READ_METHODS and status < 400 else logging.INFO,
                method=method,
                route=route,
                status=status,
                seconds=round(duration_s, 4),
                role=scope.get("state", {}).get("role"),
                client=(scope.get("client") or [None])[0],
            )
