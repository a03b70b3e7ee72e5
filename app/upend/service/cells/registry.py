"""A server's robot cells."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from upend.errors import InvalidInputError, NotFoundError
from upend.hardware import config
from upend.hardware.station import HEARTBEAT_PERIOD_S
from upend.service.cells.served_cell import ServedCell


@dataclass(frozen=True)
class CellRegistry:
    by_name: dict[str, ServedCell]

    def __iter__(self) -> Iterator[ServedCell]:
        return iter(self.by_name.values())

    def __getitem__(self, name: str) -> ServedCell:
        if name not in self.by_name:
            known_names = ", ".join(self.by_name) or "none: start it with --cell FILE"
            raise NotFoundError(
                "cell_not_found", f"No robot cell is named {name!r}. This server has {known_names}."
            )
        return self.by_name[name]

    def cancel_work(self, work_id: str) -> bool:
        """Cancel a trial or an evaluation without blocking, and return whether a cell was stopped for it."""
        return any(cell.cancel_work(work_id) for cell in self)

    async def send_heartbeats(self) -> None:
        """Send heartbeats from the event loop that serves `stop`, so that arms brake if it hangs."""
        while self.by_name:
            for cell in self:
                cell.send_heartbeat()
            await asyncio.sleep(HEARTBEAT_PERIOD_S)


@contextmanager
def open_cells(paths: Sequence[Path]) -> Iterator[CellRegistry]:
    """Yield the cells of the files `paths`, all disabled. An unreachable device does not fail start-up."""
    paths_by_name: dict[str, Path] = {}
    cell_configs = []
    for path in paths:
        cell_config = config.load(path)
        if cell_config.name in paths_by_name:
            detail = (
                f"{paths_by_name[cell_config.name]} and {path} both name their cell {cell_config.name!r}."
            )
            raise InvalidInputError("bad_cell_file", f"{detail} Rename one.")
        paths_by_name[cell_config.name] = path
        cell_configs.append(cell_config)
    with ExitStack() as stack:
        cells = CellRegistry({})
        for path, cell_config in zip(paths, cell_configs, strict=True):
            cells.by_name[cell_config.name] = stack.enter_context(closing(ServedCell(path, cell_config)))
        try:
            yield cells
        finally:
            for cell in cells:  # Every arm brakes before the first cell is closed, which blocks.
                cell.begin_shutdown()
