"""The inputs of a policy that also sees the far end's surface, the force limit and the gripper."""

from typing import override

import numpy as np

from upend.common.arrays import Array, Column
from upend.perception.measurement.far_end import LEVEL_HEIGHTS, STRIP_POSITIONS
from upend.skills.features import Features, TrialFeatures
from upend.skills.object_frame import clip_softly, compute_working_frame
from upend.skills.policies.adaptive import INPUT_SIZE, MEMORY_SIZE, AdaptiveObservationBuilder
from upend.skills.policies.scene_terms import IS_DISC_COLUMN, IS_ROD_COLUMN, Scaling
from upend.task.limits import NOMINAL_FORCE_N
from upend.task.state import GRIPPER_POSITION, OBJECT_POSITION

FINGER_THICKNESS_SCALING = Scaling(0.0025, 2.0)
_SETBACK_UNIT_M = 0.015
_GRID_SHAPE = (len(STRIP_POSITIONS), len(LEVEL_HEIGHTS))

# The columns of a context row: what stays constant over a trial. The network sees those before _SIZE_M.
_GRID_SIZE = _GRID_SHAPE[0] * _GRID_SHAPE[1]
_FINGER_THICKNESS = _GRID_SIZE + 2
_SIZE_M = slice(_GRID_SIZE + 6, _GRID_SIZE + 9)
_SETBACKS_M = slice(_SIZE_M.stop, _SIZE_M.stop + _GRID_SIZE)
CONTEXT_SIZE = _SETBACKS_M.stop
_CONTACT_TERM_COUNT = 6
SURFACE_TERM_COUNT = _SIZE_M.start + _CONTACT_TERM_COUNT
SURFACE_INPUT_SIZE = INPUT_SIZE + SURFACE_TERM_COUNT


def encode_context(features: Features) -> Array:
    """Return a (CONTEXT_SIZE,) row. Plain `Features` stand for the nominal force limit and gripper."""
    cell = features if isinstance(features, TrialFeatures) else TrialFeatures.from_features(features)
    setbacks_m = np.array(features.end_setbacks_m or np.zeros(_GRID_SIZE))
    finger_width_m, finger_thickness_m, finger_length_m = cell.gripper.finger_size_m
    length_m, width_m, _ = features.size_m
    terms = [
        *clip_softly(setbacks_m / _SETBACK_UNIT_M),
        np.log(cell.force_limit_n / NOMINAL_FORCE_N),
        finger_width_m / 0.006 - 4,
        FINGER_THICKNESS_SCALING.encode(finger_thickness_m),
        finger_length_m / 0.02 - 3.5,
        np.log(length_m / 0.12),
        np.log(width_m / length_m) + 0.5,
    ]
    return np.array([*terms, *features.size_m, *setbacks_m], np.float32)


def _interpolate(values: Array, knots: Array, positions: Array) -> Array:
    """Interpolate (n, k, ...) `values` along their second axis, whose k `knots` are evenly spaced."""
    index = ((positions - knots[0]) / (knots[1] - knots[0])).clip(0, len(knots) - 1)
    lower = np.minimum(np.nan_to_num(index).astype(int), len(knots) - 2)
    weight = (index - lower).reshape(-1, *[1] * (values.ndim - 2))
    rows = np.arange(len(values))
    return (1 - weight) * values[rows, lower] + weight * values[rows, lower + 1]


def encode_surface(geometry: Array, context: Array, state: Array) -> Array:
    """Return (n, SURFACE_TERM_COUNT): the context, then the fingertip against the surface in front of it."""
    axes = compute_working_frame(state, geometry[:, IS_DISC_COLUMN] > 0, geometry[:, IS_ROD_COLUMN] > 0)
    x_m, y_m, z_m = (state[:, GRIPPER_POSITION] - state[:, OBJECT_POSITION]).T
    along_m, across_m, above_m = (
        axis[:, 0] * x_m + axis[:, 1] * y_m + axis[:, 2] * z_m for axis in axes.swapaxes(0, 1)
    )
    length_m, width_m, height_m = context[:, _SIZE_M].T
    strip, level = across_m / width_m, above_m / height_m + 0.5
    strip_setbacks_m = _interpolate(context[:, _SETBACKS_M].reshape(-1, *_GRID_SHAPE), STRIP_POSITIONS, strip)
    beyond_end_m = along_m - length_m / 2
    terms = [
        (beyond_end_m + _interpolate(strip_setbacks_m, LEVEL_HEIGHTS, level)) / 0.012,
        (beyond_end_m + strip_setbacks_m[:, 0]) / 0.012,
        (beyond_end_m + strip_setbacks_m[:, -2]) / 0.012,
        4 * strip,
        3 * level - 1.5,
        (above_m + height_m / 2) / 0.008 - 1,
    ]
    return np.column_stack([context[:, : _SIZE_M.start], clip_softly(np.column_stack(terms))]).astype(
        np.float32
    )


def decode_finger_thickness_m(inputs: Column) -> Column:
    """Undo the scaling in (n, SURFACE_INPUT_SIZE) inputs, an array or a tensor."""
    return FINGER_THICKNESS_SCALING.decode(inputs[:, INPUT_SIZE + _FINGER_THICKNESS])


class SurfaceObservationBuilder(AdaptiveObservationBuilder):
    """The inputs of `AdaptiveObservationBuilder`, followed by `encode_surface`.

    The bounding box says where the object ends, but a hang tab there cannot be pushed.
    """

    @override
    def create_memory(self, features: Features) -> Array:
        return np.concatenate([super().create_memory(features), encode_context(features)])

    @override
    def build_inputs(self, memory: Array, observation: Array) -> Array:
        inputs = super().build_inputs(memory[:, :MEMORY_SIZE], observation)
        return np.concatenate([inputs, encode_surface(memory, memory[:, MEMORY_SIZE:], observation)], axis=1)
