"""Trials to train on, and what a policy is told about their objects."""

from dataclasses import replace

import numpy as np

from upend.perception.measurement.result import Measurement
from upend.sim.camera import measure_in_object_frame
from upend.sim.trials import TrialSpec
from upend.skills.features import Features, build_features
from upend.skills.manifest import MeasuredRange
from upend.task.conditions import NOMINAL, Conditions
from upend.task.limits import Limits
from upend.task.objects import MAX_SUITE_MASS_KG, SHAPES, Solid

PAPER_TRAINING_CONDITIONS = replace(NOMINAL, limits=Limits(step_count=40))
"""The paper's randomizations, in episodes as long as those of its first author's later simulator."""
TRAINING_RANGE = MeasuredRange(
    smallest_m=(0.05, 0.01, 0.008), largest_m=(0.4, 0.4, 0.08), lightest_kg=0.01, heaviest_kg=2.0
)
"""The objects on which `adaptive` trains and validates."""


def build_geometric_features(measurement: Measurement) -> Features:
    """Return features without the encoder's, for policies that read only the measured geometry."""
    return build_features(measurement, np.zeros(3 + len(SHAPES)), TRAINING_RANGE, None)


def compute_rendered_features(solid: Solid, rng: np.random.Generator) -> Features:
    return build_geometric_features(measure_in_object_frame(solid, rng))


def sample_trial_spec(
    solid: Solid, features: Features, conditions: Conditions, rng: np.random.Generator
) -> TrialSpec:
    """An object without a stated mass draws one as a suite's object does."""
    # Above every seed that the service accepts, so that training never meets a start that is scored.
    seed = int(rng.integers(2**53, 2**63))
    return TrialSpec(solid, features, replace(conditions, max_drawn_mass_kg=MAX_SUITE_MASS_KG), seed)
