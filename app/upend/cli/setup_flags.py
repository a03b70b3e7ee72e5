"""The flags that describe a setup.

Choices are listed by callbacks that tyro calls for `--help`, so that other runs load no task plug-in.
"""

from dataclasses import dataclass
from typing import Annotated, Any

from tyro.conf import UseAppendAction, arg

from upend.cli.arguments import get_given_flags, make_optional_flag
from upend.errors import InvalidInputError


def get_robot_task_names() -> list[str]:
    from upend.task.registry import load_tasks

    return [name for name, task in load_tasks().items() if task.runs_on_robot]


def _describe_robot_tasks(_default: str) -> str:
    return f"(choices: {', '.join(get_robot_task_names())})"


def _describe_tasks(_default: str) -> str:
    from upend.task.registry import load_tasks

    return f"(choices: {', '.join(load_tasks())})"


def _describe_overrides(_default: str) -> str:
    from upend.schemas.trials import Overrides

    return f"(names: {', '.join(Overrides.model_fields)})"


# The server validates both, because it may have tasks and overrides that this installation lacks.
TASK_FLAG = arg(metavar="TASK", help_behavior_hint=_describe_tasks)
_OVERRIDE_FLAG = arg(metavar="NAME=VALUE", help_behavior_hint=_describe_overrides)
ROBOT_TASK_FLAG = arg(metavar="TASK", help_behavior_hint=_describe_robot_tasks)


def _parse_override(entry: str) -> tuple[str, str | float | list[float]]:
    """Parse `NAME=NUMBER`, `NAME=NUMBER,NUMBER,...` or `gripper=NAME`."""
    name, _, value = entry.partition("=")
    if name == "gripper":
        return name, value
    try:
        numbers = [int(text) if text.isdecimal() else float(text) for text in value.strip("[]").split(",")]
    except ValueError:
        raise InvalidInputError("bad_arguments", f"--override {entry} is not NAME=NUMBER.") from None
    return name, numbers if len(numbers) > 1 else numbers[0]


@dataclass(frozen=True, kw_only=True)
class SetupFlags:
    task: Annotated[str | None, TASK_FLAG] = None
    """The task to run: pivot by default."""
    conditions: Annotated[str | None, make_optional_flag("NAME")] = None
    """The simulated conditions: nominal, the default, or rough."""
    transitions: Annotated[str | None, make_optional_flag("KIND")] = None
    """The transitions between the skills of a chain: learned, scripted or none."""
    cell: Annotated[str | None, make_optional_flag("NAME")] = None
    """Where to run: sim, the default, or a server's robot cell, which then moves."""
    tracker: Annotated[str | None, make_optional_flag("KIND")] = None
    """The pose tracker of a robot cell: apriltag, the default, or markerless."""
    side: Annotated[str | None, make_optional_flag("INDEX|best")] = None
    """The side to stand on. Defaults to best for a mesh or a depth image, and otherwise to the -x end."""
    seed: Annotated[int | None, make_optional_flag("N")] = None
    """The random seed. If omitted, one is sampled and recorded."""
    override: Annotated[tuple[str, ...], UseAppendAction, _OVERRIDE_FLAG] = ()
    """Set one parameter of the conditions, as in wall_height_m=0.08. Repeat it for more."""

    @property
    def is_on_robot(self) -> bool:
        return self.cell not in (None, "sim")

    def get_setup_options(self) -> dict[str, Any]:
        """Return the flags as keyword arguments of `Client.start_trial` and `Client.start_evaluation`."""
        options = get_given_flags(self, SetupFlags)
        overrides = dict(map(_parse_override, options.pop("override")))
        if self.side and self.side.isdecimal():
            options["side"] = int(self.side)
        return options | {"overrides": overrides or None}
