"""A Robotiq gripper behind its URCap's socket."""

import socket

import numpy as np

from upend.emulator.devices.gripper_drive import GripperDrive
from upend.emulator.reactor import SocketReactor, pop_lines, send_bytes
from upend.hardware.drivers import robotiq

_OVERCURRENT_FAULT_CODE = 14


class EmulatedRobotiq:
    """It starts reset. Activation opens the fingers. An injected fault lasts until it is cleared."""

    def __init__(
        self, config: robotiq.RobotiqConfig, drive: GripperDrive, faults: set[str], reactor: SocketReactor
    ) -> None:
        self._drive = drive
        self._faults = faults
        self._spec = robotiq.ROBOTIQ_SPECS[config.kind]
        self._count_range = (config.open_count, config.closed_count)
        self._request_registers = dict.fromkeys(("ACT", "GTO", "ATR", "POS", "SPE", "FOR"), 0)
        self._status_registers = dict.fromkeys(("STA", "OBJ", "PRE", "FLT"), 0)
        self._is_closing = self._has_new_request = False
        drive.plant.configure_fingers(self._spec.stroke_m, self._spec.force_range_n[0])
        self.port = reactor.open_tcp_listener(self._handle_requests)

    def advance_cycle(self) -> None:
        """Apply the pending request, which was acknowledged on receipt, and move the fingers."""
        drive, state, requested = self._drive, self._status_registers, self._request_registers
        is_faulted = "gripper_fault" in self._faults
        if not requested["ACT"]:
            state["STA"] = robotiq.STATUS_RESET
        elif state["STA"] == robotiq.STATUS_RESET:
            state["STA"] = robotiq.STATUS_ACTIVATING
            drive.move_fingers(self._spec.stroke_m, self._spec.speed_range_m_s[1])
        elif (
            self._has_new_request
            and requested["GTO"]
            and state["STA"] == robotiq.STATUS_ACTIVE
            and not is_faulted
        ):
            self._start_motion()
        was_moving = drive.is_moving
        drive.advance_cycle()
        if was_moving and not drive.is_moving:
            blocked_status = (
                robotiq.MOTION_BLOCKED_CLOSING if self._is_closing else robotiq.MOTION_BLOCKED_OPENING
            )
            state.update(
                STA=robotiq.STATUS_ACTIVE,
                OBJ=blocked_status if drive.is_blocked else robotiq.MOTION_AT_TARGET,
            )
            if drive.is_blocked and self._is_closing:
                drive.apply_grip_force()
        elif state["OBJ"] == robotiq.MOTION_BLOCKED_CLOSING and drive.plant.finger_width_m < 0.0005:
            state["OBJ"] = robotiq.MOTION_AT_TARGET

    def _start_motion(self) -> None:
        spec, requested, plant = self._spec, self._request_registers, self._drive.plant
        target_width_m = float(np.interp(requested["POS"], self._count_range, (spec.stroke_m, 0)))
        self._is_closing, self._has_new_request = target_width_m < plant.finger_width_m, False
        self._status_registers.update(PRE=requested["POS"], OBJ=robotiq.MOTION_IN_PROGRESS)
        plant.configure_fingers(
            spec.stroke_m, float(np.interp(requested["FOR"], (0, 255), spec.force_range_n))
        )
        self._drive.move_fingers(
            target_width_m, float(np.interp(requested["SPE"], (0, 255), spec.speed_range_m_s))
        )

    def _handle_requests(self, client: socket.socket, received: bytearray) -> None:
        for line in pop_lines(received):
            verb, *words = line.decode("latin-1").split() or [""]
            pairs = dict(zip(words[::2], words[1::2], strict=False))
            if verb == "SET" and all(
                name in self._request_registers and value.isdecimal() for name, value in pairs.items()
            ):
                self._request_registers |= {name: min(int(value), 255) for name, value in pairs.items()}
                self._has_new_request = "POS" in pairs or "GTO" in pairs
                send_bytes(client, b"ack")
            elif verb == "GET" and words:
                self._status_registers["FLT"] = (
                    _OVERCURRENT_FAULT_CODE if "gripper_fault" in self._faults else 0
                )
                position = np.interp(
                    self._drive.plant.finger_width_m, (0, self._spec.stroke_m), self._count_range[::-1]
                )
                value = (self._request_registers | self._status_registers | {"POS": round(position)}).get(
                    words[0], "?"
                )
                send_bytes(client, f"{words[0]} {value}\n".encode("latin-1"))
