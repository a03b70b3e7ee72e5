"""An arm driver in a user's own package, for a controller that exchanges JSON datagrams."""

import json
import select
import socket

import numpy as np
from pydantic import Field

from upend.hardware.config import CellConfig
from upend.hardware.drivers.config import ArmConfig
from upend.hardware.drivers.devices import Feedback

MAX_DATAGRAM_BYTES = 2048


class JsonArmConfig(ArmConfig):
    """The `[arm]` section. It inherits `kind`, `host`, `port` and `cycle_s`."""

    reports_force = False

    arm_id: int = Field(ge=1)

    def open_arm(self, cell: CellConfig) -> JsonArm:
        return JsonArm(self)


class JsonArm:
    def __init__(self, config: JsonArmConfig) -> None:
        self._config = config
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.connect((config.host, config.port))

    def engage(self) -> None:
        """Do nothing: this controller always accepts targets, and stops by itself when they cease."""

    def send(self, flange: np.ndarray | None) -> None:
        """Send a 4 x 4 target pose in the base frame, or only request the current pose."""
        request = {"arm_id": self._config.arm_id, "target": None if flange is None else flange.tolist()}
        self._socket.send(json.dumps(request).encode())

    def receive(self, extra_timeout_s: float = 0.0) -> Feedback | None:
        """Return the newest pose. The controller's reply paces the control loop."""
        reply = None
        timeout_s = 2 * self._config.cycle_s + extra_timeout_s
        while select.select([self._socket], [], [], 0 if reply else timeout_s)[0]:
            try:
                reply = json.loads(self._socket.recv(MAX_DATAGRAM_BYTES))
            except ConnectionRefusedError:
                return None
        return Feedback(np.array(reply["flange"])) if reply else None

    def release(self) -> None:
        """Do nothing: polling without a target leaves the arm at rest."""

    def close(self) -> None:
        self._socket.close()
