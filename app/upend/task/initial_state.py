"""The sampled parameters of one trial."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from upend.common.arrays import Vector
from upend.task.compliance import START_PITCH_RAD
from upend.task.conditions import Conditions
from upend.task.objects import Solid, sample_mass

FINGERTIP_START_GAP_M = 0.02
"""Behind the object's rearmost point."""
FINGERTIP_START_HEIGHT_M = 0.012
_MIN_YAW_LEVER_M = 0.045


@dataclass(frozen=True)
class InitialState:
    """Everything that was sampled for one trial. Positions are in the world frame."""

    solid: Solid
    conditions: Conditions
    mass_kg: float
    mass_shift_m: float
    """Of the centre of mass, along the object's x axis."""
    object_position_m: Vector
    yaw_rad: float
    fingertip_position_m: Vector
    stiffness_n_per_m: float
    wall_height_m: float
    wall_error_m: float
    """The offset in x of both reported positions."""
    table_friction: float
    wall_friction: float
    finger_friction: float
    disturbance_angle_rad: float
    """Infinite where there is no disturbance."""
    rise_rad: float = 0.0
    """How far the object has been pivoted already."""
    pitch_rad: float = START_PITCH_RAD
    finger_width_m: float = 0.0

    @property
    def object_pose(self) -> tuple[float, ...]:
        """Position and quaternion."""
        half_angles_rad = (self.yaw_rad / 2, self.rise_rad / 2)
        (cos_yaw, cos_rise), (sin_yaw, sin_rise) = np.cos(half_angles_rad), np.sin(half_angles_rad)
        quaternion = (cos_yaw * cos_rise, sin_yaw * sin_rise, -cos_yaw * sin_rise, sin_yaw * cos_rise)
        return (*self.object_position_m, *quaternion)


type InitialStateSampler = Callable[[Solid, float, Conditions, np.random.Generator], InitialState]
"""Takes the object, its volume in cubic metres, the conditions and the trial's generator."""


def sample_pivot_start(
    solid: Solid, volume_m3: float, conditions: Conditions, rng: np.random.Generator
) -> InitialState:
    """Sample an object that lies near the wall, with the fingertip behind it.

    Every trial makes the same draws in the same order, so an override leaves the other values unchanged.
    """
    length_m, width_m, height_m = solid.size
    gap_m = rng.uniform(*conditions.wall_gap_range_m)
    yaw_rad = rng.uniform(-1, 1) * np.arctan(gap_m / max(_MIN_YAW_LEVER_M, width_m / 2))
    centre_x_m = gap_m + length_m / 2
    rear_x_m = centre_x_m + solid.compute_support_distance(np.array([np.cos(yaw_rad), -np.sin(yaw_rad)]))
    scatter_m = rng.uniform(-1, 1, 2) * conditions.fingertip_scatter_m
    drawn_mass_kg = sample_mass(volume_m3, conditions.max_drawn_mass_kg, rng)
    disturbance_angle_rad = rng.uniform(*(conditions.disturbance_angle_range_rad or (0, 0)))
    return InitialState(
        solid=solid,
        conditions=conditions,
        mass_kg=drawn_mass_kg if solid.mass is None else solid.mass,
        mass_shift_m=rng.uniform(-1, 1) * conditions.max_mass_shift_fraction * length_m,
        object_position_m=(centre_x_m, 0.0, height_m / 2),
        yaw_rad=yaw_rad,
        fingertip_position_m=(
            rear_x_m + FINGERTIP_START_GAP_M + scatter_m[0],
            length_m / 2 * np.sin(yaw_rad) + scatter_m[1],
            FINGERTIP_START_HEIGHT_M,
        ),
        stiffness_n_per_m=float(np.exp(rng.uniform(*np.log(conditions.stiffness_range_n_per_m)))),
        wall_height_m=rng.uniform(*conditions.wall_height_range_m),
        wall_error_m=rng.normal() * conditions.wall_error_std_m,
        table_friction=rng.uniform(*conditions.table_friction_range),
        wall_friction=rng.uniform(*conditions.wall_friction_range),
        finger_friction=rng.uniform(*conditions.finger_friction_range),
        disturbance_angle_rad=disturbance_angle_rad if conditions.disturbance_angle_range_rad else np.inf,
    )
