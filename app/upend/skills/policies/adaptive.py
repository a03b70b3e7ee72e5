"""The inputs of the `adaptive` policy: the fingertip against the object's far end, and a short history."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from upend.common.arrays import Array, Column, select_where, split_columns, stack_columns
from upend.skills.features import Features
from upend.skills.object_frame import clip_softly
from upend.skills.policies.scene_terms import (
    FAST_TERM_COUNT,
    FORCE_SCALING,
    GEOMETRY_SIZE,
    LENGTH_COLUMN,
    LENGTH_SCALING,
    PITCH_SINE_SCALING,
    RISE_SINE_SCALING,
    SCENE_SIZE,
    TIP_HEIGHT_SCALING,
    SceneTerms,
    compute_scene_terms,
    encode_geometry,
)
from upend.task.compliance import ACTION_SIZE
from upend.task.state import GRIPPER_POSITION, OBJECT_POSITION

DONE_LOGIT = 1.0
"""The policy stops once it is 73% sure that the object stands by itself. A stricter test seldom passes for
an irregular object, which may rest a few degrees off its axis, and the policy then lingers and topples it."""

_PAST_STEP_COUNT = 3
_PAST_STEP_SIZE = FAST_TERM_COUNT + 6 + ACTION_SIZE
"""The fast terms before the step, the gripper's and the object's displacement, and the action."""
_SCENE_SMOOTHING = 0.35
_END_SMOOTHING = 0.2
_RESPONSE_SMOOTHING = 0.15

_FIELD_SIZES = {
    "geometry": GEOMETRY_SIZE,
    "scene": SCENE_SIZE,
    "average_scene": SCENE_SIZE,
    "tip_from_average_end": 3,
    "response_averages": 4,
    "initial_response": 4,
    "running_maxima": 2,
    "past_steps": _PAST_STEP_SIZE * _PAST_STEP_COUNT,
    # The network's inputs end here.
    "last_action": ACTION_SIZE,
    "last_positions": 6,
    "average_end": 3,
    "step_count": 1,
}
_FIELDS = {
    name: slice(end - size, end)
    for (name, size), end in zip(_FIELD_SIZES.items(), accumulate(_FIELD_SIZES.values()), strict=True)
}
"""The columns of each field in a memory row."""
INPUT_SIZE = _FIELDS["last_action"].start
MEMORY_SIZE = sum(_FIELD_SIZES.values())


class DecodedInputs(NamedTuple):
    """The physical quantities that an actor's guards need."""

    length_m: Column
    rise_sine: Column
    force_x: Column
    """Away from the wall, as a fraction of the force limit."""
    pitch_sine: Column
    tip_height_m: Column


def decode_inputs(inputs: Column) -> DecodedInputs:
    """Undo the scaling of (n, INPUT_SIZE) inputs, an array or a tensor."""

    def get_scene_term(name: str) -> Column:
        return inputs[:, _FIELDS["scene"].start + SceneTerms._fields.index(name)]

    return DecodedInputs(
        length_m=LENGTH_SCALING.decode(inputs[:, LENGTH_COLUMN]),
        rise_sine=RISE_SINE_SCALING.decode(get_scene_term("rise_sine")),
        force_x=FORCE_SCALING.decode(get_scene_term("force_x")),
        pitch_sine=PITCH_SINE_SCALING.decode(get_scene_term("pitch_sine")),
        tip_height_m=TIP_HEIGHT_SCALING.decode(get_scene_term("tip_height")),
    )


def _update_averages(averages: Sequence[Column], values: Sequence[Column], rate: float) -> list[Column]:
    return [average + rate * (value - average) for average, value in zip(averages, values, strict=True)]


def _measure_response(
    scene: SceneTerms, last_scene: SceneTerms, displacement: Sequence[Column], action: Sequence[Column]
) -> tuple[Column, ...]:
    """Return how far the gripper followed its command, the command's size, the tracker's jitter, and 1.

    The average of the last term is the weight that the other averages have reached.
    """
    followed, commanded = (
        vector[0] * action[0] + vector[1] * action[1] + vector[2] * action[2]
        for vector in (displacement, action)
    )
    jitter = abs(scene.height_axis_y - last_scene.height_axis_y) + abs(
        scene.length_axis_y - last_scene.length_axis_y
    )
    return followed, 4 * commanded, 3 * jitter, 1


class AdaptiveObservationBuilder:
    """The geometry, the scene now and on average, a few running summaries, and the last three steps.

    Motion against action reveals mass, friction and stiffness. The network's fifth output is the logit that
    the object stands by itself.
    """

    def create_memory(self, features: Features) -> Array:
        return np.pad(encode_geometry(features), (0, MEMORY_SIZE - GEOMETRY_SIZE))

    def build_inputs(self, memory: Array, observation: Array) -> Array:
        columns, state = split_columns(memory), split_columns(observation)
        old = {name: columns[span] for name, span in _FIELDS.items()}
        scene, end_m = compute_scene_terms(old["geometry"], state)
        positions_m = [*state[GRIPPER_POSITION], *state[OBJECT_POSITION]]
        [step_count], action = old["step_count"], old["last_action"]
        # A first step has no history, so the present stands in for it.
        present = {
            "scene": scene,
            "average_scene": scene,
            "last_positions": positions_m,
            "average_end": end_m,
        }
        old |= {name: select_where(step_count == 0, values, old[name]) for name, values in present.items()}
        last_scene = SceneTerms(*old["scene"])
        displacement = [
            clip_softly((position_m - last_m) / 0.005)
            for last_m, position_m in zip(old["last_positions"], positions_m, strict=True)
        ]

        average_scene = SceneTerms(*_update_averages(old["average_scene"], scene, _SCENE_SMOOTHING))
        # While the object lies still, a long average locates its far end far better than any one pose does.
        average_end_m = _update_averages(old["average_end"], end_m, _END_SMOOTHING)
        response = _measure_response(scene, last_scene, displacement, action)
        # The first two steps are mostly through the air, so they show the arm's own stiffness.
        free_response = (1.5 * displacement[0] + 2, 4 * action[0] + 2)
        # The highest rise so far, and whether the gripper was ever thrown back against its command.
        knockback = (displacement[0] - 5 * action[0] * (action[0] > 0)) * (scene.rise_sine > -0.7)
        peaks = (average_scene.rise_sine + 1, select_where(knockback > 1, 1, knockback))
        new = {
            "scene": scene,
            "average_scene": average_scene,
            "tip_from_average_end": [
                clip_softly((positions_m[i] - average_end_m[i]) / 0.01) for i in range(3)
            ],
            "response_averages": _update_averages(old["response_averages"], response, _RESPONSE_SMOOTHING),
            "initial_response": [
                *select_where(step_count == 1, free_response, old["initial_response"][:2]),
                *select_where(step_count == 2, free_response, old["initial_response"][2:]),
            ],
            "running_maxima": [
                select_where(peak > maximum, peak, maximum)
                for maximum, peak in zip(old["running_maxima"], peaks, strict=True)
            ],
            "past_steps": [
                *last_scene[:FAST_TERM_COUNT],
                *displacement,
                *(2 * part for part in action),
                *old["past_steps"][:-_PAST_STEP_SIZE],
            ],
            "last_positions": positions_m,
            "average_end": average_end_m,
            "step_count": [step_count + 1],
        }
        memory[:] = stack_columns([column for values in (old | new).values() for column in values])
        return memory[:, :INPUT_SIZE].copy()

    def process_output(self, memory: Array, output: Array) -> Array:
        memory[:, _FIELDS["last_action"]] = output[:, :ACTION_SIZE]
        return output[:, ACTION_SIZE] > DONE_LOGIT
