"""A MELFA controller whose program is at `Mxt` in pose mode."""

from math import pi

from upend.common.arrays import Array
from upend.emulator.devices.arm_controller import EmulatedArmController
from upend.emulator.plant import EmulatedPlant
from upend.emulator.reactor import SocketReactor
from upend.hardware.config import CellConfig
from upend.hardware.drivers import mxt

SERVO_LAG_S = 0.01
_CONFIGURATION_FLAGS = (7, 0)
_POSE_DATA_TYPES = (mxt.DATA_TYPE_POSE, 4, mxt.DATA_TYPE_POSE_FEEDBACK)


class EmulatedAssista(EmulatedArmController):
    """It is silent after an alarm. After an orderly end, its program starts again by itself.

    Every pose that it is asked to monitor is the encoders', and any other monitor is zeros.
    """

    def __init__(
        self,
        true_config: CellConfig,
        plant: EmulatedPlant,
        faults: set[str],
        reactor: SocketReactor,
        timeout_cycles: int,
    ) -> None:
        """`timeout_cycles` is the parameter MXTTOUT: empty cycles before an alarm, or -1 for never."""
        super().__init__(true_config, plant, faults, reactor)
        self._timeout_cycles = timeout_cycles
        self._empty_cycle_count = self._missed_cycle_count = 0
        self._request: tuple | None = None

    def reset(self) -> None:
        super().reset()
        self._request = None

    def _parse_target(self, packet: bytes | None) -> Array | None:
        if self.alarm:
            return None
        if packet is None or len(packet) != mxt.PACKET.size:
            self._empty_cycle_count += self._request is not None and self._timeout_cycles != -1
            if self._empty_cycle_count == self._timeout_cycles:
                self._empty_cycle_count = 0
                self.raise_alarm("timeout")
            return None
        fields = self._request = mxt.PACKET.unpack(packet)
        self._missed_cycle_count, self._empty_cycle_count = self._empty_cycle_count, 0
        if fields[0] != mxt.COMMAND_MOVE:
            self._request = None if fields[0] == mxt.COMMAND_END else fields
            self._end_motion()
        elif fields[1] != mxt.DATA_TYPE_POSE:
            self.raise_alarm("wrong_send_type")
        elif fields[12:14] != _CONFIGURATION_FLAGS:
            self.raise_alarm("wrong_configuration")
        else:
            return mxt.decode_flange_pose(fields[4:10])
        return None

    def _build_reply(self) -> bytes | None:
        if self.alarm or not (request := self._request):
            return None
        pose = mxt.encode_flange_pose(self._flange, (0, 0, 0, 0, 0, 0))
        # The controller keeps B within a quarter turn, and A and C within a half.
        if abs(pose[4]) > pi / 2:
            pose = mxt.encode_flange_pose(self._flange, (0, 0, 0, 0, 0, pi if pose[5] < 0 else -pi))
        first_monitor, *other_monitors = (
            (
                data_type,
                0,
                *((*pose, 0, 0, *_CONFIGURATION_FLAGS) if data_type in _POSE_DATA_TYPES else (0,) * 10),
            )
            for data_type in (request[2], *request[21::12])
        )
        counters = (0, 0, 0, 0, 0, min(self._missed_cycle_count, 0xFFFF), request[20])
        return mxt.PACKET.pack(
            request[0],
            request[2],
            *first_monitor,
            *counters,
            *other_monitors[0],
            *other_monitors[1],
            *other_monitors[2],
        )
