"""`upend rates`."""

import sys
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from tyro.conf import UseAppendAction

from upend.cli.arguments import get_given_flags, make_optional_flag
from upend.cli.connection import BooleanFlag, ConnectionOptions
from upend.cli.setup_flags import TASK_FLAG

FilterValues = Annotated[tuple[str, ...], UseAppendAction]
"""Sends every value of a repeated flag, so that the server rejects it. Otherwise the last would win."""


@dataclass(frozen=True, kw_only=True)
class FilterFlags:
    evaluation_id: Annotated[FilterValues, make_optional_flag("ID")] = ()
    """Count only the trials of this evaluation."""
    object_id: Annotated[FilterValues, make_optional_flag("ID")] = ()
    """Count only trials on this object."""
    shape: Annotated[FilterValues, make_optional_flag("SHAPE")] = ()
    """Count only trials on objects of this shape."""
    policy: Annotated[FilterValues, make_optional_flag("NAME")] = ()
    """Count only trials of this policy."""
    task: Annotated[FilterValues, TASK_FLAG] = ()
    """Count only trials of this task."""
    conditions: Annotated[FilterValues, make_optional_flag("NAME")] = ()
    """Count only trials under these conditions, such as nominal or rough."""
    side: Annotated[FilterValues, make_optional_flag("INDEX|best")] = ()
    """Count only trials on the side with this index, or on the side that a rehearsal chose."""
    failure_cause: Annotated[FilterValues, make_optional_flag("CAUSE")] = ()
    """Count only failures with this cause, such as too_heavy."""
    cell: Annotated[FilterValues, make_optional_flag("NAME")] = ()
    """Count only trials in this cell: sim, or the name of a robot cell."""
    transitions: Annotated[FilterValues, make_optional_flag("KIND")] = ()
    """Count only chains with these transitions: learned, scripted or none."""
    tracker: Annotated[FilterValues, make_optional_flag("KIND")] = ()
    """Count only robot trials with this tracker: apriltag or markerless."""
    bundle: Annotated[FilterValues, make_optional_flag("HASH")] = ()
    """Count only trials of the bundle with this hash, or unique prefix of one."""
    since: Annotated[FilterValues, make_optional_flag("TIME")] = ()
    """The start of the period: a date with the year first and an optional time, by default in UTC."""
    until: Annotated[FilterValues, make_optional_flag("TIME")] = ()
    """The end of the period, in the format of --since."""


@dataclass(frozen=True, kw_only=True)
class Command(ConnectionOptions, FilterFlags):
    """Print the success table of the trials that match."""

    group_by: Annotated[str, make_optional_flag("shape,object")] = ""
    """Split the rows by shape, by object, or by both."""
    format: Literal["table", "markdown", "csv", "json"] = "table"
    """The output format."""
    json: BooleanFlag = False
    """Short for --format json."""

    def run_command(self) -> None:
        from upend.cli.output import print_json, print_rates, print_sides
        from upend.schemas.common import Page

        query: dict[str, Any] = get_given_flags(self, FilterFlags) | {"group_by": self.group_by}
        with self.open_client() as client:
            if self.json or self.format == "json":
                print_json(Page(items=client.success_rates(**query)))
            elif self.format == "table":
                rates = client.success_rates(**query)
                print_rates(rates)
                object_ids = {
                    rate.object_id for rate in rates if rate.object_id and rate.recorded_side is not None
                }
                print_sides(rates, {object_id: client.get_object(object_id) for object_id in object_ids})
            else:
                sys.stdout.buffer.write(client.success_table(self.format, **query).encode())
