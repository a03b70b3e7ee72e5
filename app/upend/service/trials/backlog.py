"""Limits on the number of queued trials."""

from sqlalchemy import Connection

from upend.common.enums import Status
from upend.errors import UpendError
from upend.service.settings import Settings
from upend.store import queue


class QueueFullError(UpendError):
    """The same request will be accepted once the queue has capacity."""


def check_queue_capacity(db: Connection, settings: Settings, trial_count: int, is_single: bool) -> None:
    """Raise if `trial_count` more trials exceed the limit.

    Single trials have a separate limit, so that no evaluation can block them.
    """
    limit = settings.max_queued_singles if is_single else settings.max_queued
    queued_count = queue.count_pending_trials(db, is_single, Status.QUEUED)
    if queued_count + trial_count > limit:
        kind = "single trials" if is_single else "trials of evaluations"
        raise QueueFullError(
            "queue_full",
            f"{queued_count:,} {kind} are queued, and at most {limit:,} may be. "
            "Wait for some, or cancel them.",
        )
