"""The distributions from which a trial's initial state and sensor noise are sampled."""

import math
from dataclasses import dataclass, replace

import numpy as np

from upend.common.arrays import Range, Vector
from upend.task.compliance import NOMINAL_STIFFNESS_N_PER_M, PIVOT_PITCH_RANGE_RAD
from upend.task.grippers import GRIPPERS, WSG32, GripperName, GripperSpec
from upend.task.limits import NOMINAL_LIMITS, Limits, compute_force_limit
from upend.task.objects import Solid, get_mass_range_kg

_MAX_NOMINAL_LENGTH_M = 0.185
_MAX_NOMINAL_HEIGHT_M = 0.05
_MIN_WALL_OVERHANG_M = 0.02


@dataclass(frozen=True)
class Conditions:
    """Ranges are sampled uniformly unless stated. The defaults are `nominal`."""

    limits: Limits = NOMINAL_LIMITS
    gripper: GripperSpec = WSG32
    pitch_range_rad: Range = PIVOT_PITCH_RANGE_RAD
    """The limits of the gripper's pitch."""
    pace: int = 1
    """How many times slower the arm moves: steps last that much longer, against that much more damping.

    An action then moves the gripper about as far, and presses as hard, but the object's momentum helps less.
    """
    stiffness_range_n_per_m: Range = (NOMINAL_STIFFNESS_N_PER_M, NOMINAL_STIFFNESS_N_PER_M)
    """Log-uniform."""

    wall_gap_range_m: Range = (0.0, 0.05)
    wall_height_range_m: Range = (0.06, 0.2)
    fingertip_scatter_m: float = 0.0
    """The greatest offset of the fingertip's start, in x and in y."""
    table_friction_range: Range = (0.2, 0.6)
    wall_friction_range: Range = (0.2, 0.6)
    finger_friction_range: Range = (0.8, 1.2)
    max_drawn_mass_kg: float = np.inf
    """Caps the mass drawn for an object that states none. Scored trials have no cap."""
    max_mass_shift_fraction: float = 0.0
    """The greatest shift of the centre of mass along the length, as a fraction of the length."""
    disturbance_angle_range_rad: Range | None = None
    """The object's rise at which the fingers are knocked away from the wall, once."""

    wall_error_std_m: float = 0.02
    force_noise_std_n: float = 0.5
    position_noise_std_m: float = 0.001
    rotation_noise_std_rad: float = np.radians(1)
    has_pose_delay: bool = False
    """Whether the object's pose is reported one step late."""
    pose_dropout_probability: float = 0.0
    """The probability that a step repeats the last reported pose."""
    position_bias_std_m: float = 0.0
    """A real cell's calibration errors, constant over a trial. Only training uses them."""
    rotation_bias_std_rad: float = 0.0
    force_bias_std_n: float = 0.0


NOMINAL = Conditions()
ROUGH = Conditions(
    limits=Limits(step_count=100),
    stiffness_range_n_per_m=(NOMINAL_STIFFNESS_N_PER_M, 12_000.0),
    fingertip_scatter_m=0.01,
    table_friction_range=(0.1, 0.7),
    wall_friction_range=(0.1, 0.7),
    finger_friction_range=(0.6, 1.2),
    max_mass_shift_fraction=0.15,
    disturbance_angle_range_rad=(np.radians(15), np.radians(60)),
    force_noise_std_n=1.0,
    position_noise_std_m=0.003,
    rotation_noise_std_rad=np.radians(3),
    has_pose_delay=True,
    pose_dropout_probability=0.1,
)
CONDITIONS = {"nominal": NOMINAL, "rough": ROUGH}


def with_force_limit(conditions: Conditions, force_limit_n: float) -> Conditions:
    """Return `conditions` under another force limit. The stiffness scales with it."""
    low, high = (
        stiffness * (force_limit_n / conditions.limits.force_n)
        for stiffness in conditions.stiffness_range_n_per_m
    )
    limits = replace(conditions.limits, force_n=force_limit_n)
    return replace(conditions, limits=limits, stiffness_range_n_per_m=(low, high))


def fit_conditions(conditions: Conditions, solid: Solid) -> Conditions:
    """Apply the task's rules that follow the object: its force limit, step limit and lowest wall.

    `solid` is oriented to the side that it stands on. The built-in suites do not use these rules.
    """
    length_m, _, height_m = solid.size
    step_count = math.ceil(round(conditions.limits.step_count * max(length_m / _MAX_NOMINAL_LENGTH_M, 1), 6))
    low_m, high_m = conditions.wall_height_range_m
    if height_m > _MAX_NOMINAL_HEIGHT_M:
        low_m = max(low_m, height_m + _MIN_WALL_OVERHANG_M)
    conditions = replace(
        conditions,
        limits=replace(conditions.limits, step_count=step_count),
        wall_height_range_m=(low_m, max(low_m, high_m)),
    )
    _, max_mass_kg = get_mass_range_kg(solid, conditions.max_drawn_mass_kg)
    return with_force_limit(conditions, compute_force_limit(max_mass_kg))


def apply_overrides(
    conditions: Conditions,
    *,
    wall_height_m: float | None = None,
    table_friction: float | None = None,
    wall_friction: float | None = None,
    finger_friction: float | None = None,
    stiffness_n_per_m: float | None = None,
    finger_size_m: Vector | None = None,
    pace: int | None = None,
    force_limit_n: float | None = None,
    step_limit: int | None = None,
    gripper: GripperName | None = None,
) -> Conditions:
    """Fix some of the conditions, so that they resemble one particular cell.

    The keywords are the keys of a request's `overrides`.
    """

    def fix_range(value: float | None, default: Range) -> Range:
        return default if value is None else (value, value)

    conditions = with_force_limit(conditions, force_limit_n or conditions.limits.force_n)
    gripper_spec = GRIPPERS[gripper] if gripper else conditions.gripper
    return replace(
        conditions,
        limits=replace(conditions.limits, step_count=step_limit or conditions.limits.step_count),
        wall_height_range_m=fix_range(wall_height_m, conditions.wall_height_range_m),
        table_friction_range=fix_range(table_friction, conditions.table_friction_range),
        wall_friction_range=fix_range(wall_friction, conditions.wall_friction_range),
        finger_friction_range=fix_range(finger_friction, conditions.finger_friction_range),
        stiffness_range_n_per_m=fix_range(stiffness_n_per_m, conditions.stiffness_range_n_per_m),
        gripper=replace(gripper_spec, finger_size_m=finger_size_m or gripper_spec.finger_size_m),
        pace=pace or conditions.pace,
    )
