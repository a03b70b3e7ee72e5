"""An ATI Net F/T that streams one record each of the arm's cycles."""

import socket
from contextlib import suppress

import numpy as np

from upend.common.arrays import Array
from upend.emulator.devices.force_sensor import ForceSensorModel
from upend.emulator.reactor import SocketReactor, send_bytes
from upend.hardware.drivers import netft
from upend.hardware.transforms import make_wrench_shift_matrix, make_z_rotation

FORCE_NOISE_N = 0.05
_COUNTS_PER_UNIT = (1_000_000, 1000)
_SETTINGS_XML = (
    "<netft><scfgfu>N</scfgfu><scfgtu>Nmm</scfgtu>"
    f"<cfgcpf>{_COUNTS_PER_UNIT[0]}</cfgcpf><cfgcpt>{_COUNTS_PER_UNIT[1]}</cfgcpt></netft>"
)
_COMMAND_BUFFERED_STREAM = 3
_COMMAND_SET_BIAS = 0x42
_MEASUREMENT_RANGE = 500.0
_ERROR_FLAG = 1 << 31
_SATURATED_FLAG = 1 << 17


class EmulatedNetFt:
    def __init__(
        self,
        config: netft.NetFtConfig,
        sensor: ForceSensorModel,
        faults: set[str],
        reactor: SocketReactor,
    ) -> None:
        self._sensor, self._faults = sensor, faults
        self._flange_to_sensor = np.kron(
            np.eye(2), make_z_rotation(-config.yaw_deg)
        ) @ make_wrench_shift_matrix((0, 0, -config.offset_m))
        self._scale = np.repeat((_COUNTS_PER_UNIT[0], _COUNTS_PER_UNIT[1] * 1000), 3)
        self._socket = reactor.open_udp_socket(self._handle_request)
        self.port, self.http_port = (
            self._socket.getsockname()[1],
            reactor.open_tcp_listener(self._serve_settings),
        )
        self._client: tuple[str, int] | None = None
        self._sequence = self._sample_index = self._requested_record_count = 0
        self._wrench, self._bias = np.zeros((2, 6))

    def advance_cycle(self, rotation: Array) -> None:
        if "frozen_force" not in self._faults:
            self._sample_index, self._wrench = (
                self._sample_index + 1,
                self._flange_to_sensor @ self._sensor.read_wrench(rotation),
            )
        if not self._client or "stale_force" in self._faults:
            return
        self._sequence += 1
        is_saturated = "saturated_force" in self._faults or not abs(self._wrench).max() < _MEASUREMENT_RANGE
        counts = ((self._wrench - self._bias) * self._scale * (not is_saturated)).astype(int).tolist()
        status = _ERROR_FLAG | _SATURATED_FLAG if is_saturated else 0
        self._socket.sendto(
            netft.RDT_RECORD.pack(self._sequence, self._sample_index % 2**32, status, *counts), self._client
        )
        if self._sequence == self._requested_record_count:
            self._client = None

    def _handle_request(self) -> None:
        with suppress(OSError):
            data, client = self._socket.recvfrom(64)
            if (
                len(data) != netft.RDT_REQUEST.size
                or (request := netft.RDT_REQUEST.unpack(data))[0] != netft.RDT_HEADER
            ):
                return
            # The latest command overrides all before it, whoever sent them.
            _, command, self._requested_record_count = request
            self._client, self._sequence = (
                client if command in (netft.COMMAND_STREAM, _COMMAND_BUFFERED_STREAM) else None,
                0,
            )
            if command == _COMMAND_SET_BIAS:
                self._bias = self._wrench

    @staticmethod
    def _serve_settings(client: socket.socket, received: bytearray) -> None:
        if b"\r\n\r\n" in received:
            is_settings_path = received.startswith(f"GET {netft.SETTINGS_URL_PATH} ".encode())
            status, body = ("200 OK", _SETTINGS_XML) if is_settings_path else ("404 Not Found", "")
            send_bytes(client, f"HTTP/1.0 {status}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            received.clear()
