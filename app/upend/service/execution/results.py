"""Storage of trial results through database outages, for simulated trials and robot cells alike."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from upend.common.logs import log_event
from upend.service.metrics import Metrics
from upend.service.process_pool import JobAbortedError
from upend.store.database import TRANSIENT_DATABASE_ERRORS, Database, describe_database_error
from upend.store.queue import EndedTrial

log = logging.getLogger(__name__)

OUTAGE_RETRY_INTERVAL_S = 1.0

type ResultWriter = Callable[[Connection], Sequence[EndedTrial]]
"""Writes results within a transaction, and returns the trials that it ended. It may be called repeatedly."""


def log_outage(error: Exception, cell_name: str | None = None) -> None:
    log_event(log, "scheduler waiting", logging.ERROR, cause=describe_database_error(error), cell=cell_name)


@dataclass(frozen=True)
class ResultStore:
    """Waits out a full disk or a lost database, neither of which is the fault of a trial."""

    database: Database
    metrics: Metrics
    stop_event: threading.Event
    """Ends the waiting."""
    on_outage: Callable[[Exception], None]
    """Called after each failed attempt."""

    def retry_on_outage[Result](self, operation: Callable[[], Result]) -> Result:
        """Call `operation` until it raises no transient database error, and return its result.

        Raises:
            JobAbortedError: `stop_event` was set before `operation` succeeded.
        """
        while True:
            try:
                return operation()
            except TRANSIENT_DATABASE_ERRORS as error:
                self.on_outage(error)
                if self.stop_event.wait(OUTAGE_RETRY_INTERVAL_S):
                    raise JobAbortedError("The server is stopping.") from error

    def record_trial_result(self, write_results: ResultWriter) -> None:
        """Commit `write_results` with `retry_on_outage`, then count and log the trials that it ended."""

        def commit_results() -> Sequence[EndedTrial]:
            with self.database.begin_write() as db:
                return write_results(db)

        self.metrics.record_ended_trials(self.retry_on_outage(commit_results))
