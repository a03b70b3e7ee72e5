"""The hand-written baseline: square the object to the wall, then follow a compliant arc."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from upend.common.arrays import Array, Column
from upend.geometry.rotations import norm
from upend.perception.measurement.far_end import LEVEL_HEIGHTS, STRIP_POSITIONS
from upend.skills.features import Features, TrialFeatures
from upend.skills.object_frame import compute_working_frame
from upend.task.compliance import MAX_ROTATION_RAD, MAX_TRANSLATION_M
from upend.task.limits import NOMINAL_FORCE_N
from upend.task.state import FORCE, GRIPPER_POSITION, GRIPPER_QUATERNION, OBJECT_POSITION

_MAX_NARROW_ASPECT_RATIO = 1.6
_MIN_CONTACT_HEIGHT_M = 0.004
_MAX_CONTACT_HEIGHT_FRACTION = 0.8
_MIN_TAB_LENGTH_M = 0.008
_REFERENCE_LENGTH_M = 0.1
_REFERENCE_ASPECT_RATIO = 0.25
_MIN_CARRIED_RISE_RAD = 0.5
_MIN_CARRYING_FORCE_FRACTION = 0.4
_MAX_EXTRA_LIFT = 0.4
_MIN_RISE_PER_STEP_RAD = 0.02


class _Phase(IntEnum):
    APPROACH = 0
    LIFT = 1
    RETRY = 2


class ScriptedGains(NamedTuple):
    """Pushes are actions, in units of 25 mm. Each gain is a number, or an array with one for each trial."""

    contact_height_fraction: Column
    """Where the fingertip meets the far end, as a fraction of the object's height."""
    approach_push: Column
    approach_steering: Column
    """The sideways push for each unit of yaw, while squaring."""
    lift_steering: Column
    centring: Column
    """The fraction of the fingertip's sideways error that a step corrects, before the lift."""
    wall_contact_force: Column
    """The force, as a fraction of the force limit, at which the object is taken to be against the wall."""
    flat_press: Column
    """The push along the object's length that lets friction carry it: when flat, and when upright."""
    upright_press: Column
    flat_lift: Column
    """The push across its length: when flat, and when upright."""
    upright_lift: Column
    lift_per_length: Column
    """The lift for each e-fold of the length."""
    stall_lift: Column
    """Added to the lift in each step in which the object does not rise."""
    slip_correction: Column
    """The fraction of the fingertip's slip across the end face that a step takes back."""
    flat_pitch_rad: Column
    upright_pitch_rad: Column
    release_rise_rad: Column
    slip_margin_cm: Column
    """How far past the end face the fingertip is taken to have slipped off."""
    pose_smoothing: Column
    tab_height_fraction: Column
    """Added to `contact_height_fraction` where a tab protrudes under the face to be pushed."""
    retry_height_fraction: Column
    """Added to `contact_height_fraction` in every second attempt."""
    slip_height_fraction: Column
    """The height on the end face above which `slip_correction` acts, as a fraction of the object's."""
    lift_per_aspect_ratio: Column
    """The lift for each unit of height over length."""
    lift_per_force: Column
    """The lift for each e-fold of the force limit, which follows the object's mass."""
    lift_centring: Column
    """As `centring`, during the lift."""
    max_steering: Column
    """The greatest sideways push for yaw. A harder one rolls a narrow object instead of turning it."""


# From benchmarks/tune_scripted.py. The narrow approach's push, steering and centring were then chosen on its
# thin rods alone, which roll away under the values that suit the other narrow objects.
# fmt: off
WIDE_GAINS = ScriptedGains(0.383, 0.546, 1.165, 1.015, 0.561, 0.623, 0.508, 0.356, 0.577,
                           0.145, 0.149, 0.037, 0.269, 0.777, 2.13, 1.449, 1.522, 0.29,
                           0.04, -0.131, 0.618, 0.145, 0.074, 0.218, 0.676)
NARROW_GAINS = ScriptedGains(0.484, 0.4, 1.6, 1.238, 0.1, 0.382, 0.462, 0.331, 0.51,
                             0.156, 0.185, 0.043, 0.29, 0.792, 1.089, 1.405, 1.09, 0.173,
                             -0.001, -0.005, 0.482, 0.018, -0.005, -0.004, 1.2)
# fmt: on

_MEMORY = np.dtype(
    [
        ("size_m", float, 3),
        ("is_disc", bool),
        ("is_narrow", bool),
        ("contact_heights_m", float, 2),
        ("setbacks_m", float, 2),
        ("log_force_ratio", float),
        ("gains", float, len(ScriptedGains._fields)),
        ("has_started", bool),
        ("phase", int),
        ("attempt_index", int),
        ("trigger_count", int),
        ("extra_lift", float),
        ("last_rise_rad", float),
        ("length_axis", float, 3),
        ("tip_from_end_m", float, 3),
    ]
)


def is_narrow(features: Features) -> bool:
    return not features.is_disc and features.size_m[1] < _MAX_NARROW_ASPECT_RATIO * features.size_m[2]


def _plan_contacts(features: Features, gains: ScriptedGains) -> tuple[Array, Array]:
    """Return the contact heights of odd and even attempts, and the far end's setbacks at those heights."""
    height_m = features.size_m[2]
    grid_shape = (len(STRIP_POSITIONS), len(LEVEL_HEIGHTS))
    grid_m = (
        np.reshape(features.end_setbacks_m, grid_shape) if features.end_setbacks_m else np.zeros(grid_shape)
    )
    setbacks_m = grid_m[len(STRIP_POSITIONS) // 2]
    has_tab = setbacks_m[1] > _MIN_TAB_LENGTH_M
    fraction = gains.contact_height_fraction + gains.tab_height_fraction * has_tab
    fractions = np.minimum([fraction, fraction + gains.retry_height_fraction], _MAX_CONTACT_HEIGHT_FRACTION)
    heights_m = np.maximum(fractions * height_m, _MIN_CONTACT_HEIGHT_M)
    return heights_m, np.interp(heights_m / height_m, LEVEL_HEIGHTS, setbacks_m)


def _limit_steering(steering: Array, gains: ScriptedGains) -> Array:
    return np.clip(steering, -gains.max_steering, gains.max_steering)


def _update_smoothed_pose(memory: Array, observation: Array, smoothing: Array) -> None:
    axis = compute_working_frame(observation, memory["is_disc"], memory["is_narrow"])[:, 0]
    end_m = observation[:, OBJECT_POSITION] + axis * memory["size_m"][:, :1] / 2
    # The fingertip's offset from the far end is steady while they touch, so smoothing it adds no lag.
    weight = (memory["has_started"] * smoothing)[:, None]
    for name, value in (("length_axis", axis), ("tip_from_end_m", observation[:, GRIPPER_POSITION] - end_m)):
        memory[name] = weight * memory[name] + (1 - weight) * value
    memory["has_started"] = True


class ScriptedPolicy:
    """Pushes to the wall, then presses along the object and lifts across it, from its observed pose.

    It aims at the face above a hang tab. If the fingertip slips off, it backs away and starts again at
    another height.
    """

    def __init__(
        self, wide_gains: ScriptedGains = WIDE_GAINS, narrow_gains: ScriptedGains = NARROW_GAINS
    ) -> None:
        self._wide_gains = wide_gains
        self._narrow_gains = narrow_gains

    def start(self, features: Features) -> Array:
        memory = np.zeros((), _MEMORY)
        memory["size_m"], memory["is_disc"], memory["is_narrow"] = (
            features.size_m,
            features.is_disc,
            is_narrow(features),
        )
        memory["gains"] = gains = self._narrow_gains if memory["is_narrow"] else self._wide_gains
        memory["contact_heights_m"], memory["setbacks_m"] = _plan_contacts(features, gains)
        if isinstance(features, TrialFeatures):
            memory["log_force_ratio"] = np.log(features.force_limit_n / NOMINAL_FORCE_N)
        return memory

    def act(self, memory: Array, observation: Array) -> tuple[Array, Array, Array]:
        gains = ScriptedGains(*memory["gains"].T)
        _update_smoothed_pose(memory, observation, gains.pose_smoothing)
        length_m, width_m, height_m = memory["size_m"].T
        axis, offset_m, phase = memory["length_axis"], memory["tip_from_end_m"], memory["phase"].copy()
        tip_height_m, yaw_sine = observation[:, GRIPPER_POSITION][:, 2], axis[:, 1]
        rise_rad = np.arctan2(axis[:, 2], axis[:, 0])
        cos, sin, progress = np.cos(rise_rad), np.sin(rise_rad), np.clip(rise_rad / (np.pi / 2), 0, 1)
        contact_index = (np.arange(len(memory)), memory["attempt_index"] % 2)
        contact_height_m = memory["contact_heights_m"][contact_index]
        setback_m = memory["setbacks_m"][contact_index]
        along_m = offset_m[:, 0] * cos + offset_m[:, 2] * sin + setback_m
        across_m = offset_m[:, 2] * cos - offset_m[:, 0] * sin
        sideways_error = offset_m[:, 1] / MAX_TRANSLATION_M
        centring = -gains.centring * sideways_error
        descent = (contact_height_m - tip_height_m) / MAX_TRANSLATION_M

        is_touching = along_m < 0.006 + np.abs(yaw_sine) * np.minimum(width_m / 2, 0.02)
        approach = [
            np.where(descent < -0.25, 0, -gains.approach_push),
            centring - _limit_steering(gains.approach_steering * yaw_sine, gains) * is_touching,
            descent,
        ]

        press = gains.flat_press + (gains.upright_press - gains.flat_press) * progress
        lift = gains.flat_lift + (gains.upright_lift - gains.flat_lift) * progress
        lift = lift + gains.lift_per_length * np.log(length_m / _REFERENCE_LENGTH_M)
        lift = lift + gains.lift_per_aspect_ratio * (height_m / length_m - _REFERENCE_ASPECT_RATIO)
        lift = lift + gains.lift_per_force * memory["log_force_ratio"] + memory["extra_lift"]
        slip_m = across_m - (gains.slip_height_fraction - 0.5) * height_m
        lift = lift - gains.slip_correction * (slip_m / MAX_TRANSLATION_M).clip(0)
        steering = -gains.lift_centring * sideways_error - _limit_steering(
            gains.lift_steering * yaw_sine, gains
        )
        arc = [-press * cos - lift * sin, steering, lift * cos - press * sin]

        is_behind = offset_m[:, 0] + setback_m > 0.012 + np.abs(yaw_sine) * width_m / 2
        ascent = np.maximum((height_m + 0.01 - tip_height_m) / MAX_TRANSLATION_M, 0)
        retry = [np.where(is_behind, 0, 0.8), centring, np.where(is_behind, descent, ascent)]

        w, _, y, _ = observation[:, GRIPPER_QUATERNION].T
        target_pitch_rad = gains.flat_pitch_rad + (gains.upright_pitch_rad - gains.flat_pitch_rad) * progress
        rotation = (target_pitch_rad - 2 * np.arctan2(y, w)) / MAX_ROTATION_RAD
        translation = np.choose(phase, [np.array(approach), np.array(arc), np.array(retry)])
        action = np.clip(np.column_stack([*translation, rotation]), -1, 1)

        margin_m = gains.slip_margin_cm / 100
        has_overshot = along_m < -margin_m - 0.008
        has_slipped = (rise_rad < 1) & (has_overshot | (across_m > height_m / 2 + margin_m))
        # Past the top edge, the finger's side may still carry the object.
        is_loaded = norm(observation[:, FORCE]) > _MIN_CARRYING_FORCE_FRACTION
        has_slipped &= ~(is_loaded & (rise_rad > _MIN_CARRIED_RISE_RAD))
        is_at_wall = observation[:, FORCE][:, 0] > gains.wall_contact_force
        is_upright = rise_rad > gains.release_rise_rad
        triggers = [is_at_wall | has_overshot, is_upright | has_slipped, is_behind & (descent > -0.2)]
        trigger_count = np.where(np.choose(phase, triggers), memory["trigger_count"] + 1, 0)
        # Two readings in a row are needed, so that one noisy reading changes nothing.
        is_phase_over = trigger_count >= np.where(phase == _Phase.RETRY, 1, 2)
        is_stalled = rise_rad < memory["last_rise_rad"] + _MIN_RISE_PER_STEP_RAD
        extra_lift = np.minimum(memory["extra_lift"] + gains.stall_lift * is_stalled, _MAX_EXTRA_LIFT)
        memory["phase"] = (phase + is_phase_over) % len(_Phase)
        memory["attempt_index"] += is_phase_over & (phase == _Phase.LIFT)
        memory["trigger_count"] = trigger_count * ~is_phase_over
        memory["extra_lift"] = extra_lift * (phase == _Phase.LIFT)
        memory["last_rise_rad"] = rise_rad
        return action, is_phase_over & (phase == _Phase.LIFT) & is_upright, memory
