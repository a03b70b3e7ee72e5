"""Write trained networks into a bundle."""

import logging
import shutil
import warnings
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from filelock import FileLock
from rich import print
from safetensors.torch import load_file
from torch import nn

from upend.common.arrays import Array
from upend.common.files import write_atomically
from upend.errors import InvalidInputError
from upend.skills.bundle import OnnxModel, read_manifest
from upend.skills.manifest import MANIFEST_FILENAME, LayoutName, Manifest, MeasuredRange, Network, hash_file
from upend_training.algorithms.networks import wrap_for_numpy
from upend_training.checkpoints import save_tensors
from upend_training.run import RUNS_DIRECTORY

MEASURED_RANGE = MeasuredRange(
    smallest_m=(0.06, 0.01, 0.01), largest_m=(0.185, 0.15, 0.05), lightest_kg=0.02, heaviest_kg=0.5
)
"""The task's distribution, on which every stage validates."""
_POLICY_TOLERANCE = 1e-3


def write_onnx_model(network: nn.Module, sample_inputs: Array, path: Path) -> None:
    """Export `network` with a dynamic batch dimension."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            network.eval(),
            (torch.from_numpy(sample_inputs),),
            input_names=["inputs"],
            output_names=["outputs"],
            dynamic_shapes=[{0: torch.export.Dim("rows")}],
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:  # the exporter records each node's source path, which is machine-specific
        del node.metadata_props[:]
    onnx.save(model, path)


def export_policy(
    output_directory: Path,
    name: str,
    network: nn.Module,
    layout: LayoutName,
    sample_inputs: Array,
    recipe: dict[str, Any],
    trained_on: Iterable[str] = (),
    default: bool = False,
) -> None:
    """Write an ONNX model to serve and weights to train further, and check the model on `sample_inputs`."""
    model_path = output_directory / f"{name}.onnx"
    write_onnx_model(network, sample_inputs, model_path)
    save_tensors(network.state_dict(), output_directory / f"{name}.safetensors")
    error = np.abs(OnnxModel(model_path)(sample_inputs) - wrap_for_numpy(network)(sample_inputs)).max()
    if not error <= _POLICY_TOLERANCE:  # also rejects NaN
        raise RuntimeError(
            f"{model_path} differs from torch by {error:.2g}; the limit is {_POLICY_TOLERANCE}."
        )
    register_network(
        output_directory, name, layout, sample_inputs, _POLICY_TOLERANCE, recipe, trained_on, default
    )


def register_network(
    output_directory: Path,
    name: str,
    layout: LayoutName,
    sample_inputs: Array,
    tolerance: float,
    recipe: dict[str, Any],
    trained_on: Iterable[str] = (),
    default: bool = False,
) -> None:
    """Add `NAME.onnx` to the manifest, and remove the networks that were trained on the model it replaces."""
    model_path = output_directory / f"{name}.onnx"
    sample_path = output_directory / f"{name}.sample.npz"
    np.savez_compressed(sample_path, inputs=sample_inputs, outputs=OnnxModel(model_path)(sample_inputs))
    paths = (model_path, sample_path, output_directory / f"{name}.safetensors")
    entry = Network(
        layout=layout,
        files={path.name: hash_file(path) for path in paths if path.exists()},
        trained_on=hash_required_models(output_directory, trained_on),
        tolerance=tolerance,
        recipe=recipe,
    )
    model_hash = entry.files[model_path.name]
    with _lock_manifest(output_directory):
        has_manifest = (output_directory / MANIFEST_FILENAME).exists()
        manifest = (
            read_manifest(output_directory) if has_manifest else Manifest(measured_range=MEASURED_RANGE)
        )
        networks = {}
        for other_name, network in manifest.networks.items():
            if network.trained_on.get(name, model_hash) == model_hash:
                networks[other_name] = network
            else:
                print(f"Removed {other_name}, which was trained on the previous {name}. Train it again.")
        default_policy = name if default else manifest.default_policy
        _write_manifest(output_directory, manifest, networks | {name: entry}, default_policy)


def set_default_transitions(output_directory: Path, kind: str) -> None:
    with _lock_manifest(output_directory):
        manifest = read_manifest(output_directory).model_copy(update={"default_transitions": kind})
        _write_manifest(output_directory, manifest, manifest.networks, manifest.default_policy)


def hash_required_models(directory: Path, names: Iterable[str], stage: str | None = None) -> dict[str, str]:
    """Return each named ONNX model's hash. `stage` is the command that trains them, if not their own name.

    Raises:
        InvalidInputError: The bundle in `directory` lacks one of them.
    """
    hashes = {}
    for name in names:
        path = directory / f"{name}.onnx"
        if not path.exists():
            raise InvalidInputError(
                "missing_stage",
                f"{directory} has no {name}. Run `upend-train {stage or name} --out {directory}` first, "
                "or take it with --from BUNDLE.",
            )
        hashes[name] = hash_file(path)
    return hashes


def load_weights(network: nn.Module, bundle_directory: Path, name: str) -> None:
    network.load_state_dict(load_file(bundle_directory / f"{name}.safetensors"))


def copy_bundle(source: Path, out: Path, only: Container[str] | None = None) -> None:
    """Copy the networks of `source`, or `only` those named, to `out`, unless `out` is already a bundle."""
    if (out / MANIFEST_FILENAME).exists():
        return
    manifest = read_manifest(source)
    networks = {name: network for name, network in manifest.networks.items() if only is None or name in only}
    out.mkdir(parents=True, exist_ok=True)
    for network in networks.values():
        for filename in network.files:
            shutil.copyfile(source / filename, out / filename)
    _write_manifest(out, manifest, networks, manifest.default_policy)


def _lock_manifest(directory: Path) -> FileLock:
    """Return the lock that lets stages write to one bundle concurrently."""
    return FileLock(directory / RUNS_DIRECTORY / "manifest.lock")


def _write_manifest(
    directory: Path, base: Manifest, networks: dict[str, Network], default_policy: str
) -> None:
    manifest = base.model_copy(
        update={
            "networks": networks,
            "default_policy": default_policy if default_policy in networks else "scripted",
        }
    )
    write_atomically(directory / MANIFEST_FILENAME, manifest.model_dump_json(indent=1) + "\n")
