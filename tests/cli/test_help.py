"""`--help` describes every argument of every subcommand."""

import io
import re
import subprocess
import sys
from contextlib import redirect_stdout
from dataclasses import fields, replace
from importlib import import_module
from typing import get_args

import pytest
import tyro

from upend.cli import COMMANDS
from upend.schemas.trials import Overrides
from upend.task import registry

_UNWRAPPED_WIDTH = 1000
_ARGUMENT_PATTERN = re.compile(r"(?P<invocation>\S+(?: \S+)*)(?: {2,}(?P<description>.*))?")
_HINT_PATTERN = re.compile(r"\((default|required|repeatable|choices|names).*|\[UPEND_\w+\]")


def list_subcommands():
    """Return each subcommand's words, such as ("cell", "check"), with its dataclass."""
    subcommands = {}
    for name in COMMANDS:
        command_type = import_module(f"upend.cli.{name}").Command
        members = {(name, member.__name__.lower()): member for member in get_args(command_type)}
        subcommands |= members or {(name,): command_type}
    return subcommands


SUBCOMMANDS = list_subcommands()


@pytest.fixture
def get_descriptions(monkeypatch):
    """Return a function that maps the first word of each argument in a subcommand's help to its text."""
    monkeypatch.setenv("COLUMNS", str(_UNWRAPPED_WIDTH))

    def parse_help(name, *words):
        # tyro draws its boxes only for this spelling of the encoding, which `capsys` does not have.
        stdout = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
        with redirect_stdout(stdout), pytest.raises(SystemExit, match="0"):
            tyro.cli(import_module(f"upend.cli.{name}").Command, args=[*words, "--help"])
        stdout.seek(0)
        descriptions = {}
        for line in re.findall(r"^│ (.*?) *│$", stdout.read(), re.MULTILINE):
            if match := _ARGUMENT_PATTERN.fullmatch(line):
                argument = match["invocation"].split()[0]
                descriptions[argument] = match["description"] or ""
            else:
                descriptions[argument] += f" {line.strip()}"
        return descriptions

    return parse_help


@pytest.mark.parametrize("words", SUBCOMMANDS, ids=" ".join)
def test_help_describes_every_argument(get_descriptions, words):
    descriptions = get_descriptions(*words)
    # Guards the parsing. The help adds `-h`, and that of `upend features` omits one field.
    assert len(descriptions) >= len(fields(SUBCOMMANDS[words]))
    assert [name for name, text in descriptions.items() if not _HINT_PATTERN.sub("", text).strip()] == []


@pytest.mark.parametrize("words", [("trial",), ("eval",), ("rates",), ("cell", "emulate")], ids=" ".join)
def test_help_lists_an_added_task(get_descriptions, monkeypatch, words):
    tasks = registry.load_tasks() | {"topple": replace(registry.get_task("pivot"), name="topple")}
    monkeypatch.setattr(registry, "load_tasks", lambda: tasks)
    assert re.search(r"choices: pivot, retrieve,.* topple", get_descriptions(*words)["--task"])


@pytest.mark.parametrize("command", ["trial", "eval"])
def test_help_lists_every_override(get_descriptions, command):
    assert set(Overrides.model_fields) <= set(re.findall(r"\w+", get_descriptions(command)["--override"]))


def test_parsing_flags_loads_no_tasks_or_schemas():
    code = (
        "import sys, tyro; from upend.cli import trial; "
        "tyro.cli(trial.Command, args=['obj_1', '--task', 'pivot']); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "upend.task.registry", "upend.schemas.trials"} & set(modules)
