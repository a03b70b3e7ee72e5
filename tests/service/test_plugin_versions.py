"""A plug-in's version changes with everything that it depends on, and with nothing else."""

import shutil
import sys

import pytest

from upend.errors import ConflictError, InvalidInputError
from upend.skills.bundle import Bundle
from upend.skills.plugins.version import inspect_plugin

TEMPLATE = """
import os
from pathlib import Path
import numpy as np

class Mine:
    def start(self, features):
        return features

    def act(self, features, observation):
        gain = 0.0
        {statement}
        return (gain, 0, 0, 0), False, features
"""
UNREACHED = "if observation[0] > 1:"


@pytest.fixture
def write_plugin(tmp_path, monkeypatch):
    """Write `mine:Mine` into `tmp_path / "code"`, with one statement in its `act`."""
    directory = tmp_path / "code"
    directory.mkdir()
    monkeypatch.setenv("PYTHONPATH", str(directory), prepend=":")
    monkeypatch.setenv("WEIGHTS", str(tmp_path))
    monkeypatch.syspath_prepend(directory)
    return lambda statement: (directory / "mine.py").write_text(TEMPLATE.format(statement=statement))


@pytest.mark.parametrize(
    ("statement", "file_name"),
    [
        ("import helper", "code/helper.py"),
        (f"{UNREACHED} from helper import gain", "code/helper.py"),
        (f"{UNREACHED} np.load(Path(__file__).parent / 'weights.npy')", "code/weights.npy"),
        (f"{UNREACHED} np.load(Path(os.environ['WEIGHTS']) / 'weights.npy')", "weights.npy"),
        ("features.is_disc and Path(os.environ['WEIGHTS'], features.shape).read_bytes()", "circle"),
    ],
    ids=["helper", "unreached import", "unreached read", "outside its directory", "only for discs"],
)
def test_version_changes_with_a_file_that_leaves_the_probed_actions_equal(
    write_plugin, tmp_path, statement, file_name
):
    write_plugin(statement)
    (tmp_path / file_name).write_text("gain = 1")
    before = inspect_plugin("mine:Mine")
    before.require_unchanged()
    (tmp_path / file_name).write_text("gain = 2")
    assert inspect_plugin("mine:Mine").version != before.version
    with pytest.raises(ConflictError, match=file_name):
        before.require_unchanged()


def test_version_changes_with_a_file_whose_name_is_computed_in_unreached_code(write_plugin, tmp_path):
    write_plugin(UNREACHED + " np.load(Path(__file__).with_name(f'gain_{features.size_m[0]}.npy'))")
    versions = set()
    for content in ("1", "2"):
        (tmp_path / "code" / "gain_0.3.npy").write_text(content)
        versions.add(inspect_plugin("mine:Mine").version)
    assert len(versions) == 2


def test_version_changes_with_a_model_that_onnxruntime_reads(write_plugin, tmp_path):
    write_plugin(
        "import onnxruntime; onnxruntime.InferenceSession(f'{os.environ[\"WEIGHTS\"]}/{features.shape}.onnx')"
    )
    versions = set()
    for name in ("to_push", "to_grasp"):
        shutil.copy(Bundle.load().path / f"{name}.onnx", tmp_path / "box.onnx")
        versions.add(inspect_plugin("mine:Mine").version)
    assert len(versions) == 2


def test_version_changes_with_a_setting_that_changes_the_actions(write_plugin, monkeypatch):
    write_plugin("gain = float(os.environ['GAIN'])")
    versions = set()
    for gain in ("0.1", "0.2"):
        monkeypatch.setenv("GAIN", gain)
        versions.add(inspect_plugin("mine:Mine").version)
    assert len(versions) == 2


def test_version_ignores_logs_unrelated_files_and_unseeded_noise(write_plugin, tmp_path):
    write_plugin(
        "gain = np.random.default_rng().random(); "
        "print(gain, file=Path(__file__).with_name('steps.log').open('a'))"
    )
    before = inspect_plugin("mine:Mine")
    (tmp_path / "code" / "unrelated.py").write_text("gain = 1")
    assert inspect_plugin("mine:Mine") == before


def test_dependencies_are_found_under_another_import_root(write_plugin, tmp_path, monkeypatch):
    write_plugin("pass")
    plugin = inspect_plugin("mine:Mine")
    moved = (tmp_path / "code").rename(tmp_path / "on_node")
    with pytest.raises(ConflictError, match="missing"):
        plugin.require_unchanged()
    monkeypatch.setattr(sys, "path", [str(moved), *sys.path])
    plugin.require_unchanged()


def test_plugin_that_exits_while_loading_is_rejected(write_plugin):
    write_plugin("pass\nos._exit(9)\ndef unused():\n        pass")
    with pytest.raises(InvalidInputError, match="status 9 while loading"):
        inspect_plugin("mine:Mine")
