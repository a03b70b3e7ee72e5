"""Each task's success rule on the emulator's ground truth, for comparison with a tracker's result."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from upend.common.arrays import Array
from upend.emulator.control import Control
from upend.hardware.trial import RobotTrialResult
from upend.task.goal import MAX_UPRIGHT_TILT_RAD
from upend.task.objects import Solid, compute_half_extents
from upend.task.pivot import HOLD_STEP_COUNT, PIVOT_TASK
from upend.task.retrieval import HANG_STEP_COUNT, MIN_CLEARANCE_M, RETRIEVE_TASK

type History = dict[str, Array]


class _SuccessRule(NamedTuple):
    scored_step_count: int
    is_success: Callable[[History, Solid], bool]


def _is_standing(history: History, solid: Solid) -> bool:
    # The history's `tilt` is the error from the object's `Goal`.
    is_on_table = all(step.any() for step in np.array_split(history["on_table"], HOLD_STEP_COUNT))
    is_upright = history["tilt"].max() <= MAX_UPRIGHT_TILT_RAD
    return bool(is_on_table and is_upright and not history["touched"].any())


def _is_lifted(history: History, solid: Solid) -> bool:
    poses = history["object_pose"]
    half_extents_m = compute_half_extents(
        poses[:, 3:], np.tile(solid.size, (len(poses), 1)), np.full(len(poses), solid.is_disc)
    )
    return bool((poses[:, 2] - half_extents_m[:, 2]).min() >= MIN_CLEARANCE_M)


_SUCCESS_RULES = {
    PIVOT_TASK.name: _SuccessRule(HOLD_STEP_COUNT, _is_standing),
    RETRIEVE_TASK.name: _SuccessRule(HANG_STEP_COUNT, _is_lifted),
}


def is_ground_truth_success(
    control: Control, outcome: RobotTrialResult, solid: Solid, task: str = PIVOT_TASK.name
) -> bool:
    """Score the last recorded steps of a trial. Call it before the next object is placed."""
    step_count, is_success = _SUCCESS_RULES[task]
    result = outcome.result
    if not result or outcome.camera_time is None or len(result.frames["t"]) <= step_count:
        return False
    if outcome.fault and outcome.fault.reason in (result.failure_reason or ""):
        return False
    start_time, end_time = outcome.camera_time + result.frames["t"][[-1 - step_count, -1]].astype(float)
    return is_success(control.history(start_time, end_time), solid)
