"""The behaviour that both emulated arms share: following targets, and alarms at infeasible ones."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from math import dist, radians, sqrt
from typing import Any

from upend.common.arrays import Array
from upend.emulator.plant import EmulatedPlant
from upend.emulator.reactor import SocketReactor
from upend.hardware.config import CellConfig
from upend.hardware.transforms import CellTransforms

# Limits of the flange. A sudden stop from 50 mm/s exceeds the acceleration limit.
_MAX_SPEED_M_S = 0.5
_MAX_ANGULAR_SPEED_RAD_S = radians(124)
_MAX_ACCELERATION_M_S2 = 8.0
_MAX_REACH_M = 1.03
_SHOULDER_POSITION_M = (0.0, 0.0, 0.254)


class EmulatedArmController(ABC):
    """A cycle that has no packet holds the last target, and counts toward the timeout alone."""

    def __init__(
        self, true_config: CellConfig, plant: EmulatedPlant, faults: set[str], reactor: SocketReactor
    ) -> None:
        self.plant = plant
        self._faults = faults
        self._transforms = CellTransforms(true_config.frame, true_config.tool)
        self.link = reactor.open_udp_socket()
        self.alarm: str | None = None
        self.cycle_count = self.on_time = 0
        """While it was being moved: all cycles, and those that had their packet."""
        self._last_target: Array | None = None
        self._last_displacement: Sequence[float] = (0.0, 0.0, 0.0)
        self._flange = self._transforms.compute_flange_pose(plant.encoders.tolist())

    def receive_packet(self) -> tuple[bytes, Any] | None:
        with suppress(OSError):
            return self.link.recvfrom(512)
        return None

    def run_cycle(self, packet: tuple[bytes, Any] | None) -> None:
        if "arm_alarm" in self._faults:
            self.raise_alarm("injected")
        target = self._parse_target(packet[0] if packet else None)
        if self._last_target is not None:
            self.cycle_count, self.on_time = self.cycle_count + 1, self.on_time + (packet is not None)
        self.plant.advance_cycle(
            None
            if target is None or not self._accept_target(target)
            else self._transforms.compute_configuration(target)
        )
        self._flange = self._transforms.compute_flange_pose(self.plant.encoders.tolist())

    def handle_packet(self, packet: tuple[bytes, Any]) -> None:
        if "silent_arm" not in self._faults and (reply := self._build_reply()):
            self.link.sendto(reply, packet[1])

    @property
    def flange_rotation(self) -> Array:
        """The flange's, in the cell's frame."""
        return self._transforms.base_to_cell[:3, :3] @ self._flange[:3, :3]

    def raise_alarm(self, name: str) -> None:
        if not self.alarm:
            logging.getLogger(__name__).warning("The emulated arm has an alarm: %s.", name)
        self.alarm = self.alarm or name
        self._last_target = None

    def reset(self) -> None:
        """Clear the alarm and restart the program, as an operator would."""
        self.alarm = None

    def _end_motion(self) -> None:
        """Handle the end of the target stream, which is a sudden stop unless the arm had slowed."""
        if self._last_target is not None and self._accept_target(self._last_target):
            self._last_target = None

    def _accept_target(self, target: Array) -> bool:
        cycle_s = self.plant.cycle_s
        if self._last_target is None:
            self._last_target, self._last_displacement = self._flange, (0.0, 0.0, 0.0)
        change = target - self._last_target
        displacement, rotation_rad = change[:3, 3].tolist(), sqrt((change[:3, :3] ** 2).sum() / 2)
        if not dist(target[:3, 3].tolist(), _SHOULDER_POSITION_M) <= _MAX_REACH_M:
            self.raise_alarm("out_of_reach")
        elif (
            dist(displacement, (0, 0, 0)) > _MAX_SPEED_M_S * cycle_s
            or rotation_rad > _MAX_ANGULAR_SPEED_RAD_S * cycle_s
            or dist(displacement, self._last_displacement) > _MAX_ACCELERATION_M_S2 * cycle_s**2
        ):
            self.raise_alarm("overspeed")
        else:
            self._last_target, self._last_displacement = target, displacement
        return not self.alarm

    @abstractmethod
    def _parse_target(self, packet: bytes | None) -> Array | None:
        """Return the 4 x 4 flange target in `packet`, or None if there is no new one."""

    @abstractmethod
    def _build_reply(self) -> bytes | None: ...
