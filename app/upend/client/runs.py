"""Starting, following and cancelling trials and evaluations."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Unpack

from upend.client.arguments import (
    EvaluationOptions,
    ResourceRef,
    TrialFilters,
    TrialOptions,
    drop_none_values,
    get_resource_id,
    get_trial_path,
    to_path_segment,
)
from upend.client.base import BaseClient
from upend.client.interrupts import defer_interrupts
from upend.client.policy import RemotePolicy
from upend.client.stream import Stream
from upend.client.transport import CLEANUP_TIMEOUT_S, TimedOutError
from upend.common.enums import ACTIVE_STATUSES
from upend.errors import InvalidInputError, UpendError
from upend.schemas.common import Page, PageQuery
from upend.schemas.evaluations import Evaluation
from upend.schemas.trials import Trial

_LONG_POLL_TIMEOUT_S = 20
_PROGRESS_INTERVAL_S = 0.25


def _get_evaluation_path(evaluation: ResourceRef) -> str:
    return f"/v1/evaluations/{to_path_segment(evaluation)}"


def _get_work_path(work: Trial | Evaluation) -> str:
    return get_trial_path(work) if isinstance(work, Trial) else _get_evaluation_path(work)


class RunsMixin(BaseClient):
    def _submit_work[Work: (Trial, Evaluation)](
        self, model: type[Work], path: str, fields: dict[str, Any]
    ) -> Work:
        body = drop_none_values(fields)
        idempotency_key = body.pop("idempotency_key", None)
        headers = self._build_request_time_headers(body.get("cell"))
        return self._create_resource(model, path, idempotency_key, json=body, headers=headers)

    def start_trial(self, subject: ResourceRef, **options: Unpack[TrialOptions]) -> Trial:
        """Queue a trial on the object `subject`, and return without waiting."""
        return self._submit_work(Trial, "/v1/trials", {"object_id": get_resource_id(subject), **options})

    def run_trial(
        self, subject: ResourceRef, *, timeout: float | None = None, **options: Unpack[TrialOptions]
    ) -> Trial:
        """Run a trial to its end. Ctrl-C or the timeout cancels it."""
        with self.owning(lambda: self.start_trial(subject, **options)) as trial:
            return self.wait(trial, timeout)

    def start_evaluation(
        self,
        objects: Iterable[ResourceRef] | None = None,
        *,
        suite: str | None = None,
        trials_per_object: int,
        **options: Unpack[EvaluationOptions],
    ) -> Evaluation:
        """Queue each policy on the same initial states of `objects` or `suite`. Does not wait."""
        if isinstance(objects, str) or hasattr(objects, "id"):
            raise InvalidInputError(
                "invalid_request", "Give the objects in a list, or a suite as suite=NAME."
            )
        object_ids = None if objects is None else list(map(get_resource_id, objects))
        fields = {"object_ids": object_ids, "suite": suite, "trials_per_object": trials_per_object, **options}
        return self._submit_work(Evaluation, "/v1/evaluations", fields)

    def run_evaluation(
        self,
        objects: Iterable[ResourceRef] | None = None,
        *,
        suite: str | None = None,
        trials_per_object: int,
        timeout: float | None = None,
        on_progress: Callable[[Evaluation], object] | None = None,
        **options: Unpack[EvaluationOptions],
    ) -> Evaluation:
        """Run an evaluation to its end. Ctrl-C or the timeout cancels what is left of it."""
        start = partial(
            self.start_evaluation, objects, suite=suite, trials_per_object=trials_per_object, **options
        )
        with self.owning(start) as started:
            return self.wait(started, timeout, on_progress)

    @contextmanager
    def owning[Work: (Trial, Evaluation)](self, start: Callable[[], Work]) -> Iterator[Work]:
        """Yield the work that `start` returns, and cancel it if the block raises.

        This keeps an arm from continuing to move after its program has stopped.
        """
        work = None
        try:
            with defer_interrupts():
                work = start()
            yield work
        except BaseException as error:
            with suppress(UpendError):
                if work:
                    self._transport.send_request(
                        "POST", f"{_get_work_path(work)}/cancel", timeout_s=CLEANUP_TIMEOUT_S
                    )
                    error.add_note(f"{work.id} was cancelled.")
            raise

    def wait[Work: (Trial, Evaluation)](
        self, work: Work, timeout: float | None = None, on_progress: Callable[[Work], object] | None = None
    ) -> Work:
        """Return the trial or evaluation once it has ended, in any status. A timeout leaves it running."""
        deadline_s = time.monotonic() + (math.inf if timeout is None else timeout)
        max_poll_timeout_s = _PROGRESS_INTERVAL_S if on_progress else _LONG_POLL_TIMEOUT_S
        while True:
            poll_timeout_s = max(0, min(max_poll_timeout_s, deadline_s - time.monotonic()))
            work = self._get_model(type(work), _get_work_path(work), {"wait": poll_timeout_s})
            if on_progress:
                on_progress(work)
            if work.status not in ACTIVE_STATUSES:
                return work
            if time.monotonic() >= deadline_s:
                raise TimedOutError(
                    "timeout", f"{work.id} had not ended after {timeout:g} s.", {"id": work.id}
                )

    def get_trial(self, trial: ResourceRef) -> Trial:
        return self._get_model(Trial, get_trial_path(trial))

    def get_evaluation(self, evaluation: ResourceRef) -> Evaluation:
        return self._get_model(Evaluation, _get_evaluation_path(evaluation))

    def trials(self, **filters: Unpack[TrialFilters]) -> Iterator[Trial]:
        """Iterate over the matching trials, newest first, fetching one page at a time."""
        if paging_names := sorted(filters.keys() & PageQuery.model_fields.keys()):
            raise InvalidInputError(
                "invalid_request",
                f"{paging_names[0]} is not a filter: trials() fetches every page. Use itertools.islice.",
            )
        return self._fetch_all_items(Page[Trial], "/v1/trials", filters)

    def evaluations(self, *, status: str | None = None) -> Iterator[Evaluation]:
        """Iterate over the evaluations, newest first, fetching one page at a time."""
        return self._fetch_all_items(Page[Evaluation], "/v1/evaluations", {"status": status})

    def cancel_trial(self, trial: ResourceRef) -> Trial:
        """Cancel a trial. One that has ended is unchanged."""
        return self._request_model(Trial, "POST", f"{get_trial_path(trial)}/cancel")

    def cancel_evaluation(self, evaluation: ResourceRef) -> Evaluation:
        """Cancel an evaluation's unfinished trials. Ended trials keep their results."""
        return self._request_model(Evaluation, "POST", f"{_get_evaluation_path(evaluation)}/cancel")

    def stream(self, trial: ResourceRef, from_step: int = 0) -> Stream:
        """Return an iterable of a running or ended trial's frames, from `from_step` on."""
        return Stream(self._transport, f"{get_trial_path(trial)}/stream", from_step)

    def policy(
        self,
        subject: ResourceRef,
        policy: str | None = None,
        *,
        side: int | None = None,
        force_limit_n: float | None = None,
        gripper: str | None = None,
    ) -> RemotePolicy:
        """Connect to a policy, to drive a robot of your own. The defaults are the -x end, 10 N and WSG 32."""
        options = {"policy": policy, "side": side, "force_limit_n": force_limit_n, "gripper": gripper}
        return RemotePolicy(self._transport, {"object_id": get_resource_id(subject), **options})
