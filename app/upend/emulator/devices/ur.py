"""A UR's controller, as `emulator.rtde` reaches it."""

import numpy as np

from upend.common.arrays import Array
from upend.emulator import rtde
from upend.emulator.devices.arm_controller import EmulatedArmController
from upend.emulator.devices.force_sensor import ForceSensorModel
from upend.emulator.plant import EmulatedPlant
from upend.emulator.reactor import SocketReactor
from upend.hardware.config import CellConfig
from upend.hardware.drivers.ur import SAFETY_MODE_NORMAL
from upend.perception.tracking.poses import (
    make_transform,
    matrix_to_rotation_vector,
    rotation_vector_to_matrix,
)

FORCE_NOISE_N = 0.3
FORCE_DRIFT_N_S = 4 / 300


class EmulatedUr(EmulatedArmController):
    """An alarm is a protective stop, except that the watchdog and a pose out of reach only end the script."""

    def __init__(
        self,
        true_config: CellConfig,
        plant: EmulatedPlant,
        faults: set[str],
        reactor: SocketReactor,
        sensor: ForceSensorModel,
    ) -> None:
        super().__init__(true_config, plant, faults, reactor)
        self.scripts = 0
        """How many have been uploaded, each of which would stop the operator's own program."""
        self._sensor = sensor
        self._uploaded_script_id = self._running_script_id = self._write_count = 0
        self._watchdog_hz = self._watchdog_age_s = self._payload_kg = 0.0

    def raise_alarm(self, name: str) -> None:
        super().raise_alarm(name)
        self._running_script_id = 0

    @property
    def _is_protective_stopped(self) -> bool:
        return self.alarm not in (None, "timeout", "out_of_reach")

    def _get_safety_mode(self) -> int:
        if self._is_protective_stopped:
            return rtde.SAFETY_MODE_PROTECTIVE_STOP
        return rtde.SAFETY_MODE_SAFEGUARD_STOP if "safeguard_stop" in self._faults else SAFETY_MODE_NORMAL

    def _parse_target(self, packet: bytes | None) -> Array | None:
        self._watchdog_age_s += self.plant.cycle_s
        if self._running_script_id and self._watchdog_hz * self._watchdog_age_s > 1:
            self.raise_alarm("timeout")
        if packet is None or len(packet) != rtde.REGISTER_PACKET.size:
            return None
        script_id, write_count, is_servoing, self._watchdog_hz, payload_kg, *pose = (
            rtde.REGISTER_PACKET.unpack(packet)
        )
        if script_id != self._uploaded_script_id:
            self._end_motion()
            self._uploaded_script_id, self._running_script_id, self._watchdog_age_s = script_id, 0, 0.0
            if script_id and not self._is_protective_stopped:
                self._running_script_id, self.scripts, self.alarm = script_id, self.scripts + 1, None
        if not self._running_script_id or write_count == self._write_count:
            return None
        self._write_count, self._watchdog_age_s, self._payload_kg = write_count, 0.0, payload_kg
        if not is_servoing:
            self._end_motion()
        position, rotation = np.reshape(pose, (2, 3))
        return make_transform(rotation_vector_to_matrix(rotation), position) if is_servoing else None

    def _build_reply(self) -> bytes:
        axes = self._flange[:3, :3]
        wrench = self._sensor.read_wrench(self.flange_rotation, self._payload_kg).reshape(2, 3) @ axes.T
        is_link_dropped = "dropped_link" in self._faults
        self._faults.discard("dropped_link")
        pose = (*self._flange[:3, 3].tolist(), *matrix_to_rotation_vector(axes).tolist())
        return rtde.STATE_PACKET.pack(
            self._running_script_id,
            self._get_safety_mode(),
            is_link_dropped,
            self.plant.time,
            *pose,
            *wrench.flat,
        )
