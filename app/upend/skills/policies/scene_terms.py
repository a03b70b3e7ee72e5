"""The named terms that describe an object's shape and one state to a network, each scaled to about 1."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from upend.common.arrays import Array, Column, split_columns, stack_columns
from upend.skills.features import Features
from upend.skills.object_frame import clip_softly, compute_frame_columns
from upend.task.state import FORCE, GRIPPER_POSITION, GRIPPER_QUATERNION, OBJECT_POSITION, OBJECT_QUATERNION


class Scaling(NamedTuple):
    """An affine map between a quantity and a network input. It applies to arrays and to tensors."""

    unit: float
    offset: float = 0.0

    def encode(self, quantity: Column) -> Column:
        return quantity / self.unit - self.offset

    def decode(self, term: Column) -> Column:
        return (term + self.offset) * self.unit


LENGTH_SCALING = Scaling(0.1)
RISE_SINE_SCALING = Scaling(0.5, 1.0)
FORCE_SCALING = Scaling(0.5)
"""Of the force as a fraction of the force limit."""
PITCH_SINE_SCALING = Scaling(0.5, 1.4)
TIP_HEIGHT_SCALING = Scaling(0.06, 1.0)

_PROFILE_SLICES = [0, 5, 6, 7]
"""The standing end, and the three slices nearest the far end."""
_MAX_ROD_ASPECT_RATIO = 1.3

GEOMETRY_SIZE = 16
LENGTH_COLUMN = 0
IS_DISC_COLUMN = 3
IS_ROD_COLUMN = 4


def encode_geometry(features: Features) -> Array:
    """Return GEOMETRY_SIZE terms of the measured shape: size, symmetry, and taper toward the ends."""
    length_m, width_m, height_m = features.size_m
    return np.array(
        [
            LENGTH_SCALING.encode(length_m),
            width_m / 0.06,
            height_m / 0.03,
            features.is_disc,
            width_m < _MAX_ROD_ASPECT_RATIO * height_m and not features.is_disc,
            np.log(length_m / height_m) - 1.4,
            np.log(width_m / height_m) - 0.5,
            np.log(height_m / 0.03),
            *(3 - 3 * np.array(features.width_profile_m)[_PROFILE_SLICES] / width_m),
            *(3 - 3 * np.array(features.height_profile_m)[_PROFILE_SLICES] / height_m),
        ],
        np.float32,
    )


class SceneTerms(NamedTuple):
    """One state, in input order. "Tip" is the fingertip, and "end" the object's far end.

    `length_axis` and `height_axis` are the object's. A final x, y or z is a world component.
    """

    length_axis_x: Column
    length_axis_y: Column
    rise_sine: Column
    tip_along_length: Column
    """From the end, along the object's axes, as are the next two."""
    tip_along_width: Column
    tip_along_height: Column
    force_x: Column
    force_y: Column
    force_z: Column
    pitch_sine: Column
    height_axis_y: Column
    tip_from_end_x: Column
    tip_from_end_y: Column
    tip_from_end_z: Column
    height_axis_x: Column
    height_axis_z: Column
    half_pitch_sine: Column
    foot_x: Column
    """The middle of the end that stands."""
    foot_z: Column
    tip_near_table: Column
    tip_height: Column


SCENE_SIZE = len(SceneTerms._fields)
FAST_TERM_COUNT = SceneTerms._fields.index("tip_from_end_x")
"""The terms before this one change fastest."""


def compute_scene_terms(
    geometry: Sequence[Column], state: Sequence[Column]
) -> tuple[SceneTerms, list[Column]]:
    """Return the scene's terms, and the far end's world position, from columns of geometry and state."""
    frame = compute_frame_columns(
        state[OBJECT_QUATERNION], geometry[IS_DISC_COLUMN] > 0, geometry[IS_ROD_COLUMN] > 0
    )
    length_axis, _, height_axis = frame
    centre_m, tip_m, force = state[OBJECT_POSITION], state[GRIPPER_POSITION], state[FORCE]
    half_pitch_cosine, _, half_pitch_sine, _ = state[GRIPPER_QUATERNION]
    half_length_m = [part * geometry[LENGTH_COLUMN] * (LENGTH_SCALING.unit / 2) for part in length_axis]
    end_m = [centre_m[i] + half_length_m[i] for i in range(3)]
    x_m, y_m, z_m = (tip_m[i] - end_m[i] for i in range(3))
    along_axes = [clip_softly((axis[0] * x_m + axis[1] * y_m + axis[2] * z_m) / 0.012) for axis in frame]
    terms = SceneTerms(
        length_axis_x=2 * length_axis[0] - 1,
        length_axis_y=4 * length_axis[1],
        rise_sine=RISE_SINE_SCALING.encode(length_axis[2]),
        tip_along_length=along_axes[0],
        tip_along_width=along_axes[1],
        tip_along_height=along_axes[2],
        force_x=FORCE_SCALING.encode(force[0]),
        force_y=FORCE_SCALING.encode(force[1]),
        force_z=FORCE_SCALING.encode(force[2]),
        pitch_sine=PITCH_SINE_SCALING.encode(2 * half_pitch_sine * half_pitch_cosine),
        height_axis_y=3 * height_axis[1],
        tip_from_end_x=clip_softly(x_m / 0.02),
        tip_from_end_y=clip_softly(y_m / 0.02),
        tip_from_end_z=clip_softly(z_m / 0.02),
        height_axis_x=2 * height_axis[0] + 1,
        height_axis_z=2 * height_axis[2] - 1,
        half_pitch_sine=6 * half_pitch_sine - 2.3,
        foot_x=clip_softly((centre_m[0] - half_length_m[0]) / 0.04 - 0.5),
        foot_z=clip_softly((centre_m[2] - half_length_m[2]) / 0.015 - 1),
        tip_near_table=clip_softly(tip_m[2] / 0.01 - 1),
        tip_height=TIP_HEIGHT_SCALING.encode(tip_m[2]),
    )
    return terms, end_m


def encode_scene(geometry: Array, state: Array) -> Array:
    """Return (n, SCENE_SIZE) terms for (n, 17) states and rows of `encode_geometry`."""
    return stack_columns(compute_scene_terms(split_columns(geometry), split_columns(state))[0])
