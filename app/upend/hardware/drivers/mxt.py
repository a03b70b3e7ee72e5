"""A Mitsubishi MELFA arm, such as the Assista, under real-time external control (MXT)."""

import select
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress
from math import atan2, cos, hypot, remainder, sin, tau

import numpy as np

from upend.common.arrays import Array
from upend.hardware.config import CellConfig
from upend.hardware.drivers.config import ArmConfig
from upend.hardware.drivers.devices import Feedback

DEFAULT_PORT = 10000
PACKET = struct.Struct("<4H8f2I6HI" + "2H8f2I" * 3)
COMMAND_POLL, COMMAND_MOVE, COMMAND_END = 0, 1, 255
DATA_TYPE_POSE, DATA_TYPE_POSE_FEEDBACK = 1, 7
_NO_MONITORS = (0,) * 36
_MAX_POSITION_MM = 1e5
_MAX_ANGLE_RAD = 10 * tau


def decode_flange_pose(pose: Sequence[float]) -> Array:
    """Return the 4 x 4 pose of X, Y, Z in millimetres and A, B, C in radians, as Rz(C) Ry(B) Rx(A)."""
    x, y, z, a, b, c = pose
    ca, sa, cb, sb, cc, sc = cos(a), sin(a), cos(b), sin(b), cos(c), sin(c)
    return np.array(
        [
            (cc * cb, cc * sb * sa - sc * ca, cc * sb * ca + sc * sa, x / 1000),
            (sc * cb, sc * sb * sa + cc * ca, sc * sb * ca - cc * sa, y / 1000),
            (-sb, cb * sa, cb * ca, z / 1000),
            (0.0, 0.0, 0.0, 1.0),
        ]
    )


def encode_flange_pose(flange: Array, reference_pose: Sequence[float]) -> list[float]:
    """Return X to C with the angles nearest `reference_pose`, since they wrap where a tool points down."""
    row_x, row_y, row_z, _ = flange.tolist()
    horizontal_norm = hypot(row_x[0], row_y[0])
    # With the tool level, only A and C together are fixed, so C stays as it was.
    c = atan2(row_y[0], row_x[0]) if horizontal_norm > 1e-6 else reference_pose[5]
    c += tau / 2 * round((reference_pose[5] - c) / (tau / 2))
    cc, sc = cos(c), sin(c)
    b = atan2(-row_z[0], cc * row_x[0] + sc * row_y[0])
    a = atan2(sc * row_x[2] - cc * row_y[2], cc * row_y[1] - sc * row_x[1])
    a, b = (
        reference_pose[3] + remainder(a - reference_pose[3], tau),
        reference_pose[4] + remainder(b - reference_pose[4], tau),
    )
    return [row_x[3] * 1000, row_y[3] * 1000, row_z[3] * 1000, a, b, c]


def _is_valid_pose(pose: Sequence[float]) -> bool:
    """Check X, Y, Z, A, B, C, L1 and L2. A huge angle has too little float32 precision for a target."""
    return all(abs(value) <= _MAX_POSITION_MM for value in (*pose[:3], *pose[6:])) and all(
        abs(angle) <= _MAX_ANGLE_RAD for angle in pose[3:6]
    )


class MxtArm:
    """The controller's program must be at its `Mxt` statement, in pose mode, with no tool offset."""

    def __init__(self, config: CellConfig) -> None:
        self._cycle_s = config.arm.cycle_s
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.connect((config.arm.host, config.arm.port or DEFAULT_PORT))
        self._socket.setblocking(False)
        self._sequence_number = 0
        self._did_reply = True
        self._is_commanding = False
        self._pose: Sequence[float] = (0.0,) * 6
        self._extra_fields: Sequence[float] = (0, 0, 0, 0)
        """The extra axes and the configuration flags, which every target copies from the arm."""

    def engage(self) -> None:
        """Do nothing: the operator hands over control by starting the program."""

    def send(self, flange: Array | None) -> None:
        self._is_commanding = flange is not None
        if flange is None:
            self._send_packet(COMMAND_POLL, 0, DATA_TYPE_POSE_FEEDBACK, 0, *(0,) * 16, self._sequence_number)
        else:
            self._pose = encode_flange_pose(flange, self._pose)
            self._send_packet(
                COMMAND_MOVE,
                DATA_TYPE_POSE,
                DATA_TYPE_POSE_FEEDBACK,
                0,
                *self._pose,
                *self._extra_fields,
                *(0,) * 6,
                self._sequence_number,
            )
        self._sequence_number = (self._sequence_number + 1) % 2**32

    def receive(self, extra_timeout_s: float = 0.0) -> Feedback | None:
        # Once replies have stopped, this wait is all that paces the targets.
        timeout_s = self._cycle_s * (2 if self._did_reply else 1)
        latest_fields = None
        while select.select(
            [self._socket], [], [], timeout_s + extra_timeout_s if latest_fields is None else 0
        )[0]:
            with suppress(OSError):  # The port may be closed.
                data = self._socket.recv(PACKET.size + 1)
                if len(data) == PACKET.size and (fields := PACKET.unpack(data))[2] == DATA_TYPE_POSE_FEEDBACK:
                    latest_fields = fields
        self._did_reply = latest_fields is not None and _is_valid_pose(latest_fields[4:12])
        if latest_fields is None or not self._did_reply:
            return None
        if not self._is_commanding:
            self._pose, self._extra_fields = latest_fields[4:10], latest_fields[10:14]
        return Feedback(decode_flange_pose(latest_fields[4:10]))

    def release(self) -> None:
        """Do nothing: polling continues, which keeps the program running."""

    def close(self) -> None:
        self._send_packet(COMMAND_END, *(0,) * 20)
        self._socket.close()

    def _send_packet(self, *fields: float) -> None:
        with suppress(OSError):  # the missing reply reports it
            self._socket.send(PACKET.pack(*fields, *_NO_MONITORS))


class MxtConfig(ArmConfig):
    reports_force = False
    needs_program_start = True

    def open_arm(self, cell: CellConfig) -> MxtArm:
        return MxtArm(cell)
