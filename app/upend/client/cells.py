"""Operating robot cells."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from upend.client.arguments import (
    ResourceRef,
    drop_none_values,
    get_resource_id,
    get_trial_path,
    to_path_segment,
)
from upend.client.base import BaseClient
from upend.client.transport import CLEANUP_TIMEOUT_S
from upend.errors import ConflictError, UpendError
from upend.schemas.cells import Cell
from upend.schemas.common import Page
from upend.schemas.objects import Object
from upend.schemas.trials import Trial

_PARK_TIMEOUT_S = 300


def _get_cell_path(cell: str) -> str:
    return f"/v1/cells/{to_path_segment(cell)}"


class CellsMixin(BaseClient):
    """`enable`, `ready` and `park` are sent once: a retry could arrive after another client's stop."""

    def _send_cell_command(self, cell: str, command: str, **options: Any) -> Cell:
        state = self._request_model(Cell, "POST", f"{_get_cell_path(cell)}/{command}", **options)
        self._server_clock.record_sample(state.server_time_s)
        return state

    def cells(self) -> list[Cell]:
        """Return the state of each of the server's robot cells."""
        return self._get_model(Page[Cell], "/v1/cells").items

    def get_cell(self, cell: str) -> Cell:
        return self._get_model(Cell, _get_cell_path(cell))

    def enable(self, cell: str) -> Cell:
        """Permit motion until the next stop or fault. This moves nothing."""
        return self._send_cell_command(
            cell, "enable", single_attempt=True, headers=self._build_request_time_headers(cell)
        )

    def stop(self, cell: str) -> Cell:
        """Brake the arm and disable the cell. This is not a safety-rated stop."""
        return self._send_cell_command(cell, "stop")

    def ready(self, cell: str, trial: ResourceRef) -> Cell:
        """Confirm that the object is in place and the cell is clear, which starts `waiting_for`."""
        headers = self._build_request_time_headers(cell)
        return self._send_cell_command(
            cell, "ready", single_attempt=True, headers=headers, json={"trial_id": get_resource_id(trial)}
        )

    def park(self, cell: str) -> Cell:
        """Put down any held object and move the arm home. Ctrl-C or a lost response stops the cell."""
        headers = self._build_request_time_headers(cell)
        try:
            return self._send_cell_command(
                cell, "park", single_attempt=True, headers=headers, timeout_s=_PARK_TIMEOUT_S
            )
        except ConflictError:
            raise
        except BaseException:
            with suppress(UpendError):
                self._send_cell_command(cell, "stop", timeout_s=CLEANUP_TIMEOUT_S)
            raise

    def capture(
        self,
        cell: str,
        *,
        name: str | None = None,
        mass_kg: float | None = None,
        roi: Sequence[int] | None = None,
        idempotency_key: str | None = None,
    ) -> Object:
        """Create an object from the cell's camera. Nothing moves."""
        path = f"{_get_cell_path(cell)}/capture"
        body = drop_none_values({"name": name, "mass_kg": mass_kg, "roi": roi})
        headers = self._build_request_time_headers(cell)
        return self._create_resource(Object, path, idempotency_key, json=body, headers=headers)

    def picture(self, cell: str) -> bytes:
        """Return the camera's view as a JPEG."""
        return self._transport.send_request("GET", f"{_get_cell_path(cell)}/camera.jpg")

    def overrule(self, trial: ResourceRef, success: bool | None) -> Trial:
        """Record the operator's verdict, which counts instead of the tracker's. None clears it."""
        return self._request_model(Trial, "PATCH", get_trial_path(trial), json={"operator_success": success})
