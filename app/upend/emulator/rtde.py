"""A stand-in for ur_rtde's two interfaces, which drives the emulated cell and has the library's pitfalls.

Calls fail by returning False, getters go on giving their last values once the controller is silent, opening
the control interface starts a script, and a dropped link blocks a call for 3 s and then sends it anyway.
The host is `ADDRESS:PORT`. As in RTDE, commands only write registers; here they travel in `waitPeriod`.
"""

import os
import select
import socket
import struct
import time
from collections.abc import Sequence
from contextlib import suppress

REGISTER_PACKET = struct.Struct("<2I?8d")
"""The script's id or 0, a count of writes, whether to servo, the watchdog's rate, the payload and a pose."""
STATE_PACKET = struct.Struct("<IB?13d")
"""The running script's id or 0, the safety mode, a dropped link, the time, a pose and a wrench."""
SAFETY_MODE_PROTECTIVE_STOP = 3
SAFETY_MODE_SAFEGUARD_STOP = 5
_RECONNECT_DELAY_S = 3.0
_CONNECT_TIMEOUT_S = 5.0
_RESEND_PERIOD_S = 0.5


class _RtdeConnection:
    def __init__(self, hostname: str, frequency: float) -> None:
        host, _, port = hostname.partition(":")
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.connect((host, int(port)))
        self._socket.setblocking(False)
        self.period_s = 1 / frequency
        self.script_id = self.write_count = 0
        self.is_servoing, self.watchdog_hz, self.payload_kg = False, 0.0, 0.0
        self.pose: Sequence[float] = (0.0,) * 6
        self.state = STATE_PACKET.unpack(bytes(STATE_PACKET.size))
        self._pending_request: tuple[bytes, float] | None = None

    def exchange_packets(self, timeout_s: float) -> bool:
        registers = REGISTER_PACKET.pack(
            self.script_id, self.write_count, self.is_servoing, self.watchdog_hz, self.payload_kg, *self.pose
        )
        with suppress(OSError):
            now, pending_request = time.monotonic(), self._pending_request
            # Each datagram is a cycle of a cell in lockstep, so a target is never sent twice.
            if (
                not pending_request
                or pending_request[0] != registers
                or (not self.is_servoing and now - pending_request[1] > _RESEND_PERIOD_S)
            ):
                self._pending_request = (registers, now)
                self._socket.send(registers)
        while select.select([self._socket], [], [], timeout_s if self._pending_request else 0)[0]:
            with suppress(OSError):
                self.state, self._pending_request = (
                    STATE_PACKET.unpack(self._socket.recv(STATE_PACKET.size)),
                    None,
                )
        return not self._pending_request


_connections: dict[str, _RtdeConnection] = {}


class RTDEReceiveInterface:
    def __init__(self, hostname: str, frequency: float) -> None:
        self._hostname, self._connection = hostname, _RtdeConnection(hostname, frequency)
        if not self._connection.exchange_packets(_CONNECT_TIMEOUT_S):
            raise RuntimeError("Timeout connecting to the UR's RTDE interface.")
        _connections[hostname] = self._connection

    def initPeriod(self) -> float:
        return time.monotonic()

    def waitPeriod(self, start: float) -> None:
        self._connection.exchange_packets(2 * self._connection.period_s)

    def getTimestamp(self) -> float:
        return self._connection.state[3]

    def getActualTCPPose(self) -> list[float]:
        return list(self._connection.state[4:10])

    def getActualTCPForce(self) -> list[float]:
        return list(self._connection.state[10:])

    def isProtectiveStopped(self) -> bool:
        return self.getSafetyMode() == SAFETY_MODE_PROTECTIVE_STOP

    def getSafetyMode(self) -> int:
        return self._connection.state[1]

    def isEmergencyStopped(self) -> bool:
        return False

    def getRobotMode(self) -> int:
        return 7

    def isConnected(self) -> bool:
        return _connections.get(self._hostname) is self._connection

    def reconnect(self) -> bool:
        _connections[self._hostname] = self._connection
        return self._connection.exchange_packets(_CONNECT_TIMEOUT_S)

    def disconnect(self) -> None:
        _connections.pop(self._hostname, None)


class RTDEControlInterface:
    def __init__(self, hostname: str, frequency: float) -> None:
        connection = self._connection = _connections.get(hostname) or _RtdeConnection(hostname, frequency)
        connection.script_id, connection.is_servoing, connection.watchdog_hz = (
            int.from_bytes(os.urandom(3)) + 1,
            False,
            0.0,
        )
        # An answer to an earlier request may come first.
        if not any(
            connection.exchange_packets(_CONNECT_TIMEOUT_S) and self._write_registers() for _ in range(3)
        ):
            connection.script_id = 0
            raise RuntimeError("Failed to start the control script before the timeout.")

    def servoL(
        self,
        pose: list[float],
        speed: float,
        acceleration: float,
        dt: float,
        lookahead: float,
        gain: float,
        /,
    ) -> bool:
        if not (0.03 <= lookahead <= 0.2 and 100 <= gain <= 2000):
            raise ValueError("The value is not within the allowed range.")
        self._connection.is_servoing, self._connection.pose = True, pose
        return self._write_registers()

    def setTcp(self, pose: list[float], /) -> bool:
        """Accept only a zero offset: the emulated arm's TCP is its flange."""
        return not any(pose) and self._write_registers()

    def setPayload(self, mass: float, centre: list[float], /) -> bool:
        self._connection.payload_kg = mass
        return self._write_registers()

    def setWatchdog(self, min_frequency: float = 10.0) -> bool:
        self._connection.watchdog_hz = min_frequency
        return self._write_registers()

    def kickWatchdog(self) -> bool:
        return self._write_registers()

    def servoStop(self, a: float = 10.0) -> bool:
        self._connection.is_servoing = False
        return self._write_registers()

    def stopScript(self) -> None:
        self._connection.script_id = 0
        self._connection.exchange_packets(_RESEND_PERIOD_S)

    def disconnect(self) -> None:
        """The receive interface's connection stays open."""

    def _write_registers(self) -> bool:
        connection = self._connection
        if connection.state[2]:
            connection.state = (*connection.state[:2], False, *connection.state[3:])
            time.sleep(_RECONNECT_DELAY_S)
        connection.write_count = (connection.write_count + 1) % 2**32
        return bool(connection.script_id) and connection.state[0] == connection.script_id
