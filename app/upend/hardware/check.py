"""A checklist of a cell's devices and limits. Nothing moves, and no program on the robot is stopped."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from math import acos, degrees

import numpy as np

from upend.errors import ConflictError, UpendError
from upend.hardware.config import CellConfig
from upend.hardware.control.arm_io import ArmIo
from upend.hardware.control.limiter import check_start_configuration
from upend.hardware.drivers.connect import acquire_arm_lock, open_arm, open_force_sensor, open_gripper
from upend.hardware.drivers.devices import DeviceError
from upend.hardware.faults import FaultCode
from upend.perception.segmentation.planes import find_planes, sample_points
from upend.perception.tracking.frame import CameraFrame
from upend.perception.tracking.poses import pose_to_transform, transform_points
from upend.perception.tracking.track import TRACKER_NAMES
from upend.perception.tracking.trackers import make_tracker
from upend.perception.tracking.visibility import check_visibility

_SAMPLE_DURATION_S = 0.5
_FRAME_TIMEOUT_S = 5.0
_MIN_REPLY_FRACTION = 0.95
_CYCLE_TOLERANCE_FRACTION = 0.2
_MAX_FORCE_NOISE_N = 1.0
_MIN_DEPTH_FRACTION = 0.3
_PLANE_SEARCH_RANGE_M = 0.4
_MIN_NORMAL_COSINE = 0.9
_MAX_PLANE_OFFSET_M = 0.005
_MAX_TABLE_TILT_DEG = 1.5
_MAX_WALL_TILT_DEG = 3.0
_MAX_WALL_FOOT_GAP_M = 0.005


@dataclass(frozen=True)
class CheckResult:
    name: str
    ok: bool
    detail: str


def _require_condition(condition: object, detail: str, remedy: str) -> str:
    if not condition:
        raise ConflictError("check_failed", f"{detail} {remedy}")
    return detail


class _CellChecker:
    """Each check returns its finding or raises an UpendError. Later checks reuse earlier readings."""

    def __init__(self, config: CellConfig, arm_timeout_s: float) -> None:
        self._config = config
        self._clock = config.create_clock()
        self._arm_timeout_s = arm_timeout_s
        self._configuration: list[float] | None = None
        self._frame: CameraFrame | None = None
        self._forces: list[list[float]] = []
        self._force_fault: UpendError | None = None

    def check_arm(self) -> str:
        config = self._config
        with closing(ArmIo(config, self._clock)) as arm_io:
            try:
                arm_io.sensor = open_force_sensor(config)
            except UpendError as error:
                self._force_fault = error
            if arm_io.sensor:
                arm_io.sensor.start_streaming()
            arm_io.arm = open_arm(config)
            deadline = time.monotonic() + self._arm_timeout_s
            while arm_io.feedback_age_s and time.monotonic() < deadline:
                arm_io.run_cycle(None)
            start_time = time.monotonic()
            cycle_count = round(_SAMPLE_DURATION_S / config.arm.cycle_s)
            reply_count = 0
            for _ in range(cycle_count):
                arm_io.run_cycle(None)
                reply_count += arm_io.feedback_age_s == 0
                self._forces += [arm_io.tip_wrench[:3]] * (arm_io.force_age_s == 0)
            period_s = (time.monotonic() - start_time) / cycle_count
            fault = arm_io.fault
            self._configuration = arm_io.configuration
        if fault and fault.reason in (FaultCode.FORCE_FAULT, FaultCode.STALE_FORCE):
            self._force_fault = self._force_fault or UpendError(fault.reason, fault.detail)
        elif fault:
            raise UpendError(fault.reason, fault.detail)
        detail = f"It answered {reply_count} of {cycle_count} cycles, of {period_s * 1000:.2f} ms each."
        is_on_time = (
            abs(period_s / config.arm.cycle_s - 1) < _CYCLE_TOLERANCE_FRACTION
            and reply_count >= _MIN_REPLY_FRACTION * cycle_count
        )
        return _require_condition(
            is_on_time or not self._clock.has_controller_timing, detail, "Check arm.cycle_s, and the network."
        )

    def check_workspace(self) -> str:
        _require_condition(self._configuration, "The arm gave no pose.", "Fix that first.")
        x, y, z, pitch, *_ = configuration = self._configuration or []
        if fault := check_start_configuration(self._config.limits, configuration):
            raise UpendError(fault.reason, fault.detail)
        return f"The fingertips are at ({x:.4f}, {y:.4f}, {z:.4f}) m, pitched {degrees(pitch):.1f} degrees."

    def check_force(self) -> str:
        if self._force_fault:
            raise self._force_fault
        _require_condition(len(self._forces) > 1, "No reading came.", "Check the sensor's cable.")
        mean = ", ".join(f"{value:.1f}" for value in np.mean(self._forces, axis=0))
        noise_n = np.std(self._forces, axis=0).max()
        detail = f"It reads ({mean}) N before zeroing, with {noise_n:.2f} N of noise."
        return _require_condition(
            noise_n < _MAX_FORCE_NOISE_N,
            detail,
            f"The limit is {_MAX_FORCE_NOISE_N:g} N. Check the sensor mount for vibration.",
        )

    def check_gripper(self) -> str:
        with closing(open_gripper(self._config)) as gripper:
            gripper_state = gripper.read_state()
        if gripper_state.fault:
            raise DeviceError(FaultCode.GRIPPER_FAULT, gripper_state.fault)
        state = (
            f"{gripper_state.width_m * 1000:.1f} mm open"
            if gripper_state.is_ready
            else "to be homed by the first motion"
        )
        detail = f"It has {gripper.stroke_m * 1000:.0f} mm of stroke, and is {state}."
        return _require_condition(
            not gripper_state.is_holding, detail, "It is holding something: take that out."
        )

    def check_camera(self) -> str:
        with closing(self._config.camera.open_camera()) as camera:
            frame = self._frame = camera.read_frame(self._clock.extend_timeout(_FRAME_TIMEOUT_S))
        (height, width), fraction = frame.depth.shape, np.mean(frame.depth > 0)
        detail = f"It gives {width} x {height} pixels, with depth in {fraction:.0%} of them."
        return _require_condition(
            fraction > _MIN_DEPTH_FRACTION, detail, "Uncover it, and keep it at least 0.3 m from the table."
        )

    def check_calibration(self) -> str:
        frame = self._get_frame()
        camera = pose_to_transform(self._config.camera.pose)
        errors = []
        points, _ = sample_points(frame.depth, frame.intrinsics)
        planes = find_planes(
            points[np.abs(transform_points(camera, points)[:, :2]).max(axis=1) < _PLANE_SEARCH_RANGE_M]
        )
        for name, axis in (("table", 2), ("wall", 0)):
            fits = [
                (abs(np.median(transform_points(camera, inliers)[:, axis])), degrees(acos(min(facing, 1))))
                for plane, inliers in planes
                if (facing := float(plane.normal @ camera[axis, :3])) > _MIN_NORMAL_COSINE
            ]
            _require_condition(
                fits, f"The {name} is not in view.", "Check the camera's aim and its pose in the file."
            )
            errors.append(min(fits))
        (table, table_tilt), (wall, wall_tilt) = errors
        detail = (
            f"The table is seen {table * 1000:.1f} mm and {table_tilt:.1f} degrees from where it should be, "
            f"and the wall {wall * 1000:.1f} mm and {wall_tilt:.1f} degrees."
        )
        is_aligned = (
            max(table, wall) < _MAX_PLANE_OFFSET_M
            and table_tilt < _MAX_TABLE_TILT_DEG
            and wall_tilt < _MAX_WALL_TILT_DEG
        )
        return _require_condition(is_aligned, detail, "Run `upend cell calibrate`.")

    def check_visibility(self) -> str:
        samples = check_visibility(self._config.rig, self._get_frame().intrinsics)
        for sample in samples:
            _require_condition(not sample.problem, f"At {sample.rise_deg} degrees:", sample.problem or "")
        fraction, tag_size_px = (
            min(sample.visible_fraction for sample in samples),
            min(sample.tag_size_px for sample in samples),
        )
        return (
            f"From 0 to 90 degrees, at least {fraction:.0%} of a box and "
            f"{tag_size_px:.0f} pixels of its tag show."
        )

    def check_trackers(self) -> str:
        for name in TRACKER_NAMES:
            make_tracker(name, self._config.rig)
        return f"{' and '.join(TRACKER_NAMES)} both load."

    def check_limits(self) -> str:
        limits = self._config.limits
        braking_distance_m = limits.speed_m_s**2 / (2 * limits.acceleration_m_s2)
        detail = (
            f"{limits.speed_m_s * 1000:g} mm/s, {limits.acceleration_m_s2:g} m/s2 and {limits.force_n:g} N. "
            f"The arm presses with at most {limits.max_commanded_force_n:g} N along each axis. "
            f"Braking takes {braking_distance_m * 1000:.1f} mm."
        )
        x, _, z = limits.workspace_min_m
        remedy = "limits.workspace_min_m must reach the wall's foot, or no pivot can finish."
        return _require_condition(max(x, z) <= _MAX_WALL_FOOT_GAP_M, detail, remedy)

    def _get_frame(self) -> CameraFrame:
        if not self._frame:
            raise ConflictError("check_failed", "The camera gave no picture. Fix that first.")
        return self._frame


CHECK_NAMES = (
    "arm",
    "workspace",
    "force",
    "gripper",
    "camera",
    "calibration",
    "visibility",
    "trackers",
    "limits",
)


def run_checks(config: CellConfig, arm_timeout_s: float = 3.0) -> Iterator[CheckResult]:
    """Yield the result of each check. The arm has `arm_timeout_s` to send its first reply."""
    checker = _CellChecker(config, arm_timeout_s)
    lock = acquire_arm_lock(config)
    try:
        for name in CHECK_NAMES:
            run_check: Callable[[], str] = getattr(checker, f"check_{name}")
            try:
                yield CheckResult(name, True, run_check())
            except UpendError as error:
                yield CheckResult(name, False, error.detail)
    finally:
        lock.release()
