"""One trial on a robot: measure the object, approach it, run the policy and return home."""

import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from upend.common.arrays import Vector
from upend.errors import ConflictError, InvalidInputError, UpendError, format_exception_summary
from upend.hardware.config import TRANSIT_CLEARANCE_M, CellConfig
from upend.hardware.control.client import CellDisabledError
from upend.hardware.faults import Fault, FaultCode
from upend.hardware.policy_process.facing_side import FacingSide, ObjectTwin, SideFinder
from upend.hardware.policy_process.real_cell import RealCell
from upend.hardware.policy_process.robot import HARDWARE_ERRORS, Robot
from upend.hardware.policy_process.waypoints import compute_pivot_start, compute_waypoints
from upend.perception.measurement.result import PixelBox
from upend.perception.tracking.track import TrackerName
from upend.perception.tracking.trackers import make_tracker
from upend.perception.tracking.twin_alignment import measure_visible_size
from upend.skills.features import Features, TrialFeatures
from upend.skills.policy import Policy
from upend.skills.rollout import POLICY_ERROR, TrajectoryArrays, TrialResult, run_episodes
from upend.task.conditions import NOMINAL, Conditions, apply_overrides, fit_conditions
from upend.task.episode import EpisodeBatch
from upend.task.goal import Goal
from upend.task.grippers import WSG32, GripperSpec
from upend.task.limits import Limits
from upend.task.objects import Solid
from upend.task.registry import get_task

_DISABLING_FAILURE_DETAILS: dict[str, str] = {
    FaultCode.INVALID_ACTION: "The policy gave a number that is not finite.",
    FaultCode.OVER_FORCE: "The wrist read more force than the task allows.",
}
"""The episode failures that also disable the cell."""
_HEIGHT_TOLERANCE_M = 0.003
_SIZE_TOLERANCE_M = 0.015
_SIZE_TOLERANCE_FRACTION = 0.25


@dataclass(frozen=True)
class RealTrial:
    policy: Callable[[], Policy]
    """Called in the cell's own process, so it must pickle."""
    features: Features
    """In the object's own frame, as `Bundle.features` gives them for a capture."""
    task: str = "pivot"
    tracker: TrackerName = "apriltag"
    goal: Goal | None = None
    """The upright orientations on an end, if there is no `twin`. By default the facing side must be level."""
    steps: int | None = None
    """Defaults to the task's step limit for the object's length."""
    roi: PixelBox | None = None
    twin: ObjectTwin | None = None
    """With it, the trial is rejected unless one of its sides faces the wall."""
    side: int | None = None
    """The index of the side of `twin` that must face the wall. None accepts any."""
    force_limit_n: float | None = None
    """Defaults to the task's force limit for the object's mass. The cell file's limit caps either."""

    def __post_init__(self) -> None:
        side_count = len(self.twin.sides) if self.twin else 0
        if self.twin and not side_count:
            raise InvalidInputError("cannot_stand", "`twin` has no side on which it can stand.")
        if self.side is not None and self.side not in range(side_count):
            raise InvalidInputError(
                "unknown_side", f"`side` is {self.side}, but `twin` has {side_count} sides."
            )


@dataclass(frozen=True)
class TrialStart:
    """What a trial determines before its first frame."""

    side: int | None
    limits: Limits


@dataclass(frozen=True)
class RobotTrialResult:
    result: TrialResult | None
    """As tracked. None if the policy never began, the service failed, or the policy process was lost."""
    fault: Fault | None
    """What disabled the cell, if anything did. One on the way home leaves `result` as it was."""
    touched: bool
    """Whether the gripper had met the object."""
    camera_time: float | None = None
    """The camera's timestamp at the start of the episode."""
    side: int | None = None
    """The index of the twin's side that faced the wall."""
    limits: Limits | None = None
    """The force and step limits that applied. None if the episode never began."""


def _check_object_size(measured_size_m: Vector, trial: RealTrial) -> None:
    """Raise `wrong_object` unless the size is the expected one, with or without a twin's lowest parts."""
    expected_size_m = np.array(trial.features.size_m)
    min_size_m = expected_size_m
    if trial.twin:
        *footprint_m, height_m = measure_visible_size(trial.twin.solid)
        min_size_m = np.minimum(min_size_m, [max(footprint_m), min(footprint_m), height_m])
    tolerance_m = np.maximum(
        _SIZE_TOLERANCE_M, _SIZE_TOLERANCE_FRACTION * np.array([min_size_m, expected_size_m])
    )
    if (
        (min_size_m - tolerance_m[0] > measured_size_m) | (expected_size_m + tolerance_m[1] < measured_size_m)
    ).any():
        measured_text, expected_text = (
            " x ".join(f"{side * 1000:.0f}" for side in size) for size in (measured_size_m, expected_size_m)
        )
        detail = f"The object measures {measured_text} mm instead of {expected_text} mm. Capture it again."
        raise ConflictError("wrong_object", detail)


def _check_standing_height(config: CellConfig, standing_height_m: float) -> None:
    """Raise `too_tall` if the gripper would strike the standing object on its way home."""
    min_home_height_m = standing_height_m + TRANSIT_CLEARANCE_M
    if min_home_height_m > config.transit_height_m + _HEIGHT_TOLERANCE_M:
        raise ConflictError(
            "too_tall",
            f"The object would stand {standing_height_m * 1000:.0f} mm high, and the gripper crosses "
            f"the table at {config.transit_height_m * 1000:.0f} mm. Turn a longer edge toward the wall, "
            f"or raise poses.home_m to {min_home_height_m:.3f} m or more.",
        )


def _build_conditions(robot: Robot, trial: RealTrial, solid: Solid) -> Conditions:
    """Return the task's conditions for `solid`, with the cell's gripper and within its force limit."""
    conditions = get_task(trial.task).adapt_conditions(fit_conditions(NOMINAL, solid))
    tool = robot.config.tool
    force_limit_n = robot.config.limits.clamp_force_limit(trial.force_limit_n or conditions.limits.force_n)
    # `RealCell` opens no gripper wider than the compliance law's default.
    max_opening_m = min(robot.gripper.stroke_m, WSG32.max_opening_m)
    return replace(
        apply_overrides(conditions, force_limit_n=force_limit_n, step_limit=trial.steps),
        gripper=GripperSpec(tool.finger_size_m, max_opening_m, tool.body_size_m),
    )


def _prepare_episode(robot: Robot, trial: RealTrial) -> tuple[EpisodeBatch, FacingSide, Conditions]:
    """Locate the object, move to the start pose and begin the episode."""
    tracker = make_tracker(trial.tracker, robot.config.rig)
    robot.move_home()
    robot.zero_force_sensor()
    first_frame = robot.read_fresh_frame()
    track = tracker.start(first_frame, robot.get_hand(0.0), trial.roi)
    _check_object_size(tracker.measurement.size, trial)
    side_finder = SideFinder(tracker.measurement, robot.config.rig.camera, track.pose)
    if trial.twin:
        side = side_finder.find_twin_side(trial.twin, trial.side)
    else:
        side = side_finder.find_measured_side(trial.features, trial.goal)
    _check_standing_height(robot.config, side.bounds.size[0])
    task = get_task(trial.task)
    conditions = _build_conditions(robot, trial, side.solid)
    robot.gripper.set_grip_force(robot.config.gripper.select_grip_force(conditions.limits.force_n))
    if not task.is_chained:
        start = compute_pivot_start(side.bounds, side.convert_pose(track.pose))
        robot.move_through(compute_waypoints(robot.config, robot.configuration, start))
        robot.zero_force_sensor()
    episodes = task.create_episode_batch(RealCell(robot, tracker, first_frame, side, conditions), None)
    episodes.start_episode(0, side.bounds, conditions.limits)
    return episodes, side, conditions


def _finish_trial(robot: Robot, cell: RealCell) -> None:
    """Release or place a held object, and move home."""
    if robot.read_gripper().is_holding:
        (robot.release_object if cell.readout.touched_table[0] else robot.move_and_release_object)()
    robot.move_home()


def run_robot_trial(
    robot: Robot, trial: RealTrial, on_frame: Callable[[TrialStart | TrajectoryArrays], None]
) -> RobotTrialResult:
    """Run one trial. If the scene prevents its start, raise an UpendError and leave the cell enabled."""
    policy = trial.policy()
    trial_result = RobotTrialResult(None, None, False)
    try:
        episodes, side, conditions = _prepare_episode(robot, trial)
        cell = episodes.cell
        assert isinstance(cell, RealCell)
        trial_result = RobotTrialResult(None, None, False, cell.camera_time, side.index, conditions.limits)
        on_frame(TrialStart(side.index, conditions.limits))
        features = TrialFeatures.from_features(side.features, conditions)
        try:
            (result,) = run_episodes(episodes, policy, [features], lambda _, frame: on_frame(frame))
        except Exception as error:  # `run_episodes` reports a policy's exception as a failure instead.
            fault = robot.disable_cell(
                Fault(FaultCode.ERROR, f"The trial failed with {format_exception_summary(error)}")
            )
            traceback.print_exc()
            return replace(trial_result, fault=fault, touched=cell.touched)
        trial_result = replace(trial_result, result=result, fault=cell.fault, touched=cell.touched)
        if not cell.fault and episodes.failure_reasons[0] == POLICY_ERROR:
            print(result.traceback, file=sys.stderr)
            raise CellDisabledError(POLICY_ERROR, f"The policy failed with {result.error}")
        if not cell.fault and (reason := episodes.failure_reasons[0]) in _DISABLING_FAILURE_DETAILS:
            raise CellDisabledError(reason, _DISABLING_FAILURE_DETAILS[reason])
        if not cell.fault:
            _finish_trial(robot, cell)
    except HARDWARE_ERRORS as error:
        return replace(trial_result, fault=robot.handle_hardware_error(error))
    except UpendError as error:
        if not trial_result.result:
            raise
        return replace(trial_result, fault=robot.disable_cell(Fault.from_error(error)))
    return trial_result


def park_robot(robot: Robot) -> None:
    """Put down any held object, and move home."""
    robot.arm.request_or_raise()
    if robot.read_gripper().is_holding:
        robot.move_and_release_object()
    robot.move_home()
