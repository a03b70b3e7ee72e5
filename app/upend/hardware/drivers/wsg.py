"""A Weiss WSG 32, over its binary protocol."""

import socket
import struct
from binascii import crc_hqx
from contextlib import suppress
from enum import IntEnum
from functools import cache
from math import inf

from upend.hardware.config import CellConfig
from upend.hardware.drivers.config import GripperConfig
from upend.hardware.drivers.devices import REPLY_TIMEOUT_S, DeviceError, GripperState
from upend.hardware.faults import FaultCode

DEFAULT_PORT = 1000
PACKET_HEADER = struct.Struct("<3sBH")
PREAMBLE = b"\xaa\xaa\xaa"
HOMED_FLAG = 1
FAST_STOP_FLAG = 1 << 12
FAULT_FLAGS = 0b1111 << 14
# Lengths on the wire are in millimetres.
_WIDTH_TOLERANCE_MM = 0.3
_MIN_GRASP_WIDTH_MM = 2.0
_MAX_WIDTH_MM = 500.0


class WsgCommand(IntEnum):
    DISCONNECT = 0x07
    HOME = 0x20
    MOVE = 0x21
    STOP = 0x22
    FAST_STOP = 0x23
    ACKNOWLEDGE = 0x24
    GRIP = 0x25
    RELEASE = 0x26
    SET_FORCE = 0x32
    SYSTEM_STATE = 0x40
    GRIP_STATE = 0x41
    WIDTH = 0x43
    LIMITS = 0x53


class WsgStatus(IntEnum):
    SUCCESS = 0
    NOT_INITIALISED = 3
    ALREADY_RUNNING = 4
    BAD_CHECKSUM = 11
    UNKNOWN_COMMAND = 14
    BAD_FORMAT = 15
    ACCESS_DENIED = 16
    FAILED = 18
    ABORTED = 19
    PENDING = 26
    OUT_OF_RANGE = 28
    BLOCKED = 29


(
    GRIP_IDLE,
    GRIP_GRIPPING,
    GRIP_NO_PART,
    GRIP_PART_LOST,
    GRIP_HOLDING,
    GRIP_RELEASING,
    GRIP_POSITIONING,
    GRIP_ERROR,
) = range(8)


@cache
def _build_crc_table() -> list[int]:
    return [crc_hqx(bytes([index]), 0) for index in range(256)]


def compute_checksum(data: bytes) -> int:
    """Return the CRC, which uses CCITT's table but shifts right. It is 0 over a whole valid packet."""
    table, crc = _build_crc_table(), 0xFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    return crc


def encode_packet(command: int, payload: bytes = b"") -> bytes:
    body = PACKET_HEADER.pack(PREAMBLE, command, len(payload)) + payload
    return body + struct.pack("<H", compute_checksum(body))


def _describe_fault(system_state: int, grip_state: int) -> str | None:
    if system_state & FAULT_FLAGS or grip_state >= GRIP_ERROR:
        return (
            f"The WSG reports a fault (system state {system_state:#010x}, grip state {grip_state}). "
            "Remove the cause that its web page names, then enable the cell."
        )
    if system_state & FAST_STOP_FLAG:
        return "The WSG has latched a fast stop. Remove its cause, then enable the cell to acknowledge it."
    return None


class WsgGripper:
    """A grip succeeds only near a stated width, so closing is a move, then a grip where it is blocked."""

    def __init__(self, config: CellConfig) -> None:
        gripper = config.gripper
        self._socket = socket.create_connection(
            (gripper.host, gripper.port or DEFAULT_PORT),
            config.create_clock().extend_timeout(REPLY_TIMEOUT_S),
        )
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reply_stream = self._socket.makefile("rb")
        self._pending_motion: int | None = None
        self._target_width_mm: float | None = None
        self._is_closing = self._is_blocked = False
        stroke_mm, min_speed, max_speed, _, _, min_force_n, nominal_force_n, _ = limits = self._send_request(
            WsgCommand.LIMITS, b"", "<8f"
        )
        if not (
            1 <= stroke_mm <= _MAX_WIDTH_MM
            and 0 <= min_speed <= max_speed < inf
            and 0 <= min_force_n <= nominal_force_n < inf
        ):
            self.close()
            raise DeviceError(FaultCode.GRIPPER_FAULT, f"The WSG reports invalid limits: {limits}.")
        self.stroke_m = stroke_mm / 1000
        self._speed_mm_s = min(max(gripper.speed_m_s * 1000, min_speed), max_speed)
        self._force_range_n = min_force_n, nominal_force_n
        self._default_force_n = gripper.force_n

    def acknowledge_fault(self) -> None:
        if _describe_fault(
            self._read_value(WsgCommand.SYSTEM_STATE, "<I"), self._read_value(WsgCommand.GRIP_STATE, "<B")
        ):
            self._send_request(WsgCommand.ACKNOWLEDGE, b"ack")

    def prepare_fingers(self) -> None:
        self._target_width_mm, self._is_blocked = None, False
        self.acknowledge_fault()
        system_state = self._read_value(WsgCommand.SYSTEM_STATE, "<I")
        self.set_grip_force(self._default_force_n)
        if not system_state & HOMED_FLAG and self._pending_motion is None:
            self._send_request(WsgCommand.HOME, b"\0")

    def set_grip_force(self, force_n: float) -> None:
        min_force_n, max_force_n = self._force_range_n
        self._send_request(
            WsgCommand.SET_FORCE, struct.pack("<f", min(max(force_n, min_force_n), max_force_n))
        )

    def move_fingers(self, width_m: float) -> None:
        self._target_width_mm = min(max(width_m, 0), self.stroke_m) * 1000
        self.read_state()

    def read_state(self) -> GripperState:
        system_state = self._read_value(WsgCommand.SYSTEM_STATE, "<I")
        # A motion that ends after this makes what is read here out of date.
        was_idle = self._pending_motion is None
        grip_state, width_mm = (
            self._read_value(WsgCommand.GRIP_STATE, "<B"),
            self._read_value(WsgCommand.WIDTH, "<f"),
        )
        if not abs(width_mm) <= _MAX_WIDTH_MM:
            raise DeviceError(
                FaultCode.GRIPPER_FAULT, f"The WSG reports an invalid width of {width_mm:g} mm."
            )
        fault = _describe_fault(system_state, grip_state)
        is_ready = bool(system_state & HOMED_FLAG) and not fault
        if was_idle and is_ready:
            self._start_next_motion(grip_state, width_mm)
        return GripperState(
            width_mm / 1000,
            grip_state == GRIP_HOLDING,
            not was_idle or self._pending_motion is not None,
            is_ready,
            fault,
        )

    def close(self) -> None:
        # Without this announcement the gripper latches a fast stop.
        with self._socket, self._reply_stream, suppress(DeviceError):
            self._send_request(WsgCommand.DISCONNECT, b"")

    def _start_next_motion(self, grip_state: int, width_mm: float) -> None:
        """Start the latest queued motion. The gripper accepts only one at a time."""
        target_width_mm, is_blocked, self._target_width_mm, self._is_blocked = (
            self._target_width_mm,
            self._is_blocked,
            None,
            False,
        )
        is_opening = target_width_mm is not None and target_width_mm > width_mm + _WIDTH_TOLERANCE_MM
        if is_opening and grip_state in (GRIP_NO_PART, GRIP_PART_LOST, GRIP_HOLDING):
            self._send_request(WsgCommand.RELEASE, struct.pack("<2f", target_width_mm, self._speed_mm_s))
        elif is_blocked and not is_opening and width_mm > _MIN_GRASP_WIDTH_MM:
            self._send_request(WsgCommand.GRIP, struct.pack("<2f", width_mm, self._speed_mm_s))
        elif (
            target_width_mm is not None
            and grip_state != GRIP_HOLDING
            and abs(target_width_mm - width_mm) > _WIDTH_TOLERANCE_MM
        ):
            self._is_closing = not is_opening
            # Sources disagree on what the flags mean, but all read 0 as an absolute move.
            self._send_request(WsgCommand.MOVE, struct.pack("<B2f", 0, target_width_mm, self._speed_mm_s))

    def _read_value(self, command: WsgCommand, reply_format: str) -> int:
        return self._send_request(command, bytes(3), reply_format)[0]

    def _send_request(self, command: WsgCommand, payload: bytes, reply_format: str = "") -> tuple:
        try:
            self._socket.sendall(encode_packet(command, payload))
            while (reply := self._read_reply())[0] != command:
                if reply[0] == self._pending_motion:
                    self._handle_motion_status(reply[1])
            _, status, data = reply
            if command in (WsgCommand.HOME, WsgCommand.MOVE, WsgCommand.GRIP, WsgCommand.RELEASE):
                self._pending_motion = command
                self._handle_motion_status(status)
            elif status != WsgStatus.SUCCESS:
                raise self._make_status_error(command, status)
            return struct.unpack_from(reply_format, data)
        except (OSError, struct.error) as error:
            raise DeviceError(FaultCode.GRIPPER_FAULT, f"The WSG gave no whole answer: {error}.") from error

    def _read_reply(self) -> tuple[int, int, bytes]:
        preamble, command, length = PACKET_HEADER.unpack(
            header := self._reply_stream.read(PACKET_HEADER.size)
        )
        if preamble != PREAMBLE or compute_checksum(header + (body := self._reply_stream.read(length + 2))):
            raise DeviceError(
                FaultCode.GRIPPER_FAULT, "The WSG's answer is garbled. Set it to the binary protocol."
            )
        return command, struct.unpack_from("<H", body)[0], body[2:-2]

    def _handle_motion_status(self, status: int) -> None:
        if status == WsgStatus.PENDING or (motion := self._pending_motion) is None:
            return
        self._pending_motion = None
        self._is_blocked = motion == WsgCommand.MOVE and self._is_closing and status == WsgStatus.BLOCKED
        # A grip that finds no part is no fault, nor are fingers that meet something.
        allowed_statuses = {WsgCommand.HOME: (), WsgCommand.GRIP: (WsgStatus.FAILED, WsgStatus.BLOCKED)}.get(
            WsgCommand(motion), (WsgStatus.BLOCKED,)
        )
        if status != WsgStatus.SUCCESS and status not in allowed_statuses:
            raise self._make_status_error(WsgCommand(motion), status)

    @staticmethod
    def _make_status_error(command: WsgCommand, status: int) -> DeviceError:
        name = {member.value: f" ({member.name.lower()})" for member in WsgStatus}.get(status, "")
        return DeviceError(
            FaultCode.GRIPPER_FAULT, f"The WSG answered {command.name} with status {status}{name}."
        )


class WsgConfig(GripperConfig):
    ignored_keys = ("open_count", "closed_count")

    def open_gripper(self, cell: CellConfig) -> WsgGripper:
        return WsgGripper(cell)
