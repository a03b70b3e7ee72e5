"""Jobs that read the devices of a cell without moving anything."""

from dataclasses import dataclass

from upend.hardware.drivers.devices import DeviceError
from upend.hardware.faults import Fault
from upend.hardware.policy_process.__main__ import encode_jpeg
from upend.hardware.policy_process.robot import HARDWARE_ERRORS, Robot
from upend.perception.measurement.result import Measurement, PixelBox
from upend.perception.tracking import trackers
from upend.perception.tracking.frame import CameraFrame
from upend.perception.tracking.rig import Hand

_PROBE_CYCLE_COUNT = 30


@dataclass(frozen=True, eq=False)
class Capture:
    frame: CameraFrame
    """Colour, depth in metres, and their intrinsics."""
    measurement: Measurement
    """For `Bundle.features` and a twin."""
    hand: Hand | None
    """Where the gripper was, unless the arm was silent. With the cell's `rig`, it lets `trackers.capture`
    measure the frame again."""


def capture_object(robot: Robot, roi: PixelBox | None) -> Capture:
    hand = (
        robot.get_hand(robot.gripper.read_state().width_m) if robot.arm.send_request().configuration else None
    )
    frame = robot.read_fresh_frame()
    return Capture(frame, trackers.measure_cell_object(frame, robot.config.rig, hand, roi), hand)


def capture_jpeg(robot: Robot) -> bytes:
    return encode_jpeg(robot.read_fresh_frame())


def _find_arm_fault(robot: Robot) -> Fault | None:
    # An arm and a sensor that were only just connected take some cycles to answer.
    is_replying = any(robot.arm.send_request().device_fault is None for _ in range(_PROBE_CYCLE_COUNT))
    return None if is_replying else robot.arm.status.device_fault


def check_gripper(robot: Robot) -> Fault | None:
    """Acknowledge a latched gripper fault. Return None if the gripper is then healthy.

    Otherwise return the first fault: the arm's or force sensor's, then the gripper's.
    """
    try:
        robot.gripper.acknowledge_fault()
        robot.read_gripper()
    except DeviceError as error:
        robot.disconnect_failed_device(error)
        return _find_arm_fault(robot) or Fault.from_error(error)
    return None


def probe_devices(robot: Robot) -> list[Fault]:
    faults = [_find_arm_fault(robot)]
    for read_device in (robot.read_gripper, robot.read_fresh_frame):
        try:
            read_device()
        except HARDWARE_ERRORS as error:
            robot.disconnect_failed_device(error)
            faults.append(Fault.from_error(error))
    return list(filter(None, faults))
