"""`upend trial`."""

import sys
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated

from tyro.conf import Positional

from upend.cli.arguments import ObjectFlags, make_optional_flag
from upend.cli.connection import EXIT_UNSUCCESSFUL, BooleanFlag, ConnectionOptions
from upend.cli.setup_flags import SetupFlags
from upend.errors import InvalidInputError

if TYPE_CHECKING:
    from upend.client import Client
    from upend.schemas.trials import Trial

_FLAT_TILT_DEG = 90


def _wait_with_progress(client: Client, trial: Trial) -> Trial:
    from rich.progress import BarColumn, SpinnerColumn

    from upend.cli.output import create_progress_bar

    with create_progress_bar(SpinnerColumn(), BarColumn(), "{task.description}") as progress_bar:
        progress_id = progress_bar.add_task("waiting", total=_FLAT_TILT_DEG)
        if not progress_bar.disable:
            for frame in client.stream(trial):
                state = f"{frame.t:.1f} s, {frame.skill}, {frame.tilt_deg:.0f} degrees from upright"
                progress_bar.update(progress_id, completed=_FLAT_TILT_DEG - frame.tilt_deg, description=state)
        return client.wait(trial)


@dataclass(frozen=True, kw_only=True)
class Command(ConnectionOptions, SetupFlags, ObjectFlags):
    """Run one trial of a policy on an object. Exits with 3 unless it succeeds. Ctrl-C cancels it."""

    object: Annotated[Positional[str | None], make_optional_flag("OBJECT")] = None
    """A depth image, a mesh, or the id of a stored object. With --cell, defaults to what lies there."""
    policy: Annotated[str | None, make_optional_flag("NAME")] = None
    """The policy to run. Defaults to the bundle's default policy."""
    realtime: BooleanFlag = False
    """Run the simulation at wall-clock speed, for watching it live."""
    json: BooleanFlag = False
    """Print the trial as the API returns it."""

    def run_command(self) -> None:
        from upend.cli.output import print_json, print_object_warnings, print_trial

        sources = (self.object,) if self.object else ()
        setup = self.get_setup_options()
        self.validate_sources(sources)
        should_capture = self.is_on_robot and not (sources or self.shape)
        if bool(sources) == bool(self.shape) and not should_capture:
            raise InvalidInputError(
                "bad_arguments", "Give one object: a file, an id, or --shape with --size-m."
            )
        with self.open_client(writes=True, is_on_robot=self.is_on_robot) as client:
            [object_id] = (
                [client.capture(setup["cell"]).id]
                if should_capture
                else self.resolve_object_ids(client, sources)
            )
            stored_object = client.get_object(object_id)
            print_object_warnings([stored_object])
            start_trial = partial(
                client.start_trial, object_id, policy=self.policy, realtime=self.realtime, **setup
            )
            with client.owning(start_trial) as trial:
                trial = _wait_with_progress(client, trial)
            if self.json:
                print_json(trial)
            else:
                print_trial(trial, client.skills().tasks, stored_object)
        sys.exit(0 if trial.success else EXIT_UNSUCCESSFUL)
