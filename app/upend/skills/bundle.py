"""Loading and verification of a directory of trained networks. Loading a bundle cannot execute code."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import onnxruntime
from pydantic import ValidationError

from upend.common.arrays import Array
from upend.errors import InvalidInputError
from upend.perception.measurement.result import HEIGHT_MAP_SIZE_PX, PROFILE_SLICE_COUNT, Measurement
from upend.skills.chain.meta_policy import Chain, create_retrieval_primitives, get_transition_name
from upend.skills.chain.primitive import Primitive
from upend.skills.chain.transitions import (
    TRANSITION_INPUT_SIZE,
    TRANSITION_KINDS,
    LearnedTransition,
    NoTransition,
    RetractAndApproach,
    Transition,
)
from upend.skills.features import Features, build_features
from upend.skills.manifest import BUNDLE_FORMAT, ENCODER_NAME, MANIFEST_FILENAME, Manifest, hash_file
from upend.skills.policies.adaptive import AdaptiveObservationBuilder
from upend.skills.policies.network import (
    FeatureObservationBuilder,
    NetworkPolicy,
    ObservationBuilder,
    RecentStepsObservationBuilder,
    StateObservationBuilder,
)
from upend.skills.policies.scripted import ScriptedPolicy
from upend.skills.policies.surface import SurfaceObservationBuilder
from upend.skills.policy import Policy
from upend.task.state import STATE_SIZE

SHIPPED = Path(__file__).parents[1] / "models"
OBSERVATION_BUILDERS: dict[str, type[ObservationBuilder]] = {
    "state": StateObservationBuilder,
    "feature": FeatureObservationBuilder,
    "recent_steps": RecentStepsObservationBuilder,
    "adaptive": AdaptiveObservationBuilder,
    "surface": SurfaceObservationBuilder,
}
_PROBE_MEASUREMENT = Measurement(
    np.zeros((HEIGHT_MAP_SIZE_PX, HEIGHT_MAP_SIZE_PX), np.float32),
    (0.1, 0.05, 0.03),
    np.full((2, PROFILE_SLICE_COUNT), 0.03),
    False,
)


def _make_bundle_error(
    path: Path, cause: str, remedy: str = "Restore it from its source."
) -> InvalidInputError:
    return InvalidInputError("bad_bundle", f"The bundle at {path} cannot be used: {cause}. {remedy}")


def read_manifest(path: Path) -> Manifest:
    """Parse the manifest of the bundle directory `path`. Raise InvalidInputError if it is invalid."""
    try:
        content = json.loads((path / MANIFEST_FILENAME).read_bytes())
    except (OSError, ValueError) as error:
        remedy = "Give the directory that upend-train wrote."
        raise _make_bundle_error(path, f"{MANIFEST_FILENAME} cannot be read ({error})", remedy) from error
    if isinstance(content, dict) and content.get("format", BUNDLE_FORMAT) != BUNDLE_FORMAT:
        cause = f"it has format {content['format']!r}, and this version reads format {BUNDLE_FORMAT}"
        raise _make_bundle_error(path, cause, "Upgrade Upend.")
    try:
        return Manifest.model_validate(content)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        raise _make_bundle_error(
            path, f"{MANIFEST_FILENAME} is wrong at '{location}' ({first_error['msg']})"
        ) from error


class OnnxModel:
    """An ONNX graph with one input, run on one thread so that it cannot starve the physics."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def __call__(self, inputs: Array) -> Array:
        return self._session.run(None, {"inputs": inputs})[0]


class Bundle:
    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path = path
        self.manifest = manifest
        content = json.dumps(manifest.model_dump(mode="json", exclude_unset=True), sort_keys=True)
        self.hash = hashlib.sha256(content.encode()).hexdigest()[:16]
        self.default_policy = manifest.default_policy
        trained_names = sorted(
            name for name, network in manifest.networks.items() if network.layout in OBSERVATION_BUILDERS
        )
        self.policy_names = (*trained_names, "scripted")
        has_learned_transitions = all(
            get_transition_name(primitive) in manifest.networks
            for primitive in create_retrieval_primitives(ScriptedPolicy())
        )
        self.transition_kinds = tuple(
            kind for kind in TRANSITION_KINDS if has_learned_transitions or kind != "learned"
        )
        self.default_transitions = manifest.default_transitions if has_learned_transitions else "scripted"
        self._models: dict[str, OnnxModel] = {}

    @classmethod
    def load(cls, path: Path | None = None) -> Self:
        """Load the bundle at `path`, by default the shipped one, and check every file against its hash."""
        path = path or SHIPPED
        bundle = cls(path, read_manifest(path))
        networks = bundle.manifest.networks
        if ENCODER_NAME not in networks:
            raise _make_bundle_error(path, "it has no encoder", f"Run `upend-train encoder --out {path}`.")
        if bundle.default_policy not in bundle.policy_names:
            raise _make_bundle_error(path, f"its default policy, {bundle.default_policy}, is not in it")
        for name in networks:
            bundle._check_network_files(name)
        return bundle

    def verify(self) -> None:
        """Raise InvalidInputError unless every network reproduces its sample and fits its layout."""
        for name, network in self.manifest.networks.items():
            try:
                with np.load(self.path / f"{name}.sample.npz") as sample:
                    max_error = np.abs(self._load_model(name)(sample["inputs"]) - sample["outputs"]).max()
                self._run_layout_check(name)
            except Exception as error:  # onnxruntime's exceptions share no narrower base class.
                raise _make_bundle_error(self.path, f"{name} does not run ({error})") from error
            if not max_error <= network.tolerance:  # Also true for NaN.
                cause = f"{name}.onnx is off by {max_error:.2g} on its own sample"
                raise _make_bundle_error(self.path, cause, "Check that onnxruntime has the pinned version.")

    def policy(self, name: str) -> Policy:
        """Return the pivoting policy `name`, which is one of `policy_names`."""
        if name not in self.policy_names:
            names = ", ".join(self.policy_names)
            raise InvalidInputError("unknown_policy", f"There is no policy {name!r}. Choose from: {names}.")
        if name == "scripted":
            return ScriptedPolicy()
        return NetworkPolicy(
            OBSERVATION_BUILDERS[self.manifest.networks[name].layout](), self._load_model(name)
        )

    def chain(self, primitives: Sequence[Primitive], transitions: str) -> Chain:
        """Join `primitives` into a chain with `transitions`, which is one of `transition_kinds`."""
        factories: dict[str, Callable[[Primitive], Transition]] = {
            "learned": lambda primitive: LearnedTransition(self._load_model(get_transition_name(primitive))),
            "scripted": RetractAndApproach,
            "none": lambda _: NoTransition(),
        }
        return Chain(primitives, [factories[transitions](primitive) for primitive in primitives])

    def features(self, measurement: Measurement, mass: float | None = None) -> Features:
        """Encode `measurement`. `mass`, in kilograms, affects only whether the object is in range."""
        encoding = self._load_model(ENCODER_NAME)(measurement.height_map[None, None])[0]
        return build_features(measurement, encoding, self.manifest.measured_range, mass)

    def _check_network_files(self, name: str) -> None:
        """Raise InvalidInputError if a file of network `name`, or a network it was trained on, differs."""
        networks = self.manifest.networks
        network = networks[name]
        for file_name in {f"{name}.onnx", f"{name}.sample.npz", *network.files}:
            if not (self.path / file_name).is_file():
                raise _make_bundle_error(self.path, f"{file_name} is missing")
            if hash_file(self.path / file_name) != network.files.get(file_name):
                raise _make_bundle_error(
                    self.path, f"{file_name} does not match its hash in {MANIFEST_FILENAME}"
                )
        for source, expected_hash in network.trained_on.items():
            if source not in networks or networks[source].files.get(f"{source}.onnx") != expected_hash:
                cause = f"{name} was trained on another {source}"
                raise _make_bundle_error(self.path, cause, f"Train {name} again.")

    def _run_layout_check(self, name: str) -> None:
        """Run network `name` once on an input of its declared layout. A mismatch raises."""
        if self.manifest.networks[name].layout == "transition":
            self._load_model(name)(np.zeros((1, TRANSITION_INPUT_SIZE), np.float32))
        elif name != ENCODER_NAME:
            policy = self.policy(name)
            memory = policy.start(self.features(_PROBE_MEASUREMENT))[None]
            policy.act(memory, np.zeros((1, STATE_SIZE), np.float32))

    def _load_model(self, name: str) -> OnnxModel:
        if name not in self._models:
            self._models[name] = OnnxModel(self.path / f"{name}.onnx")
        return self._models[name]
