"""The subcommands of `upend cell` that operate a served cell."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from tyro.conf import Positional, arg

from upend.cli.connection import BooleanFlag, get_local_url

if TYPE_CHECKING:
    from upend.client import Client
    from upend.schemas.cells import Cell


def describe_cell(cell: Cell) -> str:
    lines = [f"{cell.name} ({cell.cell_kind}): {cell.state}. {cell.detail or ''}".rstrip()]
    if trial := cell.running or cell.waiting_for:
        lines.append(f"  Trial {trial.number} of {trial.total}: {trial.object_name}, {trial.policy} policy")
    return "\n".join(lines + [f"  {fault.reason}: {fault.detail}" for fault in cell.device_faults])


@dataclass(frozen=True, kw_only=True)
class _ServerOptions:
    url: Annotated[str | None, arg(metavar="URL", help_behavior_hint="[UPEND_URL]")] = None
    """The server; its key is UPEND_API_KEY. Defaults to the one on this machine."""
    json: BooleanFlag = False
    """Print the server's response as JSON."""

    @contextmanager
    def open_client(self) -> Iterator[Client]:
        from upend.client import Client

        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with Client(self.url or os.environ.get("UPEND_URL") or get_local_url()) as client:
            yield client

    def print_cell(self, cell: Cell) -> None:
        print(cell.model_dump_json(indent=2) if self.json else describe_cell(cell))


@dataclass(frozen=True, kw_only=True)
class _CellOptions(_ServerOptions):
    name: Positional[str]
    """The name of the cell."""


@dataclass(frozen=True, kw_only=True)
class Status(_ServerOptions):
    """Print the state of each of a server's cells."""

    def run_command(self) -> None:
        from upend.schemas.common import Page

        with self.open_client() as client:
            cells = client.cells()
        text = "\n".join(map(describe_cell, cells)) or "That server has no cells. Start it with --cell FILE."
        print(Page(items=cells).model_dump_json(indent=2) if self.json else text)


@dataclass(frozen=True, kw_only=True)
class Enable(_CellOptions):
    """Permit a served cell to move, until the next stop or fault."""

    def run_command(self) -> None:
        with self.open_client() as client:
            self.print_cell(client.enable(self.name))


@dataclass(frozen=True, kw_only=True)
class Stop(_CellOptions):
    """Brake and disable a served cell. This is not a safety-rated stop."""

    def run_command(self) -> None:
        with self.open_client() as client:
            self.print_cell(client.stop(self.name))


@dataclass(frozen=True, kw_only=True)
class Park(_CellOptions):
    """Put down any object that a served cell holds, and move its arm home. Ctrl-C stops it."""

    def run_command(self) -> None:
        with self.open_client() as client:
            self.print_cell(client.park(self.name))


@dataclass(frozen=True, kw_only=True)
class Capture(_CellOptions):
    """Store the object that lies in a served cell, and print its id."""

    def run_command(self) -> None:
        with self.open_client() as client:
            captured_object = client.capture(self.name)
        print(captured_object.model_dump_json(indent=2) if self.json else captured_object.id)
