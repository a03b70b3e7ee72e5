"""A WSG 32 on its binary protocol."""

import socket
import struct

from upend.emulator.devices.gripper_drive import GripperDrive
from upend.emulator.reactor import SocketReactor, send_bytes
from upend.hardware.drivers import wsg
from upend.hardware.drivers.wsg import WsgCommand, WsgStatus

_LIMITS = (68.0, 5.0, 400.0, 100.0, 5000.0, 5.0, 50.0, 50.0)
_GRIP_TOLERANCE_MM = 5.0
"""Millimetres either side of the stated width, within which a grip finds its part."""
_MOTION_FORMATS = {
    WsgCommand.HOME: "<B",
    WsgCommand.MOVE: "<B2f",
    WsgCommand.GRIP: "<2f",
    WsgCommand.RELEASE: "<2f",
}
_MOTION_GRIP_STATES = {WsgCommand.GRIP: wsg.GRIP_GRIPPING, WsgCommand.RELEASE: wsg.GRIP_RELEASING}


class EmulatedWsg:
    """It starts unhomed, and latches a fast stop if a client leaves unannounced."""

    def __init__(self, drive: GripperDrive, faults: set[str], reactor: SocketReactor) -> None:
        self._drive, self._faults = drive, faults
        self.port = reactor.open_tcp_listener(self._handle_requests, self._handle_disconnect)
        self._is_homed = self._is_fast_stopped = False
        self._departing_client: socket.socket | None = None
        self._grip_state, self._part_width_mm = wsg.GRIP_IDLE, 0.0
        self._motion: tuple[socket.socket, int] | None = None

    def advance_cycle(self) -> None:
        drive = self._drive
        drive.advance_cycle()
        if "gripper_fault" in self._faults and not self._is_fast_stopped:
            self._stop_motion(fast=True)
        if self._grip_state == wsg.GRIP_HOLDING and drive.plant.finger_width_m * 1000 < max(
            self._part_width_mm - _GRIP_TOLERANCE_MM, 0.5
        ):
            self._grip_state = wsg.GRIP_PART_LOST
            drive.stop_fingers()
        if not self._motion or drive.is_moving:
            return
        command, self._grip_state = self._motion[1], wsg.GRIP_IDLE
        status = WsgStatus.BLOCKED if drive.is_blocked else WsgStatus.SUCCESS
        self._is_homed |= command == WsgCommand.HOME and not drive.is_blocked
        if command == WsgCommand.GRIP and not drive.is_blocked:
            status, self._grip_state = WsgStatus.FAILED, wsg.GRIP_NO_PART
        elif (
            command == WsgCommand.GRIP
            and drive.plant.finger_width_m * 1000 < self._part_width_mm + _GRIP_TOLERANCE_MM
        ):
            status, self._grip_state = WsgStatus.SUCCESS, wsg.GRIP_HOLDING
            drive.apply_grip_force()
        self._complete_motion(status)

    def _handle_requests(self, client: socket.socket, received: bytearray) -> None:
        while (start := received.find(wsg.PREAMBLE)) >= 0 and len(received) >= start + wsg.PACKET_HEADER.size:
            _, command, length = wsg.PACKET_HEADER.unpack_from(received, start)
            if len(received) < (end := start + wsg.PACKET_HEADER.size + length + 2):
                return
            request, received[:] = bytes(received[start:end]), received[end:]
            try:
                reply = (
                    WsgStatus.BAD_CHECKSUM
                    if wsg.compute_checksum(request)
                    else self._execute_command(client, command, request[6:-2])
                )
            except struct.error:
                reply = WsgStatus.BAD_FORMAT
            status, data = (WsgStatus.SUCCESS, reply) if isinstance(reply, bytes) else (reply, b"")
            send_bytes(client, wsg.encode_packet(command, struct.pack("<H", status) + data))

    def _execute_command(self, client: socket.socket, command: int, payload: bytes) -> WsgStatus | bytes:
        plant = self._drive.plant
        if command in _MOTION_FORMATS:
            return self._start_motion(
                client, WsgCommand(command), struct.unpack(_MOTION_FORMATS[WsgCommand(command)], payload)
            )
        match command:
            case WsgCommand.SYSTEM_STATE:
                return struct.pack(
                    "<I",
                    self._is_homed | bool(self._motion) << 1 | self._is_fast_stopped * wsg.FAST_STOP_FLAG,
                )
            case WsgCommand.GRIP_STATE:
                return bytes([wsg.GRIP_ERROR if "grip_error" in self._faults else self._grip_state])
            case WsgCommand.WIDTH:
                return struct.pack("<f", max(plant.finger_width_m, 0) * 1000)
            case WsgCommand.LIMITS:
                return struct.pack("<8f", *_LIMITS)
            case WsgCommand.SET_FORCE:
                plant.configure_fingers(
                    plant.stroke_m, min(max(*struct.unpack("<f", payload), _LIMITS[5]), _LIMITS[6])
                )
            case WsgCommand.STOP | WsgCommand.FAST_STOP:
                self._stop_motion(fast=command == WsgCommand.FAST_STOP)
            case WsgCommand.ACKNOWLEDGE if payload == b"ack":
                self._is_fast_stopped = "gripper_fault" in self._faults
            case WsgCommand.DISCONNECT:
                self._departing_client = client
            case _:
                return WsgStatus.UNKNOWN_COMMAND
        return WsgStatus.SUCCESS

    def _start_motion(self, client: socket.socket, command: WsgCommand, values: tuple) -> WsgStatus:
        width_mm, speed_mm_s = (_LIMITS[0], 100.0) if command == WsgCommand.HOME else values[-2:]
        if self._is_fast_stopped:
            return WsgStatus.ACCESS_DENIED
        if self._motion:
            return WsgStatus.ALREADY_RUNNING
        if not self._is_homed and command != WsgCommand.HOME:
            return WsgStatus.NOT_INITIALISED
        if not (0 <= width_mm <= _LIMITS[0] + 0.01 and _LIMITS[1] <= speed_mm_s <= _LIMITS[2]):
            return WsgStatus.OUT_OF_RANGE
        self._motion, self._part_width_mm, self._grip_state = (
            (client, command),
            width_mm,
            _MOTION_GRIP_STATES.get(command, wsg.GRIP_POSITIONING),
        )
        self._drive.move_fingers(
            max(width_mm - _GRIP_TOLERANCE_MM * (command == WsgCommand.GRIP), 0) / 1000, speed_mm_s / 1000
        )
        return WsgStatus.PENDING

    def _stop_motion(self, fast: bool) -> None:
        self._is_fast_stopped, self._grip_state = self._is_fast_stopped or fast, wsg.GRIP_IDLE
        self._drive.stop_fingers()
        self._complete_motion(WsgStatus.ABORTED)

    def _complete_motion(self, status: WsgStatus) -> None:
        if self._motion:
            send_bytes(self._motion[0], wsg.encode_packet(self._motion[1], struct.pack("<H", status)))
        self._motion = None

    def _handle_disconnect(self, client: socket.socket) -> None:
        if client is not self._departing_client:
            self._stop_motion(fast=True)
