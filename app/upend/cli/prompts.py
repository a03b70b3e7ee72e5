"""Prompting the operator to place each object of a robot evaluation."""

import os
import select
import sys
import termios
from contextlib import suppress

from upend.cli.formatting import format_size_mm
from upend.client import Client
from upend.errors import ConflictError
from upend.schemas.evaluations import Evaluation

_STDIN_FD = 0


class OperatorPrompter:
    """An `on_progress` that never blocks, since someone may answer in the dashboard instead."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._prompted_trial_id: str | None = None

    def __call__(self, evaluation: Evaluation) -> None:
        cell = self._client.get_cell(evaluation.cell)
        if cell.evaluation_id != evaluation.id or not (scheduled_trial := cell.waiting_for):
            return
        if self._prompted_trial_id != scheduled_trial.trial_id:
            self._prompted_trial_id = scheduled_trial.trial_id
            if os.isatty(_STDIN_FD):  # Discard any Enter that was pressed while the arm moved.
                termios.tcflush(_STDIN_FD, termios.TCIFLUSH)
            print(
                f"Trial {scheduled_trial.number} of {scheduled_trial.total}: "
                f"lay down {scheduled_trial.object_name!r} ({format_size_mm(scheduled_trial.size_m)}), "
                "stand clear, and press Enter.",
                file=sys.stderr,
            )
        while select.select([_STDIN_FD], [], [], 0)[0] and (character := os.read(_STDIN_FD, 1)):
            if character == b"\n":
                with suppress(ConflictError):  # Another client started it, or the cell was stopped.
                    self._client.ready(cell.name, scheduled_trial.trial_id)
                return
