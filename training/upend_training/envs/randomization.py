"""The cells that the `adaptive` policy trains in."""

from dataclasses import replace

import numpy as np

from upend.task.conditions import NOMINAL, ROUGH, Conditions, apply_overrides, fit_conditions
from upend.task.grippers import GRIPPERS
from upend.task.objects import Solid

SLOW = replace(NOMINAL, pace=4, stiffness_range_n_per_m=(900.0, 1300.0), wall_friction_range=(0.2, 0.68))
"""A real cell's pace. The stiffness varies, or the policy could detect a slow arm by how far it follows."""
_OTHER_FINGER_SIZES_M = ((0.027, 0.01, 0.065), (0.018, 0.004, 0.08))
"""A thicker and a slimmer finger than the named grippers have."""


def fit_training_conditions(conditions: Conditions, solid: Solid) -> Conditions:
    """Let the limits follow an object with a stated mass. One without keeps 10 N, as in a suite."""
    return conditions if solid.mass is None else fit_conditions(conditions, solid)


def with_calibration_errors(conditions: Conditions) -> Conditions:
    """Add a real cell's constant biases, and its tracker's delay."""
    return replace(
        conditions,
        position_bias_std_m=0.0025,
        rotation_bias_std_rad=np.radians(1.3),
        force_bias_std_n=0.8,
        has_pose_delay=True,
    )


def sample_conditions(solid: Solid, rng: np.random.Generator) -> Conditions:
    """Sample one of the task's conditions or a slow arm, at times with biases or another gripper."""
    conditions = (NOMINAL, SLOW, ROUGH)[rng.choice(3, p=(0.52, 0.16, 0.32))]
    if conditions is not ROUGH and rng.random() < 0.3:
        conditions = replace(with_calibration_errors(conditions), has_pose_delay=conditions is NOMINAL)
    if conditions.pace > 1:
        conditions = replace(conditions, pace=int(rng.choice([2, 3, 4, 5], p=(0.15, 0.6, 0.15, 0.1))))
    if rng.random() < (0.2 if conditions.pace > 1 else 0.05):
        conditions = replace(
            conditions,
            stiffness_range_n_per_m=ROUGH.stiffness_range_n_per_m,
            max_mass_shift_fraction=ROUGH.max_mass_shift_fraction,
        )
    if (gripper_sample := rng.random()) < 0.16:
        conditions = replace(conditions, gripper=list(GRIPPERS.values())[rng.integers(1, len(GRIPPERS))])
    elif gripper_sample < 0.2:
        conditions = apply_overrides(conditions, finger_size_m=_OTHER_FINGER_SIZES_M[rng.integers(2)])
    return fit_training_conditions(conditions, solid)
