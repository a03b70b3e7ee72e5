"""The store, the bundle and the cell files of release 0.1.0 still open."""

import gzip
import io
import json
import subprocess
import tarfile
import tomllib
from pathlib import Path

import pytest
import tomlkit

from tests.support.paths import RELEASED_DOCS, ROOT
from tests.support.snippets import find_snippet
from upend.hardware.config import load

CELL_FILES = Path(__file__).with_name("cells")
STORED = ROOT / "tests" / "store" / "stored"
# `git rev-parse 7ede24a:models`. A shallow clone has this tree too, until models/ changes.
BUNDLE_TREE = "28bc23c1f949e04e6a8a3478fa0d04cf2ae810f9"


@pytest.fixture(scope="module")
def server(run_server, tmp_path_factory):
    """Serve the released bundle on the released store."""
    archive = subprocess.run(["git", "archive", BUNDLE_TREE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the git history of release 0.1.0")
    bundle_directory, data_directory = tmp_path_factory.mktemp("bundle"), tmp_path_factory.mktemp("data")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(bundle_directory)
    (data_directory / "upend.db").write_bytes(gzip.decompress((STORED / "0001.db.gz").read_bytes()))
    with run_server(data_directory, "--bundle", bundle_directory, "--workers", "1") as started:
        yield started


def test_stored_trajectories_keep_their_frames(server):
    responses = json.loads(gzip.decompress((STORED / "0001.json.gz").read_bytes()))["answers"]
    trajectories = {path: response for path, response in responses.items() if "frames" in response}
    assert trajectories
    for path, expected in trajectories.items():
        tilts_deg = [frame["tilt_deg"] for frame in server.request_json("GET", path)["frames"]]
        assert tilts_deg == pytest.approx([frame["tilt_deg"] for frame in expected["frames"]])


def test_default_policy_of_the_bundle_pivots_a_stored_object(server):
    [stored_object] = (item for item in server.list_items("/v1/objects") if item["source"] == "depth")
    assert server.run_trial(stored_object, policy="adaptive", seed=0)["success"]


@pytest.mark.parametrize(
    "fields",
    [
        {"policy": "unitary"},
        {"policy": "projection"},
        {"policy": "adaptive", "task": "retrieve", "transitions": "learned"},
    ],
    ids=["unitary", "projection", "transitions"],
)
def test_other_networks_of_the_bundle_finish_a_trial(server, fields):
    assert server.run_trial(server.add_object(), seed=0, **fields)["status"] == "finished"


def read_cell_file(name):
    """Return the file's text, with the hosts that a template leaves to its user set to loopback."""
    return (CELL_FILES / f"{name}.toml").read_text().replace('# host = ""', 'host = "127.0.0.1"')


def assert_values_are_kept(actual, expected):
    """Assert that every value of the TOML table `expected` is at the same key of `actual`."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_values_are_kept(actual[key], value)
    else:
        assert actual == expected


@pytest.mark.parametrize("name", ["assista", "ur5e", "emulated-assista", "emulated-ur5e"])
def test_cell_file_loads_with_its_values(name, tmp_path):
    path = tmp_path / "cell.toml"
    path.write_text(read_cell_file(name))
    assert_values_are_kept(load(path).model_dump(mode="json", by_alias=True), tomllib.loads(path.read_text()))


def test_documented_camera_and_tag_sections_load(tmp_path):
    sections = find_snippet(RELEASED_DOCS / "tracking.md", "[camera]").code
    content = tomllib.loads(read_cell_file("assista")) | tomllib.loads(sections)
    (tmp_path / "cell.toml").write_text(tomlkit.dumps(content))
    assert_values_are_kept(load(tmp_path / "cell.toml").model_dump(mode="json", by_alias=True), content)
