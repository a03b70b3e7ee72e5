"""`upend eval`."""

import sys
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from tyro.conf import Positional, UseAppendAction, arg

from upend.cli.arguments import ObjectFlags, make_optional_flag
from upend.cli.connection import EXIT_UNSUCCESSFUL, BooleanFlag, ConnectionOptions
from upend.cli.setup_flags import SetupFlags
from upend.common.enums import Status
from upend.errors import InvalidInputError

if TYPE_CHECKING:
    from upend.client import Client
    from upend.schemas.evaluations import Evaluation
    from upend.schemas.rates import Rate


def _describe_errors(client: Client, evaluation: Evaluation, rates: list[Rate]) -> list[str]:
    """Return a message for the last trial in error, and one for the last failure of a policy's code."""
    from upend.skills.rollout import POLICY_ERROR

    messages = []
    if trial := next(client.trials(evaluation_id=evaluation.id, status=Status.ERROR), None):
        messages.append(f"Trials in error: {evaluation.errors}. The last: {trial.error}")
    reasons = (reason for rate in rates for reason in rate.failure_reasons if reason.endswith(POLICY_ERROR))
    reason = next(reasons, None)
    if reason and (trial := next(client.trials(evaluation_id=evaluation.id, failure_reason=reason), None)):
        messages.append(f"The policy {trial.policy} failed: {trial.error}")
    return messages


@dataclass(frozen=True, kw_only=True)
class Command(ConnectionOptions, SetupFlags, ObjectFlags):
    """Run policies from the same initial states, print their rates, and compare the first with the rest.

    Exits with 3 if a trial ended in an error or the evaluation was cut short. Ctrl-C cancels what is left.
    With --cell, it prompts for the object before each trial.
    """

    objects: Annotated[Positional[tuple[str, ...]], make_optional_flag("OBJECT ...")] = ()
    """Depth images, meshes, or ids of stored objects."""
    suite: Annotated[str | None, make_optional_flag("NAME")] = None
    """In place of objects: paper, unseen, bench, unitary or chain."""
    trials_per_object: Annotated[int, arg(aliases=["-n", "--trials"], metavar="N")] = 20
    """The number of trials of each policy on each object."""
    policy: Annotated[tuple[str, ...], UseAppendAction, make_optional_flag("NAME")] = ()
    """A policy to run. Repeat it for more. Defaults to the bundle's default policy."""
    group_by: Annotated[str, make_optional_flag("shape,object")] = ""
    """Split the rows by shape, by object, or by both."""
    json: BooleanFlag = False
    """Print the evaluation, with its `rates` and `comparisons`."""

    def _run_evaluation(self, client: Client, setup: dict[str, Any]) -> Evaluation:
        """Register the objects, and return the evaluation once it has ended."""
        from rich.progress import BarColumn, MofNCompleteColumn, TimeRemainingColumn

        from upend.cli.output import create_progress_bar, print_object_warnings
        from upend.cli.prompts import OperatorPrompter

        object_ids = self.resolve_object_ids(client, self.objects)
        print_object_warnings(map(client.get_object, dict.fromkeys(object_ids)))
        progress_bar = create_progress_bar("Trials", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
        progress_bar.disable |= self.is_on_robot
        progress_id = progress_bar.add_task("", total=None)

        def update_progress(evaluation: Evaluation) -> None:
            progress_bar.update(progress_id, completed=evaluation.done, total=evaluation.total)

        start_evaluation = partial(
            client.start_evaluation,
            object_ids or None,
            suite=self.suite,
            trials_per_object=self.trials_per_object,
            policies=[name for names in self.policy for name in names.split(",")] or None,
            **setup,
        )
        on_progress = OperatorPrompter(client) if self.is_on_robot else update_progress
        with progress_bar, client.owning(start_evaluation) as evaluation:
            return client.wait(evaluation, on_progress=on_progress)

    def run_command(self) -> None:
        from upend.cli.output import print_evaluation, print_json, print_sides

        setup = self.get_setup_options()
        self.validate_sources(self.objects)
        if bool(self.suite) == bool(self.objects or self.shape):
            raise InvalidInputError("bad_arguments", "Give either objects or --suite.")
        with self.open_client(writes=True, is_on_robot=self.is_on_robot) as client:
            # Validate --group-by before the trials run.
            client.success_rates(group_by=self.group_by, status=Status.QUEUED)
            evaluation = self._run_evaluation(client, setup)
            rates = client.success_rates(evaluation_id=evaluation.id, group_by=self.group_by)
            baseline, *others = evaluation.policies
            comparisons = [client.compare((evaluation, baseline), (evaluation, other)) for other in others]
            # Skipped for a suite, whose objects all stand on their -x end.
            objects = {object_id: client.get_object(object_id) for object_id in evaluation.object_ids or ()}
            object_rates = (
                client.success_rates(evaluation_id=evaluation.id, group_by="object") if objects else []
            )
            error_messages = _describe_errors(client, evaluation, rates)
        if self.json:
            print_json({**dict(evaluation), "rates": rates, "comparisons": comparisons})
        else:
            print_evaluation(evaluation, rates, comparisons)
            print_sides(object_rates, objects)
        for message in error_messages:
            print(f"upend: {message}", file=sys.stderr)
        is_complete = evaluation.status == Status.FINISHED and not any(rate.excluded for rate in rates)
        sys.exit(0 if is_complete else EXIT_UNSUCCESSFUL)
