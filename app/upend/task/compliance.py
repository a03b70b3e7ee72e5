"""The action, and the compliance law that turns it into motion.

The gripper's configuration is five numbers: the fingertip's x, y and z, the pitch from vertical (leaning away
from the wall), and the width between the fingers. An action sets a target relative to the present
configuration, and on each axis a spring and damper pull a mass there:

    spring = clip(stiffness * (target - position), damping * max_speed)
    mass * acceleration = clip(spring - damping * velocity, max_force) + contact

The outer clip bounds the commanded force. The inner one bounds the speed, as a real arm's controller does:
without it a stiff arm would cross each step at full force, and reach 0.5 m/s beside the wall.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from upend.common.arrays import Array, Range
from upend.task.grippers import WSG32
from upend.task.limits import NOMINAL_FORCE_N

ACTION_SIZE = 4
STEP_DURATION_S = 0.1
MAX_TRANSLATION_M = 0.025
"""The translation that an action of 1 commands."""
MAX_ROTATION_RAD = 0.1
"""The rotation that an action of 1 commands."""
START_PITCH_RAD = np.radians(45)
PIVOT_PITCH_RANGE_RAD = (np.radians(5), np.radians(85))
CHAIN_PITCH_RANGE_RAD = (np.radians(-45), np.radians(90))
NOMINAL_STIFFNESS_N_PER_M = 1000.0
NOMINAL_DAMPING_N_S_PER_M = 60.0
MOVING_MASS_KG = 1.0

_ACTION_SCALE = np.array([*[MAX_TRANSLATION_M] * 3, MAX_ROTATION_RAD, MAX_TRANSLATION_M])


@dataclass(frozen=True)
class AxisGains:
    """The compliance law on one axis, in SI units. On a rotary axis, force is torque and mass is inertia."""

    stiffness: float
    damping: float
    max_force: float
    mass: float
    max_speed: float

    def scale_forces(self, gain_scale: float) -> Self:
        """Return the gains under a force limit that is `gain_scale` times the nominal one."""
        return replace(
            self,
            stiffness=self.stiffness * gain_scale,
            damping=self.damping * gain_scale,
            max_force=self.max_force * gain_scale,
        )


PITCH_GAINS = AxisGains(stiffness=20.0, damping=1.0, max_force=3.0, mass=0.0125, max_speed=3.0)
"""The inertia makes it critically damped, as the linear axes nearly are."""
FINGER_GAINS = AxisGains(
    stiffness=2000.0, damping=30.0, max_force=NOMINAL_FORCE_N, mass=0.15, max_speed=NOMINAL_FORCE_N / 30
)
"""They act on the width, so that the force is each finger's."""


def compute_linear_gains(stiffness_n_per_m: float, gain_scale: float = 1.0) -> AxisGains:
    """Return the gains of x, y and z. Damping grows with the square root of the stiffness.

    The maximum speed is what the force limit gives against the nominal damping, whatever the stiffness.
    """
    relative_stiffness = stiffness_n_per_m / (NOMINAL_STIFFNESS_N_PER_M * gain_scale)
    return AxisGains(
        stiffness=stiffness_n_per_m,
        damping=NOMINAL_DAMPING_N_S_PER_M * gain_scale * relative_stiffness**0.5,
        max_force=NOMINAL_FORCE_N * gain_scale,
        mass=MOVING_MASS_KG,
        max_speed=NOMINAL_FORCE_N / NOMINAL_DAMPING_N_S_PER_M,
    )


def with_closed_fingers(actions: Array) -> Array:
    """Extend (n, 4) pivoting actions to the (n, 5) that a cell takes."""
    return np.concatenate([actions, np.full((len(actions), 1), -1.0)], axis=1)


def compute_target(
    configuration: Array,
    actions: Array,
    pitch_range_rad: Array | Range = PIVOT_PITCH_RANGE_RAD,
    max_opening_m: Array | float = WSG32.max_opening_m,
) -> Array:
    """Return the (n, 5) configuration that `actions` command. Each limit is shared, or given for each row."""
    target = configuration + np.clip(actions, -1, 1) * _ACTION_SCALE
    target[:, 3] = target[:, 3].clip(*np.transpose(pitch_range_rad))
    target[:, 4] = target[:, 4].clip(0, max_opening_m)
    return target


def action_toward(configuration: Array, goal: Array) -> Array:
    """Return the (n, 5) action whose target is the configuration `goal`, or as near as one step commands."""
    return np.clip((goal - configuration) / _ACTION_SCALE, -1, 1)


def compute_gripper_pose(configuration: Array) -> Array:
    """Return the (n, 7) position and quaternion. The gripper's z axis runs from fingertips to wrist."""
    pose = np.zeros((len(configuration), 7))
    half_pitch_rad = configuration[:, 3] / 2
    pose[:, :3], pose[:, 3], pose[:, 5] = configuration[:, :3], np.cos(half_pitch_rad), np.sin(half_pitch_rad)
    return pose
