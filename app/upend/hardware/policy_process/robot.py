"""A cell's arm, gripper and camera together, and the moves that no policy makes."""

from collections.abc import Callable, Sequence
from math import hypot, radians

from upend.errors import ConflictError, UpendError
from upend.hardware.cameras.camera import Camera, CameraError
from upend.hardware.clock import Clock
from upend.hardware.config import CellConfig
from upend.hardware.control.client import CellDisabledError, ControlLoopClient
from upend.hardware.control.loop import CONTACT_FORCE_N
from upend.hardware.control.messages import HoldCommand, MoveCommand, StepCommand
from upend.hardware.drivers.connect import open_gripper
from upend.hardware.drivers.devices import DeviceError, Gripper, GripperState
from upend.hardware.faults import Fault, FaultCode
from upend.hardware.policy_process.waypoints import (
    Waypoints,
    compute_ascent_waypoints,
    compute_transit_waypoint,
    compute_waypoints,
    make_configuration,
)
from upend.hardware.transforms import compute_gripper_transform
from upend.perception.tracking.frame import CameraFrame
from upend.perception.tracking.poses import transform_to_pose
from upend.perception.tracking.rig import Hand
from upend.task.compliance import CHAIN_PITCH_RANGE_RAD
from upend.task.grippers import WSG32

HARDWARE_ERRORS = (CellDisabledError, DeviceError, CameraError)
_FRAME_TIMEOUT_S = 1.0
_FINGER_TIMEOUT_S = 10.0
_FINGER_POLL_PERIOD_S = 0.05
_SETTLE_DURATION_S = 0.15
_ZEROING_DURATION_S = 0.2
_MAX_RETREAT_STEP_COUNT = 4


class Robot:
    """The gripper and the camera are connected when first needed, and again after they fail."""

    def __init__(
        self,
        config: CellConfig,
        clock: Clock,
        arm: ControlLoopClient,
        on_picture: Callable[[CameraFrame], None],
    ) -> None:
        self.config = config
        self.clock = clock
        self.arm = arm
        self._on_picture = on_picture
        self._gripper: Gripper | None = None
        self._camera: Camera | None = None

    @property
    def gripper(self) -> Gripper:
        self._gripper = self._gripper or open_gripper(self.config)
        return self._gripper

    @property
    def configuration(self) -> Sequence[float]:
        if (configuration := self.arm.status.configuration) is None:
            raise CellDisabledError(FaultCode.SILENT_ARM, "The arm does not answer.")
        return configuration

    def read_gripper(self) -> GripperState:
        """Return the gripper's state. Raise DeviceError if it reports a fault."""
        if (gripper_state := self.gripper.read_state()).fault:
            raise DeviceError(FaultCode.GRIPPER_FAULT, gripper_state.fault)
        return gripper_state

    def get_hand(self, width_m: float) -> Hand:
        return Hand(transform_to_pose(compute_gripper_transform(self.configuration)), width_m)

    def read_frame(self) -> CameraFrame:
        self._camera = self._camera or self.config.camera.open_camera()
        frame = self._camera.read_frame(self.clock.extend_timeout(_FRAME_TIMEOUT_S))
        self._on_picture(frame)
        return frame

    def read_fresh_frame(self) -> CameraFrame:
        """Return a frame exposed after this call, discarding one that the camera had buffered."""
        if self.config.camera.buffers_stale_frame:
            self.read_frame()
        return self.read_frame()

    def disable_cell(self, fault: Fault) -> Fault:
        """Brake and disable the cell. Return the fault that disabled it first."""
        try:
            return self.arm.send_request(fault).fault or fault
        except CellDisabledError as error:
            return error.fault
        finally:
            # This discards any finger target that is still queued in the driver.
            self._disconnect_gripper()

    def check_waypoints(self, waypoints: Waypoints) -> None:
        for goal in waypoints:
            x, y, z = goal[:3]
            if not self.config.limits.is_in_workspace((x, y, z)):
                detail = (
                    f"The gripper would have to go to ({x:.3f}, {y:.3f}, {z:.3f}) m, outside the workspace."
                )
                raise ConflictError(FaultCode.OUTSIDE_WORKSPACE, detail)

    def move_through(self, waypoints: Waypoints) -> None:
        self.check_waypoints(waypoints)
        for goal in waypoints:
            self.arm.execute_command(MoveCommand(goal))

    def zero_force_sensor(self) -> None:
        self.arm.execute_command(HoldCommand(_SETTLE_DURATION_S))
        self.arm.execute_command(HoldCommand(_ZEROING_DURATION_S, should_zero_force=True))

    def set_finger_width(self, width_m: float) -> GripperState:
        self.gripper.move_fingers(width_m)
        return self._wait_for_fingers()

    def move_home(self) -> None:
        """Move home from any pose, and leave the fingers homed and closed."""
        self.arm.request_or_raise()
        if self.read_gripper().is_holding:
            raise ConflictError("fingers_full", "The fingers still hold something. Park the cell first.")
        self._relieve_contact()
        self.move_through(
            compute_waypoints(self.config, self.configuration, make_configuration(self.config.poses.home_m))
        )
        self.arm.request_or_raise()
        self.gripper.prepare_fingers()
        self._wait_for_fingers()
        self.set_finger_width(0.0)

    def move_and_release_object(self) -> None:
        """Carry what the fingers hold to the taught pose, lower it until it touches, and let go."""
        poses = self.config.poses
        self.arm.request_or_raise()
        pitch = self.configuration[3] if poses.place_pitch_deg is None else radians(poses.place_pitch_deg)
        goal = make_configuration(poses.place_m, pitch)
        self.move_through(
            [
                *compute_ascent_waypoints(self.config, self.configuration, should_retract=False),
                compute_transit_waypoint(self.config, goal),
            ]
        )
        # A WSG also reports a lost part when its fingers only creep inward. Closing again tests the grasp.
        if not self.set_finger_width(0.0).is_holding:
            raise CellDisabledError(
                FaultCode.DROPPED_OBJECT, "The object left the fingers on its way. Find it first."
            )
        self.arm.execute_command(MoveCommand(goal, stop_on_contact=True))
        self.release_object()

    def release_object(self) -> None:
        self.arm.request_or_raise()
        self.set_finger_width(WSG32.max_opening_m)

    def handle_hardware_error(self, error: UpendError) -> Fault:
        """Disable the cell for one of HARDWARE_ERRORS, and disconnect the device that raised it."""
        fault = self.disable_cell(
            Fault(FaultCode.LOST_POSE if error.code == FaultCode.CAMERA_SILENT else error.code, error.detail)
        )
        self.disconnect_failed_device(error)
        return fault

    def disconnect_failed_device(self, error: UpendError) -> None:
        if isinstance(error, CameraError) and self._camera:
            self._camera.close()
            self._camera = None
        elif isinstance(error, DeviceError):
            self._disconnect_gripper()

    def close(self) -> None:
        self._disconnect_gripper()
        if self._camera:
            self._camera.close()

    def _disconnect_gripper(self) -> None:
        gripper, self._gripper = self._gripper, None
        if gripper:
            gripper.close()

    def _relieve_contact(self) -> None:
        """Yield compliantly before any stiff move, if a stop left the gripper in contact."""
        if self.arm.request_or_raise().is_in_contact:
            for _ in range(_MAX_RETREAT_STEP_COUNT):
                self.arm.last_pose_time = self.arm.get_time()
                status = self.arm.execute_command(StepCommand((0.0,) * 4, CHAIN_PITCH_RANGE_RAD))
                if hypot(*status.force) < CONTACT_FORCE_N:
                    self.arm.execute_command(HoldCommand(0.0))
                    return
            raise CellDisabledError(
                FaultCode.OVER_FORCE, "The gripper is pressing on something, and cannot yield. Jog it free."
            )

    def _wait_for_fingers(self) -> GripperState:
        deadline = self.arm.request_or_raise().time + _FINGER_TIMEOUT_S
        while (gripper_state := self.read_gripper()).is_moving:
            if self.arm.execute_command(HoldCommand(_FINGER_POLL_PERIOD_S)).time > deadline:
                raise DeviceError(
                    FaultCode.GRIPPER_FAULT, f"The fingers were still moving after {_FINGER_TIMEOUT_S:g} s."
                )
        if not gripper_state.is_ready:
            raise DeviceError(FaultCode.GRIPPER_FAULT, "The gripper is not homed or activated.")
        return gripper_state
