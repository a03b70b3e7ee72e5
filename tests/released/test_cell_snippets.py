"""The snippets of cells.md in release 0.1.0 run unchanged on an emulated cell."""

import re
import subprocess
import tomllib
from importlib.util import find_spec

import pytest

from tests.support.paths import RELEASED_DOCS, UPEND
from tests.support.snippets import find_snippet, run_snippet
from upend.emulator.control import emulate
from upend.hardware.drivers.mxt import MxtArm

PAGE = RELEASED_DOCS / "cells.md"
API_KEY_ENVIRONMENT = {"UPEND_API_KEY": "operator-key"}


@pytest.fixture
def control(tmp_path):
    """Emulate a cell in lockstep, so that the result does not depend on the machine's load."""
    with emulate(tmp_path / "cell.toml", "--lockstep", "--patience-s", 4) as started:
        yield started


@pytest.fixture
def server(control, start_server, tmp_path):
    return start_server("--cell", tmp_path / "cell.toml", "--workers", "1", env=API_KEY_ENVIRONMENT)


def test_default_emulated_cell_passes_its_check(skip_unless_available, tmp_path):
    skip_unless_available(find_spec("pupil_apriltags"), "pupil-apriltags")
    arguments = find_snippet(PAGE, "cell emulate --write").split_command("upend")[1:]
    with subprocess.Popen([UPEND, *arguments], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as emulator:
        try:
            assert "the cell emulated" in emulator.stdout.readline()
            output = run_snippet(find_snippet(PAGE, "cell check"), tmp_path)
        finally:
            emulator.terminate()
    assert emulator.returncode == 0
    assert len(re.findall(r"^ok ", output, re.MULTILINE)) >= 9
    assert (tmp_path / "tags.pdf").read_bytes().startswith(b"%PDF")
    assert tomllib.loads((tmp_path / "my-cell.toml").read_text())["arm"]["kind"] == "assista"


def test_station_example_retrieves_and_places_with_an_arm_named_by_its_class(control, tmp_path):
    path = tmp_path / "cell.toml"
    path.write_text(
        path.read_text().replace('kind = "assista"', f'kind = "{MxtArm.__module__}:{MxtArm.__name__}"')
    )
    assert run_snippet(find_snippet(PAGE, "Station"), tmp_path, stdin="\n") == "placed\n"
    assert control.history(0)["object_pose"][:, 1].max() == pytest.approx(0.15, abs=0.05)
    assert control.truth()["object_pose"][1:3] == pytest.approx((0, 0.0175), abs=0.002), (
        "object was not reset"
    )


def test_client_example_captures_retrieves_and_places(control, server, tmp_path):
    snippet = find_snippet(PAGE, "upend.Client")
    assert run_snippet(snippet, tmp_path, server=server, stdin="\n", env=API_KEY_ENVIRONMENT) == "placed\n"
    positions_m = control.history(0)["object_pose"]
    assert positions_m[:, 1].max() == pytest.approx(0.15, abs=0.05)
    assert positions_m[:, 2].max() > 0.11


def test_commands_enable_run_and_stop_a_served_cell(server, tmp_path):
    output = run_snippet(find_snippet(PAGE, "cell enable"), tmp_path, server=server, env=API_KEY_ENVIRONMENT)
    assert re.search(r"idle.*emulated pivot.*markerless.*Result +success.*disabled", output, re.DOTALL)
