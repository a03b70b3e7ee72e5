"""A private server inside one command, so that a local run is the same as a served one."""

import secrets
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from pydantic import SecretStr

from upend.api.app import create_app
from upend.cli.serve import Serve
from upend.client import Client
from upend.common.enums import ACTIVE_STATUSES
from upend.errors import ConflictError, NotFoundError
from upend.service.context import open_service
from upend.service.settings import Settings
from upend.store import trials
from upend.store.database import open_database

_LOCAL_SETTING_NAMES = ("data_dir", "bundle", "policy", "workers", "worker_timeout_s", "worker_niceness")
"""A server's other settings do not apply. In particular, a local run has no robot cells."""


def _require_idle_store(settings: Settings) -> None:
    """Raise ConflictError if the store is in use or has unfinished trials.

    Opening the service would resume those trials, or interrupt any whose plug-in is not loaded here.
    """
    try:
        with open_database(settings.resolved_database_url) as database, database.begin_read() as session:
            has_unfinished_trials = any(
                trials.fetch_trial_page(session, {"status": status}, 1, None)[0] for status in ACTIVE_STATUSES
            )
    except ConflictError as error:
        remedy = "Give that server's --url, or another --data-dir."
        raise ConflictError(
            error.code, f"A server or a command is using {settings.data_dir}. {remedy}"
        ) from None
    if has_unfinished_trials:
        raise ConflictError(
            "unfinished_work",
            f"{settings.data_dir} holds unfinished trials. Run `upend serve` to resume or cancel them, "
            "or give another --data-dir.",
        )


@contextmanager
def open_local_client(data_dir: Path | None, create: bool) -> Iterator[Client]:
    """Yield a client of a private loopback server. Without `create`, the store must exist."""
    server_settings = Serve(data_dir=data_dir).build_settings()
    key = secrets.token_urlsafe()
    settings = Settings.model_construct(
        **{name: getattr(server_settings, name) for name in _LOCAL_SETTING_NAMES}, api_key=SecretStr(key)
    )
    if not create and not (settings.data_dir / "upend.db").exists():
        raise NotFoundError(
            "no_results",
            f"There is no server, and {settings.data_dir} holds no results. Give --url or --data-dir.",
        )
    _require_idle_store(settings)
    print(f"Using no server. Results are kept in {settings.data_dir}.", file=sys.stderr)
    with open_service(settings) as service, socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(create_app(service), log_level="warning", access_log=False))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            with Client(address, api_key=key) as client:
                yield client
        finally:
            service.change_notifier.close()
            server.should_exit = True
            thread.join()
