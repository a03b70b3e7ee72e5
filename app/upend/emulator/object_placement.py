"""The object on the emulated table, and its start pose."""

from dataclasses import replace
from typing import Any

import numpy as np

from upend.errors import InvalidInputError
from upend.geometry.true_shape import TrueShape
from upend.sim.cell import seeded_start
from upend.task.conditions import NOMINAL
from upend.task.initial_state import InitialState
from upend.task.objects import Solid
from upend.task.registry import get_task
from upend.task.suites import SUITE_NAMES, get_suite

DEFAULT_BOX = Solid("box", (0.12, 0.08, 0.035), 0.2)
"""Too wide to grasp as it lies, so it suits every task."""
_HIDDEN_POSITION_M = (3.0, 3.0)


def get_named_solid(name: str) -> Solid:
    if name in ("box", "none"):
        return DEFAULT_BOX
    for suite_name in SUITE_NAMES:
        if name.startswith(suite_name) and name in get_suite(suite_name):
            return get_suite(suite_name)[name]
    known_names = ", ".join(("box", "none", *get_suite("bench")))
    raise InvalidInputError(
        "unknown_object", f"There is no object {name!r}. Choose a suite's, or one of: {known_names}."
    )


def sample_placement(
    object_spec: str | dict[str, Any], seed: int, task: str, wall_height_m: float
) -> InitialState:
    """Sample the task's start against the cell's wall. `object_spec` is a name or a Solid's fields."""
    if isinstance(object_spec, str):
        solid = get_named_solid(object_spec)
    else:
        solid = Solid(**object_spec)
        vertices = None if solid.vertices is None else np.array(solid.vertices, float)
        true_shape = solid.true_shape and TrueShape.from_json(object_spec["true_shape"])
        solid = replace(solid, vertices=vertices, true_shape=true_shape)
    task_spec = get_task(task)
    start, _ = seeded_start(solid, task_spec.adapt_conditions(NOMINAL), seed, task_spec.sample_initial_state)
    start = replace(start, wall_height_m=wall_height_m)
    return (
        replace(start, object_position_m=(*_HIDDEN_POSITION_M, solid.size[2] / 2))
        if object_spec == "none"
        else start
    )
