"""Stage 3 of the paper: projections that transfer the frozen unitary policy to other objects (section IV-C).

The ablations of Table I that train by PPO are here too, since each is this policy with one part changed.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from upend.sim.camera import render_and_measure
from upend.sim.trials import TrialSpec
from upend.skills.bundle import Bundle
from upend.skills.manifest import ENCODER_NAME
from upend.skills.policies.network import FeatureObservationBuilder, NetworkPolicy
from upend.task.compliance import ACTION_SIZE
from upend.task.conditions import NOMINAL
from upend.task.state import GRIPPER_POSITION, OBJECT_POSITION, STATE_SIZE
from upend.task.suites import get_suite
from upend_training.algorithms.networks import (
    Actor,
    StateTerms,
    build_mlp,
    build_unitary_actor,
    wrap_for_numpy,
)
from upend_training.algorithms.ppo import GaussianHead, HeadSampler, PpoConfig, compute_head_mean, train_ppo
from upend_training.envs.object_examples import Example
from upend_training.envs.objects import PAPER_TRAINING_CONDITIONS, sample_trial_spec
from upend_training.envs.vector_env import measure_success_rate
from upend_training.export import export_policy, hash_required_models, load_weights
from upend_training.run import Run
from upend_training.stages.encoder import FEATURE_SIZE

ProjectionVariant = Literal["projection", "without-action", "without-state", "finetune", "nn-projections"]

FROZEN_NETWORKS = ("unitary", ENCODER_NAME)
_HIDDEN_SIZE = 64
_HEAD_INPUT_SIZE = FEATURE_SIZE + StateTerms.SIZE


@dataclass(frozen=True, kw_only=True)
class ProjectionConfig(PpoConfig):
    """The paper's state and action projections, on the 40 objects of the `paper` suite."""

    steps: int = 750_000
    views: int = 5
    """Depth images of each object. Validation runs one trial for each."""


def _build_near_zero_mlp(input_size: int, output_size: int) -> nn.Sequential:
    """Return a network whose output starts small, so that a projection starts near the identity."""
    network = build_mlp(input_size, _HIDDEN_SIZE, output_size)
    with torch.no_grad():
        for weight in network[-1].parameters():
            weight.mul_(0.01)
    return network


def _build_head_inputs(feature: Tensor, state: Tensor) -> Tensor:
    return torch.cat([feature, StateTerms()(state)], 1)


class Projections(nn.Module):
    """Eq. 1: a = T_a pi(T_s s). The heads output the logarithms of the two diagonals."""

    def __init__(self, unitary: Actor, projects_state: bool = True, projects_action: bool = True) -> None:
        super().__init__()
        self.unitary = unitary.requires_grad_(False)
        state_network = _build_near_zero_mlp(FEATURE_SIZE, 3)
        action_network = _build_near_zero_mlp(_HEAD_INPUT_SIZE, ACTION_SIZE)
        self.state_head = (
            GaussianHead(state_network, 3, std=0.2, is_episodic=True) if projects_state else None
        )
        self.action_head = GaussianHead(action_network, ACTION_SIZE, std=0.35) if projects_action else None
        axis_to_columns = torch.zeros(3, STATE_SIZE)
        axis_to_columns[:, OBJECT_POSITION] = axis_to_columns[:, GRIPPER_POSITION] = torch.eye(3)
        self.axis_to_columns = nn.Buffer(axis_to_columns, persistent=False)

    def project_state(self, inputs: Tensor, sample_head: HeadSampler = compute_head_mean) -> Tensor:
        """Return T_s s, which scales the object's and the gripper's positions along each world axis."""
        state, feature = inputs[:, :STATE_SIZE], inputs[:, STATE_SIZE:]
        if self.state_head is None:
            return state
        return state * (sample_head(self.state_head, feature) @ self.axis_to_columns).exp()

    def forward(self, inputs: Tensor, sample_head: HeadSampler = compute_head_mean) -> Tensor:
        state = self.project_state(inputs, sample_head)
        action = self.unitary(state)
        if self.action_head is not None:
            head_inputs = _build_head_inputs(inputs[:, STATE_SIZE:], state)
            action = action * sample_head(self.action_head, head_inputs).exp()
        return action.clamp(-1, 1)


class FineTunedUnitary(nn.Module):
    """The unitary policy's own weights, trained further, with no projections and no feature."""

    def __init__(self, unitary: Actor) -> None:
        super().__init__()
        self.head = GaussianHead(unitary, ACTION_SIZE, std=0.15)

    def forward(self, inputs: Tensor, sample_head: HeadSampler = compute_head_mean) -> Tensor:
        return sample_head(self.head, inputs[:, :STATE_SIZE]).clamp(-1, 1)


class NetworkProjections(nn.Module):
    """Unconstrained networks instead of the diagonal matrices: one outputs the state, and one the action."""

    def __init__(self, unitary: Actor) -> None:
        super().__init__()
        self.unitary = unitary.requires_grad_(False)
        state_network = build_mlp(_HEAD_INPUT_SIZE, _HIDDEN_SIZE, StateTerms.SIZE)
        action_network = _build_near_zero_mlp(_HEAD_INPUT_SIZE + ACTION_SIZE, ACTION_SIZE)
        self.state_head = GaussianHead(state_network, StateTerms.SIZE, std=0.2)
        self.action_head = GaussianHead(action_network, ACTION_SIZE, std=0.3)

    def forward(self, inputs: Tensor, sample_head: HeadSampler = compute_head_mean) -> Tensor:
        feature = inputs[:, STATE_SIZE:]
        terms = sample_head(self.state_head, _build_head_inputs(feature, inputs[:, :STATE_SIZE]))
        layers_after_terms = self.unitary.body.get_submodule("1")
        action = layers_after_terms(terms)[:, :ACTION_SIZE].tanh()
        return sample_head(self.action_head, torch.cat([feature, terms, action], 1)).clamp(-1, 1)


def _build_variant(variant: ProjectionVariant, unitary: Actor) -> nn.Module:
    if variant == "finetune":
        return FineTunedUnitary(unitary)
    if variant == "nn-projections":
        return NetworkProjections(unitary)
    return Projections(
        unitary, projects_state=variant != "without-state", projects_action=variant != "without-action"
    )


def render_paper_examples(
    bundle_directory: Path, view_count: int, seed: int
) -> tuple[list[list[Example]], list[TrialSpec]]:
    """Return `view_count` encoded views of each object of the `paper` suite, and a trial for each view."""
    bundle = Bundle.load(bundle_directory)
    rng = np.random.default_rng(seed)
    examples = [
        [(solid, bundle.features(render_and_measure(solid, rng))) for _ in range(view_count)]
        for solid in get_suite("paper").values()
    ]
    return examples, [sample_trial_spec(*example, NOMINAL, rng) for views in examples for example in views]


def _sample_training_specs(
    examples: list[list[Example]], count: int, rng: np.random.Generator
) -> list[TrialSpec]:
    """Cover the objects evenly, each with a feature sampled from the encoder's posterior for one view."""
    specs = []
    for index in np.resize(rng.permutation(len(examples)), count):
        solid, features = examples[index][rng.integers(len(examples[index]))]
        features = replace(features, feature=tuple(rng.normal(features.feature, features.feature_std)))
        specs.append(sample_trial_spec(solid, features, PAPER_TRAINING_CONDITIONS, rng))
    return specs


def train_projection(
    output_directory: Path,
    config: ProjectionConfig,
    variant: ProjectionVariant = "projection",
    thread_count: int = 0,
) -> None:
    """Train `variant` into a bundle that has `unitary` and `encoder`. `thread_count` 0 uses every core."""
    run = Run(output_directory, variant, config, hash_required_models(output_directory, FROZEN_NETWORKS))
    examples, validation_specs = render_paper_examples(output_directory, config.views, config.seed)
    unitary = build_unitary_actor()
    load_weights(unitary, output_directory, "unitary")
    network = _build_variant(variant, unitary)
    policy = NetworkPolicy(FeatureObservationBuilder(), wrap_for_numpy(network))
    env = train_ppo(
        run,
        config,
        network,
        lambda: _sample_training_specs(examples, config.starts, run.rng),
        lambda: {"score": measure_success_rate(policy, validation_specs)},
        thread_count,
    )
    export_policy(output_directory, variant, network, "feature", env.inputs[:4], run.recipe, FROZEN_NETWORKS)
