"""The emulated cell's camera, over TCP on loopback.

The client sends one byte for each frame. The reply is FRAME_HEADER, the depth in uint16 millimetres
and the colour in RGB, all little-endian and row by row.
"""

import socket
import struct
import time
from typing import Self

import numpy as np
from pydantic import IPvAnyAddress, model_validator

from upend.hardware.cameras.camera import CameraError
from upend.hardware.cameras.config import CameraConfig
from upend.hardware.config_sections import Port
from upend.hardware.faults import FaultCode
from upend.perception.camera import Intrinsics
from upend.perception.tracking.frame import CameraFrame

FRAME_REQUEST = b"F"
FRAME_MAGIC = b"UPC1"
FRAME_HEADER = struct.Struct("<4s2H5d")
"""FRAME_MAGIC, width, height, fx, fy, cx, cy and the time."""
_MAX_IMAGE_SIDE_PX = 4096
_CONNECT_TIMEOUT_S = 2


def encode_frame(frame: CameraFrame) -> bytes:
    intrinsics, (height, width) = frame.intrinsics, frame.depth.shape
    header = FRAME_HEADER.pack(
        FRAME_MAGIC, width, height, intrinsics.fx, intrinsics.fy, intrinsics.cx, intrinsics.cy, frame.time
    )
    depth = (frame.depth * np.float32(1000) + np.float32(0.5)).astype("<u2")
    return b"".join((header, depth.data, np.ascontiguousarray(frame.colour).data))


def _receive_exactly(connection: socket.socket, byte_count: int, deadline: float) -> bytearray:
    data = bytearray(byte_count)
    remaining = memoryview(data)
    while remaining:
        connection.settimeout(max(deadline - time.monotonic(), 1e-6))
        if not (received_count := connection.recv_into(remaining)):
            raise ConnectionError("it closed the connection")
        remaining = remaining[received_count:]
    return data


class EmulatedCamera:
    def __init__(self, host: str, port: int) -> None:
        self._address = (host, port)
        self._socket: socket.socket | None = None
        try:
            self._socket = socket.create_connection(self._address, _CONNECT_TIMEOUT_S)
        except OSError as error:
            detail = f"No emulated camera answers at {host}:{port} ({error}). Run `upend cell emulate`."
            raise CameraError(FaultCode.NO_CAMERA, detail) from error

    def read_frame(self, timeout_s: float = 1.0) -> CameraFrame:
        deadline = time.monotonic() + timeout_s
        try:
            connection = self._socket = self._socket or socket.create_connection(self._address, timeout_s)
            connection.sendall(FRAME_REQUEST)
            magic, width, height, fx, fy, cx, cy, timestamp = FRAME_HEADER.unpack(
                _receive_exactly(connection, FRAME_HEADER.size, deadline)
            )
            if magic != FRAME_MAGIC or max(width, height) > _MAX_IMAGE_SIDE_PX:
                raise ConnectionError("what answers is not an emulated camera")
            data = _receive_exactly(connection, 5 * width * height, deadline)
        except OSError as error:
            # A late reply must not be mistaken for the reply to the next request.
            self.close()
            raise CameraError(
                FaultCode.CAMERA_SILENT, f"The emulated camera sent no frame: {error}."
            ) from error
        depth = np.frombuffer(data, "<u2", width * height).reshape(height, width)
        colour = np.frombuffer(data, np.uint8, offset=depth.nbytes).reshape(height, width, 3)
        return CameraFrame(
            colour, depth * np.float32(0.001), Intrinsics(fx, fy, cx, cy, (width, height)), timestamp
        )

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None


class EmulatedCameraConfig(CameraConfig):
    host: IPvAnyAddress
    port: Port

    @model_validator(mode="after")
    def _validate_host(self) -> Self:
        if not self.host.is_loopback:
            raise ValueError(f"the emulator's host must be a loopback address; got {self.host}")
        return self

    @property
    def is_emulated(self) -> bool:
        return True

    def open_camera(self) -> EmulatedCamera:
        return EmulatedCamera(str(self.host), self.port)
