"""A Robotiq 2F-85 or Hand-E, through the socket that its URCap serves on a UR's controller.

A request is a line: `GET POS`, answered `POS 123`, or `SET POS 255 GTO 1`, answered `ack` with no newline.
"""

import socket
from dataclasses import dataclass
from typing import cast

from pydantic import Field

from upend.hardware.config import CellConfig
from upend.hardware.drivers.config import GripperConfig
from upend.hardware.drivers.devices import REPLY_TIMEOUT_S, DeviceError, GripperState
from upend.hardware.faults import FaultCode

DEFAULT_PORT = 63352
STATUS_RESET, STATUS_ACTIVATING, STATUS_ACTIVE = 0, 1, 3
MOTION_IN_PROGRESS, MOTION_BLOCKED_OPENING, MOTION_BLOCKED_CLOSING, MOTION_AT_TARGET = range(4)
_MIN_GRASP_WIDTH_M = 0.002
_NON_FAULT_CODES = (0, 5, 7)
"""FLT 5 and 7 only mean that a request came before activation."""
_MAX_REGISTER_VALUE = 255


@dataclass(frozen=True)
class RobotiqSpec:
    """The speeds and forces are what 0 and 255 stand for."""

    stroke_m: float
    speed_range_m_s: tuple[float, float]
    force_range_n: tuple[float, float]


ROBOTIQ_SPECS = {
    "robotiq-2f85": RobotiqSpec(0.085, (0.02, 0.15), (20, 235)),
    "robotiq-hand-e": RobotiqSpec(0.05, (0.02, 0.15), (20, 185)),
}


def _scale_to_register(value: float, low: float, high: float) -> int:
    return round(_MAX_REGISTER_VALUE * min(max((value - low) / (high - low), 0), 1))


class RobotiqGripper:
    def __init__(self, config: CellConfig) -> None:
        gripper = cast(RobotiqConfig, config.gripper)
        spec = ROBOTIQ_SPECS[gripper.kind]
        self.stroke_m = spec.stroke_m
        self._open_count = gripper.open_count
        self._closed_count = gripper.closed_count
        self._speed_count = _scale_to_register(gripper.speed_m_s, *spec.speed_range_m_s)
        self._force_range_n = spec.force_range_n
        self._default_force_n = gripper.force_n
        self.set_grip_force(gripper.force_n)
        self._socket = socket.create_connection(
            (gripper.host, gripper.port or DEFAULT_PORT),
            config.create_clock().extend_timeout(REPLY_TIMEOUT_S),
        )
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._target_count: int | None = None
        self._is_resetting = False

    def acknowledge_fault(self) -> None:
        """Do nothing: only reactivation clears a fault, and that moves the fingers."""

    def prepare_fingers(self) -> None:
        self.set_grip_force(self._default_force_n)
        if self._read_register("STA") != STATUS_ACTIVE or self._read_register("FLT"):
            # Only a rising edge of ACT clears a fault, so `read_state` activates after the reset.
            self._write_registers("ACT 0 ATR 0")
            self._target_count = None
            self._is_resetting = True

    def set_grip_force(self, force_n: float) -> None:
        self._force_count = _scale_to_register(force_n, *self._force_range_n)

    def move_fingers(self, width_m: float) -> None:
        target_count = round(
            self._closed_count
            + (self._open_count - self._closed_count) * min(max(width_m / self.stroke_m, 0), 1)
        )
        # A nearer goal than the one that closed the fingers on something would only make them grip again.
        if target_count != self._target_count and not (
            target_count >= self._read_register("POS") and self.read_state().is_holding
        ):
            self._write_registers(f"POS {target_count} SPE {self._speed_count} FOR {self._force_count} GTO 1")
            self._target_count = target_count

    def read_state(self) -> GripperState:
        status = self._read_register("STA")
        if self._is_resetting and status == STATUS_RESET:
            self._write_registers("ACT 1")
            self._is_resetting, status = False, STATUS_ACTIVATING
        fault_code, fault = self._read_register("FLT"), None
        if fault_code not in _NON_FAULT_CODES:
            fault = f"The Robotiq reports fault {fault_code:#04x}. Reactivate it on the pendant."
        is_ready = status == STATUS_ACTIVE and not self._is_resetting and not fault_code
        # Until the request is echoed, OBJ still describes the motion before it.
        is_request_echoed = self._target_count is None or self._read_register("PRE") == self._target_count
        motion = self._read_register("OBJ") if is_request_echoed else MOTION_IN_PROGRESS
        width_m = self.stroke_m * min(
            max(
                (self._closed_count - self._read_register("POS")) / (self._closed_count - self._open_count), 0
            ),
            1,
        )
        is_moving = (
            self._is_resetting
            or status == STATUS_ACTIVATING
            or (self._target_count is not None and motion == MOTION_IN_PROGRESS)
        )
        return GripperState(
            width_m,
            motion == MOTION_BLOCKED_CLOSING and width_m > _MIN_GRASP_WIDTH_M,
            is_moving,
            is_ready,
            fault,
        )

    def close(self) -> None:
        self._socket.close()

    def _read_register(self, name: str) -> int:
        echoed_name, _, value = (reply := self._send_request(f"GET {name}")).partition(" ")
        if echoed_name != name or not value.isdecimal() or int(value) > _MAX_REGISTER_VALUE:
            raise DeviceError(
                FaultCode.GRIPPER_FAULT, f"The Robotiq answered {reply!r}. Check that it is plugged in."
            )
        return int(value)

    def _write_registers(self, assignments: str) -> None:
        if (reply := self._send_request(f"SET {assignments}")) != "ack":
            raise DeviceError(
                FaultCode.GRIPPER_FAULT, f"The Robotiq answered {reply!r} to SET {assignments}."
            )

    def _send_request(self, request: str) -> str:
        try:
            self._socket.sendall(f"{request}\n".encode())
            return self._socket.recv(64).decode("latin-1").strip()
        except OSError as error:
            raise DeviceError(FaultCode.GRIPPER_FAULT, f"The Robotiq gave no answer: {error}.") from error


class RobotiqConfig(GripperConfig):
    open_count: int = Field(3, ge=0, le=50)
    """The value of the POS register when the fingers are fully open."""
    closed_count: int = Field(230, ge=200, le=255)

    def open_gripper(self, cell: CellConfig) -> RobotiqGripper:
        return RobotiqGripper(cell)
