"""Choosing between a running server and a private one in this process."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tyro.conf import FlagCreatePairsOff, arg

from upend.cli.server_settings import (
    WORKER_VARIABLES,
    find_data_directory_mismatch,
    find_policy_mismatch,
    report_unapplied_variables,
)
from upend.errors import ConflictError, InvalidInputError

if TYPE_CHECKING:
    from upend.client import Client

BooleanFlag = Annotated[bool, FlagCreatePairsOff, arg(help_behavior_hint="")]
EXIT_UNSUCCESSFUL = 3
"""The exit status of work that was accepted and did not succeed. 1 is for errors, and 2 for usage."""
_DISCOVERY_TIMEOUT_S = 10


def get_local_url() -> str:
    return f"http://127.0.0.1:{os.environ.get('UPEND_PORT') or 8000}"


def _find_local_server() -> str | None:
    """Return the local server's URL, or None. Sends no key, because any program may own the port."""
    import httpx

    url = get_local_url()
    try:
        health = httpx.get(f"{url}/healthz", timeout=_DISCOVERY_TIMEOUT_S, trust_env=False).json()
    except httpx.TimeoutException:
        detail = f"Something listens at {url} and does not answer. Give --url or --local."
        raise ConflictError("unreachable", detail) from None
    except httpx.TransportError, httpx.InvalidURL, ValueError:
        return None
    match health:
        case {"status": "ok", "version": _} | {"code": "database_unavailable"}:
            return url
    return None


@dataclass(frozen=True, kw_only=True)
class ConnectionOptions:
    url: Annotated[str | None, arg(metavar="URL", help_behavior_hint="[UPEND_URL]")] = None
    """The server; its key is UPEND_API_KEY. Defaults to the one on this machine, if one is running."""
    local: BooleanFlag = False
    """Use no server, even if one is running."""
    data_dir: Annotated[Path | None, arg(metavar="DIR", help_behavior_hint="")] = None
    """Use no server, and keep results here. Without a server they are otherwise in ./upend-data."""

    def find_server_url(self, uses_bundle: bool, uses_store: bool, is_on_robot: bool = False) -> str | None:
        """Return the server's URL, or None for a local run.

        A server that contradicts the environment's settings is not used. One that was named, or is needed
        for a robot, is never replaced by a local run, so the contradiction is then an error.
        """
        if self.local or self.data_dir:
            if self.url:
                raise InvalidInputError(
                    "bad_arguments", "Give --url, or --local or --data-dir, but not both."
                )
            return None
        named_url = self.url or os.environ.get("UPEND_URL")
        if not (url := named_url or _find_local_server()):
            return None
        is_required = bool(named_url or is_on_robot)
        mismatch = find_policy_mismatch(url) if uses_bundle else None
        if mismatch and is_required:
            remedy = "Unset the variable, or restart the server with it."
            raise ConflictError("settings_mismatch", f"{mismatch} {remedy}")
        if uses_store and not is_required:
            mismatch = mismatch or find_data_directory_mismatch(url)
        if mismatch:
            print(mismatch, file=sys.stderr)
            return None
        print(f"Using the server at {url}.", file=sys.stderr)
        if uses_store and is_required:
            report_unapplied_variables("UPEND_DATA_DIR")
        if uses_store and uses_bundle:
            report_unapplied_variables(*WORKER_VARIABLES)
        return url

    @contextmanager
    def open_client(self, writes: bool = False, is_on_robot: bool = False) -> Iterator[Client]:
        """Yield a client of the chosen server. With `writes`, a local run may create its store."""
        from upend.client import Client
        from upend.client.request_time import pin_request_time

        # Treat SIGTERM as Ctrl-C, so that `timeout` or a job scheduler also cancels started work.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if url := self.find_server_url(uses_bundle=writes, uses_store=True, is_on_robot=is_on_robot):
            with pin_request_time(), Client(url) as client:
                yield client
        elif is_on_robot:
            detail = "A robot cell needs its server. Start `upend serve --cell FILE`, or give --url."
            raise InvalidInputError("unknown_cell", detail)
        else:
            # MuJoCo would probe for a display in a subprocess, which logs an error if its worker stops.
            os.environ.setdefault("MUJOCO_GL", "disable")
            from upend.cli.local_server import open_local_client

            with open_local_client(self.data_dir, create=writes) as client:
                yield client
