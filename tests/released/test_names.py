"""The import paths, methods, commands and flags that the docs of release 0.1.0 name still exist."""

import re
import sys
from importlib.metadata import entry_points
from pkgutil import resolve_name

import pytest

from tests.support.paths import RELEASED_DOCS
from tests.support.snippets import read_snippets

# Named in prose or in a stored file. The names in snippets are checked by running them.
DOCUMENTED_ATTRIBUTES = {
    "upend": "Client UpendError",
    "upend:Client": """
        health skills metrics features add_object_from_depth add_object add_object_from_mesh objects
        get_object preview update_object delete_object run_trial start_trial trials get_trial cancel_trial
        stream trajectory export run_evaluation start_evaluation evaluations get_evaluation cancel_evaluation
        cells get_cell enable stop ready park capture picture overrule success_rates success_table compare
        wait owning policy
    """,
    "upend.client": "TimedOutError UnreachableError",
    "upend.emulator.control": "emulate",
    "upend.emulator.rtde": "RTDEControlInterface RTDEReceiveInterface",
    "upend.errors": "ConflictError InvalidInputError NotFoundError TooLargeError",
    "upend.hardware.drivers.devices:Arm": "engage send receive release close",
    "upend.schemas": "__path__",
    "upend.skills.features": "Features",
    "upend.task.objects": "Solid",
}
PROSE_COMMANDS = (
    "upend backup",
    "upend cell calibrate --move",
    "upend cell check --json",
    "upend cell template",
    "upend demo",
    "upend export",
    "upend serve --cell",
    *(f"upend-train {stage}" for stage in ("unitary", "encoder", "projection", "chain")),
    "upend-train transitions --from --out",
)
SNIPPET_COMMANDS = [
    line
    for page in ("operations.md", "paper.md", "training.md")
    for snippet in read_snippets(RELEASED_DOCS / page)
    for line in snippet.code.splitlines()
    if line.startswith("upend")
]


@pytest.mark.parametrize("path", DOCUMENTED_ATTRIBUTES)
def test_documented_attributes_exist(path):
    owner = resolve_name(path)
    assert [name for name in DOCUMENTED_ATTRIBUTES[path].split() if not hasattr(owner, name)] == []


@pytest.mark.parametrize("command", [*PROSE_COMMANDS, *SNIPPET_COMMANDS])
def test_documented_command_has_its_flags(command, monkeypatch, capfd):
    program, *arguments = command.split()
    subcommands = arguments[: 2 if arguments[0] == "cell" else 1]
    monkeypatch.setattr(sys, "argv", [program, *subcommands, "--help"])
    [entry_point] = entry_points(group="console_scripts", name=program)
    with pytest.raises(SystemExit) as exit_info:
        entry_point.load()()
    assert exit_info.value.code == 0
    help_text = capfd.readouterr().out
    assert " ".join(subcommands) in help_text.splitlines()[0]
    flags = {argument for argument in arguments if argument.startswith("--")}
    assert flags <= set(re.findall(r"--[\w-]+", help_text))
