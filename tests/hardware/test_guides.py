"""The commands for a cell. tests/released runs the snippets of the cells' guide."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from upend.emulator.control import emulate
from upend.hardware.config import TEMPLATE_DIRECTORY

UPEND = Path(sys.executable).with_name("upend")


def run_cell_command(working_directory, *arguments):
    return subprocess.run(
        [UPEND, "cell", *arguments], cwd=working_directory, input="", capture_output=True, text=True
    )


def test_commands_neither_move_nor_overwrite_without_confirmation(skip_unless_available, tmp_path):
    skip_unless_available(find_spec("pupil_apriltags"), "pupil-apriltags")
    with emulate(tmp_path / "cell.toml", "--lockstep"):
        assert "Nothing was moved" in run_cell_command(tmp_path, "calibrate", "cell.toml").stderr
    (tmp_path / "my-cell.toml").write_text(run_cell_command(tmp_path, "template", "assista").stdout)

    offline_check = run_cell_command(tmp_path, "check", "cell.toml", "--wait", "0")
    assert (offline_check.returncode, offline_check.stderr) == (1, "")
    assert re.findall(r"^ok +(\w+)", offline_check.stdout, re.MULTILINE) == ["trackers", "limits"]
    assert "not an emulated cell's" in run_cell_command(tmp_path, "emulate", "--write", "my-cell.toml").stderr
    assert (tmp_path / "my-cell.toml").read_text() == (TEMPLATE_DIRECTORY / "assista.toml").read_text()


def run_with_server(served_cell, *command, **options):
    path = f"{UPEND.parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"UPEND_URL": served_cell.client.url, "UPEND_API_KEY": "operator-key", "PATH": path}
    return subprocess.run(command, env=env, text=True, capture_output=True, **options)


def test_eval_command_prompts_for_each_object(served_cell):
    flags = ("--cell", "emulated", "--policy", "quitting", "-n", "2")
    process = run_with_server(served_cell, "upend", "eval", served_cell.box.id, *flags, input="\n\n")
    assert process.returncode == 0, process.stderr
    assert re.findall(r"Trial (\d) of 2: lay down 'by size' \(120 x 80 x 35 mm\)", process.stderr) == [
        "1",
        "2",
    ]
    assert re.search(r"finished\n.*emulated.*quitting +0/2", process.stdout, re.DOTALL)


def test_park_capture_and_status_commands_reach_a_served_cell(served_cell):
    process = run_with_server(
        served_cell, "sh", "-ec", "upend cell park emulated; upend cell capture emulated; upend cell status"
    )
    parked, captured, status = process.stdout.splitlines()
    assert parked == status == "emulated (emulated): idle."
    assert served_cell.client.get_object(captured).source == "capture"
