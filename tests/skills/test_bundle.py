"""Loading and verification of bundles, and the accuracy of the shipped one."""

import json
import shutil

import numpy as np
import pytest

from upend.errors import InvalidInputError
from upend.sim.camera import render_and_measure
from upend.sim.trials import TrialSpec, run_trials
from upend.skills.bundle import SHIPPED, Bundle
from upend.skills.manifest import hash_file
from upend.task.conditions import NOMINAL, ROUGH
from upend.task.objects import SHAPES, Solid, sample_primitive


@pytest.fixture(scope="module")
def held_out_objects(bundle):
    """Objects from a seed that no stage uses."""
    rng = np.random.default_rng([7, 7, 7])
    solids = [sample_primitive(shape, rng) for shape in SHAPES for _ in range(25)]
    return [(solid, bundle.features(render_and_measure(solid))) for solid in solids]


def edit_manifest(path, change):
    manifest = json.loads((path / "manifest.json").read_text())
    change(manifest)
    (path / "manifest.json").write_text(json.dumps(manifest))


def test_shipped_bundle_verifies_and_is_under_30_mb(bundle):
    bundle.verify()
    assert set(bundle.policy_names) == {"adaptive", "projection", "unitary", "scripted"}
    assert sum(file.stat().st_size for file in SHIPPED.iterdir()) < 30e6


def test_encoder_predicts_shape_and_size_of_held_out_objects(held_out_objects):
    assert np.mean([features.shape == solid.shape for solid, features in held_out_objects]) >= 0.98
    errors = [np.subtract(features.encoder_size_m, solid.size) for solid, features in held_out_objects]
    assert np.median(np.abs(errors), axis=0).max() <= 0.003


@pytest.mark.parametrize(("conditions", "min_successes"), [(NOMINAL, 97), (ROUGH, 88)])
def test_default_policy_pivots_held_out_objects(bundle, held_out_objects, conditions, min_successes):
    specs = [TrialSpec(*pair, conditions, seed) for seed, pair in enumerate(held_out_objects)]
    assert (
        sum(result.success for result in run_trials(bundle.policy(bundle.default_policy), specs))
        >= min_successes
    )


def test_oversized_object_keeps_its_size_and_warns(bundle):
    long_features = bundle.features(render_and_measure(Solid("box", (0.26, 0.08, 0.03))))
    assert (long_features.in_range, long_features.size_m[0]) == (False, pytest.approx(0.26, abs=0.004))
    assert "length" in long_features.warnings[-1]


def test_overweight_object_is_out_of_range(bundle):
    measurement = render_and_measure(Solid("box", (0.12, 0.08, 0.03)))
    assert bundle.features(measurement, 0.2).in_range
    assert "mass" in bundle.features(measurement, 2.0).warnings[-1]


def corrupt_sample(path):
    with np.load(path / "unitary.sample.npz") as sample:
        np.savez(path / "unitary.sample.npz", inputs=sample["inputs"], outputs=sample["outputs"] + 0.1)
    digest = hash_file(path / "unitary.sample.npz")
    edit_manifest(
        path, lambda manifest: manifest["networks"]["unitary"]["files"].update({"unitary.sample.npz": digest})
    )


CORRUPTIONS = {
    "manifest.json cannot be read": lambda path: (path / "manifest.json").write_text("{"),
    "unitary.onnx is missing": lambda path: (path / "unitary.onnx").unlink(),
    "encoder.onnx does not match its hash": lambda path: (path / "encoder.onnx").write_bytes(b"cut short"),
    "format 2": lambda path: edit_manifest(path, lambda manifest: manifest.update(format=2)),
    "wrong at 'networks.unitary.layout'": lambda path: edit_manifest(
        path, lambda manifest: manifest["networks"]["unitary"].update(layout="new")
    ),
    "unitary does not run": lambda path: edit_manifest(
        path, lambda manifest: manifest["networks"]["unitary"].update(layout="adaptive")
    ),
    "no encoder": lambda path: edit_manifest(path, lambda manifest: manifest["networks"].pop("encoder")),
    "projection was trained on another encoder": lambda path: edit_manifest(
        path, lambda manifest: manifest["networks"]["projection"]["trained_on"].update(encoder="0")
    ),
    "unitary.onnx is off by 0.1": corrupt_sample,
}


@pytest.mark.parametrize("cause", CORRUPTIONS)
def test_corrupt_bundle_is_rejected_with_the_cause(tmp_path, cause):
    path = shutil.copytree(SHIPPED, tmp_path / "bundle")
    CORRUPTIONS[cause](path)
    with pytest.raises(InvalidInputError, match=cause):
        Bundle.load(path).verify()
