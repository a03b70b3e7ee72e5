"""An ATI Net F/T, streaming raw data transfer (RDT) records."""

import socket
import struct
from contextlib import suppress
from typing import cast
from xml.etree import ElementTree

import httpx
import numpy as np

from upend.common.arrays import Array
from upend.hardware.config import CellConfig
from upend.hardware.config_sections import Host, OffsetMetres, Port, YawDegrees
from upend.hardware.drivers.config import ForceSensorConfig
from upend.hardware.drivers.devices import REPLY_TIMEOUT_S, DeviceError
from upend.hardware.faults import FaultCode
from upend.hardware.transforms import make_wrench_shift_matrix, make_z_rotation

RDT_REQUEST = struct.Struct("!HHI")
RDT_RECORD = struct.Struct("!3I6i")
RDT_HEADER = 0x1234
COMMAND_STOP = 0
COMMAND_STREAM = 2
SETTINGS_URL_PATH = "/netftapi2.xml"
_HEALTHY_STATUSES = (0, 0x80010000)
"""The second only says that a threshold has latched."""
_SATURATED_FLAG = 1 << 17
_MIN_COUNTS_PER_UNIT = 1e-3
_MAX_COUNTS_PER_UNIT = 2**32
"""Above this, every 32-bit reading would scale to almost zero and no force limit could trip."""
_POUND_FORCE_N = 4.4482216152605
_KILOGRAM_FORCE_N = 9.80665
_NEWTONS_PER_UNIT = {
    "n": 1,
    "kn": 1000,
    "lbf": _POUND_FORCE_N,
    "klbf": 1000 * _POUND_FORCE_N,
    "kgf": _KILOGRAM_FORCE_N,
    "gf": _KILOGRAM_FORCE_N / 1000,
}
_NEWTON_METRES_PER_UNIT = {
    "nm": 1,
    "nmm": 0.001,
    "knm": 1000,
    "lbfin": _POUND_FORCE_N * 0.0254,
    "lbfft": _POUND_FORCE_N * 0.3048,
    "kgfcm": _KILOGRAM_FORCE_N / 100,
}


def _parse_scales(settings: bytes) -> list[float]:
    """Return the newtons per force count and the newton metres per torque count."""
    root, scales = ElementTree.fromstring(settings), []
    for counts_key, unit_key, unit_factors in (
        ("cfgcpf", "scfgfu", _NEWTONS_PER_UNIT),
        ("cfgcpt", "scfgtu", _NEWTON_METRES_PER_UNIT),
    ):
        name = root.findtext(f".//{unit_key}", "")
        if (unit_factor := unit_factors.get("".join(filter(str.isalpha, name)).lower())) is None:
            raise ValueError(f"its unit {name!r} is unknown")
        if (
            not _MIN_COUNTS_PER_UNIT
            <= (counts_per_unit := float(root.findtext(f".//{counts_key}", "")))
            <= _MAX_COUNTS_PER_UNIT
        ):
            raise ValueError(f"its {counts_key} is {counts_per_unit:g}")
        scales.append(unit_factor / counts_per_unit)
    return scales


class NetFtSensor:
    """The sensor is never zeroed: `WrenchCompensator` does that, accounting for the tool's weight."""

    def __init__(self, config: CellConfig) -> None:
        sensor_config = cast(NetFtConfig, config.force)
        try:
            address = f"http://{sensor_config.host}:{sensor_config.http_port}{SETTINGS_URL_PATH}"
            reply = httpx.get(
                address,
                timeout=config.create_clock().extend_timeout(REPLY_TIMEOUT_S),
                trust_env=False,
                verify=False,
            )
            scales = _parse_scales(reply.raise_for_status().content)
        except (httpx.HTTPError, httpx.InvalidURL, ElementTree.ParseError, LookupError, ValueError) as error:
            detail = f"The Net F/T at {sensor_config.host} gave no usable settings: {error}."
            raise DeviceError(FaultCode.FORCE_FAULT, detail) from error
        axes = np.kron(np.eye(2), make_z_rotation(sensor_config.yaw_deg))
        self._counts_to_wrench = (
            make_wrench_shift_matrix((0, 0, sensor_config.offset_m)) @ axes * np.repeat(scales, 3)
        )
        self._last_sample_index = -1
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.connect((sensor_config.host, sensor_config.port))
        self._socket.setblocking(False)

    def start_streaming(self) -> None:
        self._send_command(COMMAND_STREAM)

    def read_wrench(self) -> Array | None:
        """Return the mean wrench of the records since the last call, or None if there are none."""
        counts, status = [], 0
        with suppress(OSError):  # nothing more has come
            while len(data := self._socket.recv(RDT_RECORD.size + 1)) == RDT_RECORD.size:
                _, sample_index, flags, *values = RDT_RECORD.unpack(data)
                status = status if flags in _HEALTHY_STATUSES else flags
                # A stalled sensor goes on sending its last sample.
                if sample_index != self._last_sample_index:
                    self._last_sample_index = sample_index
                    counts.append(values)
        if status:
            state = "is saturated" if status & _SATURATED_FLAG else "reports an error"
            raise DeviceError(FaultCode.FORCE_FAULT, f"The Net F/T {state} (status {status:#010x}).")
        return (
            self._counts_to_wrench @ [sum(axis) / len(counts) for axis in zip(*counts, strict=True)]
            if counts
            else None
        )

    def close(self) -> None:
        self._send_command(COMMAND_STOP)
        self._socket.close()

    def _send_command(self, command: int) -> None:
        # Retry once, since an ICMP error for an earlier datagram fails the next send.
        for _ in range(2):
            with suppress(OSError):
                self._socket.send(RDT_REQUEST.pack(RDT_HEADER, command, 0))
                return


class NetFtConfig(ForceSensorConfig):
    host: Host
    port: Port = 49152
    http_port: Port = 80
    offset_m: OffsetMetres = 0.0
    """From the flange to the sensor's origin, along the flange's z axis."""
    yaw_deg: YawDegrees = 0.0
    """From the flange's x axis to the sensor's, about that z axis."""

    def open_force_sensor(self, cell: CellConfig) -> NetFtSensor:
        return NetFtSensor(cell)
