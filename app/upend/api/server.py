"""Serving the application until a signal stops it."""

import asyncio
import logging
import resource
import signal
import socket
from collections.abc import Callable
from contextlib import suppress

import uvicorn

from upend.api.app import create_app
from upend.common import logs
from upend.errors import ConflictError
from upend.service.context import Service, open_service
from upend.service.settings import Settings

log = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 2**16
_TCP_USER_TIMEOUT_MS = 60_000
_TCP_KEEPALIVE_IDLE_S = 30
_OPEN_FILE_LIMIT = 10_240
_SHUTDOWN_TIMEOUT_S = 5


class _Server(uvicorn.Server):
    def __init__(self, service: Service, on_ready: Callable[[], None]) -> None:
        super().__init__(
            uvicorn.Config(
                create_app(service),
                log_config=None,
                access_log=False,
                server_header=False,
                ws_max_size=MAX_MESSAGE_BYTES,
                ws_per_message_deflate=False,  # It would compress each frame once for each viewer.
                timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
            )
        )
        self._service = service
        self._on_ready = on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for cell in self._service.cells:
            cell.begin_shutdown()
        # Uvicorn waits for open requests, and those that hold a `wait` could take an hour.
        self._service.change_notifier.close()
        self._service.scheduler.stop_dispatching()
        logs.log_event(log, "stopping")
        # Close the pool before uvicorn cancels requests, so that unfinished uploads get a response.
        asyncio.get_running_loop().call_later(_SHUTDOWN_TIMEOUT_S - 1, self._service.upload_pool.close)
        await super().shutdown(sockets)
        self._service.upload_pool.close()


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise ConflictError(
            "cannot_listen",
            f"Cannot listen on {host}, port {port}: {error.strerror}. Set --port or UPEND_PORT.",
        ) from error
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        # Connections inherit these. Without them, a stalled or lost peer holds its slot indefinitely.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _TCP_KEEPALIVE_IDLE_S)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _TCP_USER_TIMEOUT_MS)
    return listener


def _raise_open_file_limit() -> None:
    """Raise RLIMIT_NOFILE: the usual 1,024 is below the connection limits, and could block a stop."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft_limit < _OPEN_FILE_LIMIT:
        resource.setrlimit(
            resource.RLIMIT_NOFILE,
            (_OPEN_FILE_LIMIT if hard_limit < 0 else min(_OPEN_FILE_LIMIT, hard_limit), hard_limit),
        )


def run_server(settings: Settings, on_ready: Callable[[str], None]) -> None:
    """Serve until SIGINT or SIGTERM. `on_ready` gets the URL in the event loop, so must not block."""
    logs.configure_logging(settings.log_level)
    _raise_open_file_limit()
    # Uvicorn raises the signal again once it has drained. As an exception, it lets the service close too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        open_service(settings) as service,
        _create_listener(settings.host, settings.port) as listener,
    ):
        host, port = listener.getsockname()[:2]
        address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        logs.log_event(log, "serving", address=address, version=service.version, bundle=service.bundle.hash)
        _Server(service, lambda: on_ready(address)).run([listener])
