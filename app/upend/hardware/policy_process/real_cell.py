"""A robot cell as a `CellBatch` of one environment."""

from dataclasses import replace
from math import dist

import numpy as np

from upend.common.arrays import Array
from upend.hardware.control.loop import CONTACT_FORCE_N
from upend.hardware.control.messages import StepCommand
from upend.hardware.drivers.devices import DeviceError, GripperState
from upend.hardware.faults import Fault, FaultCode
from upend.hardware.policy_process.facing_side import FacingSide
from upend.hardware.policy_process.robot import HARDWARE_ERRORS, Robot
from upend.perception.tracking.frame import CameraFrame
from upend.perception.tracking.poses import invert_transform, pose_to_transform, transform_to_pose
from upend.perception.tracking.track import Track, Tracker
from upend.task import compliance
from upend.task.cell import CellState
from upend.task.conditions import Conditions
from upend.task.state import STATE_SIZE, build_state

_MIN_DISPLACEMENT_M = 0.005
_FINGER_REST_TOLERANCE_M = 0.0005
"""Metres that the fingers may close in a step, and count as at rest."""


class RealCell:
    """Create it once the gripper is at its start, with `tracker` started on `first_frame`.

    A step lasts as long as the speed limit needs, and the tracker follows the object throughout.
    """

    def __init__(
        self,
        robot: Robot,
        tracker: Tracker,
        first_frame: CameraFrame,
        side: FacingSide,
        conditions: Conditions,
    ) -> None:
        self._robot = robot
        self._tracker = tracker
        self._pitch_range_rad = conditions.pitch_range_rad
        self._force_limit_n = conditions.limits.force_n
        self._side = side
        self.observation = np.zeros((1, STATE_SIZE), np.float32)
        self.readout = CellState.create_empty(1)
        self.fault: Fault | None = None
        self.touched = False
        """Whether the gripper has met the object at all."""
        self._object_to_gripper: Array | None = None
        self._gripper_state = robot.gripper.read_state()
        self._start_time = robot.arm.request_or_raise().time
        frame = robot.read_fresh_frame()
        self.camera_time = frame.time
        """What the camera's clock read at the trial's time 0."""
        # The object lay still through the approach, so the tracker skips that interval.
        self._approach_duration_s = frame.time - first_frame.time - compliance.STEP_DURATION_S
        self._track_frame(frame)
        self._start_position_m = self.readout.object_pose[0, :3].copy()
        self._update_observation()

    def apply_actions(self, env_indices: Array, actions: Array, is_paced: Array) -> None:
        if not len(env_indices):
            return
        state = self.readout
        arm = self._robot.arm
        for field in (state.peak_force_n, state.peak_tilt_rad, state.touched_gripper, state.touched_table):
            field[:] = 0
        command = StepCommand(
            actions[0, :4].tolist(),
            self._pitch_range_rad,
            None if is_paced[0] else compliance.STEP_DURATION_S,
            self._force_limit_n,
        )
        try:
            status = arm.request_or_raise(command)
            current_state = np.array([[*self._robot.configuration[:4], self._gripper_state.width_m]])
            self._robot.gripper.move_fingers(float(compliance.compute_target(current_state, actions)[0, 4]))
            while not status.is_done:
                status = arm.request_or_raise(None, self._robot.clock.min_frame_period_s)
                self._track_frame(self._robot.read_frame())
            self._update_observation()
        except HARDWARE_ERRORS as error:
            self.fault = self._robot.handle_hardware_error(error)
            state.fault[0] = self.fault.reason
            self._read_arm_status()

    def _track_frame(self, frame: CameraFrame) -> None:
        robot = self._robot
        state = self.readout
        exposure_time = robot.arm.get_time() - frame.age_s
        self._gripper_state = gripper_state = robot.read_gripper()
        if not gripper_state.is_ready:
            raise DeviceError(FaultCode.GRIPPER_FAULT, "The gripper is no longer homed or activated.")
        hand = robot.get_hand(gripper_state.width_m)
        track = self._infer_held_object_pose(
            self._tracker.update(replace(frame, time=frame.time - self._approach_duration_s), hand),
            hand.pose,
            gripper_state,
        )
        robot.arm.last_pose_time = exposure_time - track.unseen
        state.object_pose[0] = pose = self._side.convert_pose(track.pose)
        state.tilt_rad[0] = self._side.goal.compute_error(pose)
        state.peak_tilt_rad[0] = max(state.peak_tilt_rad[0], state.tilt_rad[0])
        state.touched_gripper[0] |= track.touched
        state.touched_table[0] |= track.on_table

    def _infer_held_object_pose(self, track: Track, hand: Array, gripper_state: GripperState) -> Track:
        """Return `track`, with the pose of a held, occluded object inferred from the gripper pose."""
        if not gripper_state.is_holding:
            self._object_to_gripper = None
        elif not track.unseen:
            self._object_to_gripper = invert_transform(pose_to_transform(hand)) @ pose_to_transform(
                track.pose
            )
        elif self._object_to_gripper is not None:
            pose = transform_to_pose(pose_to_transform(hand) @ self._object_to_gripper)
            on_table = track.on_table and pose[2] < track.pose[2] + _MIN_DISPLACEMENT_M
            return replace(track, pose=pose, unseen=0.0, touched=True, on_table=on_table)
        return track

    def _read_arm_status(self) -> None:
        state = self.readout
        status = self._robot.arm.status
        state.time_s[0] = status.time - self._start_time
        state.force_n[0] = status.force
        state.peak_force_n[0] = status.peak_force_n
        if status.configuration:
            state.gripper_pose[:] = compliance.compute_gripper_pose(np.array([status.configuration]))
        has_moved = dist(state.object_pose[0, :3], self._start_position_m) > _MIN_DISPLACEMENT_M
        self.touched |= bool(state.touched_gripper[0] or has_moved or status.peak_force_n > CONTACT_FORCE_N)

    def _update_observation(self) -> None:
        state = self.readout
        self._read_arm_status()
        # A gripper reports a grasp while it is still aligning the object, and may then let it slip.
        is_at_rest = (
            state.is_gripping[0]
            or abs(self._gripper_state.width_m - state.finger_width_m[0]) < _FINGER_REST_TOLERANCE_M
        )
        state.finger_width_m[0] = self._gripper_state.width_m
        state.is_gripping[0] = self._gripper_state.is_holding and is_at_rest
        self.observation[:] = build_state(
            state.object_pose, state.gripper_pose, state.force_n, self._force_limit_n
        )
