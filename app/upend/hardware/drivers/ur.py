"""A Universal Robots arm and its built-in force sensor, through ur_rtde."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any, cast

import numpy as np

from upend.common.arrays import Array
from upend.hardware.config import CellConfig
from upend.hardware.drivers.config import LibraryArmConfig
from upend.hardware.drivers.devices import DeviceError, Feedback
from upend.hardware.faults import FaultCode
from upend.perception.tracking.poses import (
    make_transform,
    matrix_to_rotation_vector,
    rotation_vector_to_matrix,
)

SERVO_LOOKAHEAD_S = 0.03
_SERVO_GAIN = 1000
ROBOT_MODE_RUNNING = 7
SAFETY_MODE_NORMAL = 1
SAFETY_MODE_REDUCED = 2
_WATCHDOG_TIMEOUT_S = 0.1


@contextmanager
def _translate_errors(operation: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise DeviceError(FaultCode.ARM_FAULT, f"The UR failed {operation}: {error}") from error


class UrArm:
    """The control interface stops any running program, so it exists only while the cell is enabled."""

    def __init__(self, config: CellConfig) -> None:
        arm = cast(LibraryArmConfig, config.arm)
        try:
            self._rtde_control, rtde_receive = (
                import_module(arm.library or name) for name in ("rtde_control", "rtde_receive")
            )
        except ImportError as error:
            raise DeviceError(
                FaultCode.ARM_FAULT, f"{error}. A UR needs: pip install 'upend-robotics[ur]'"
            ) from error
        self._config = config
        self._timestamp = None
        self._control: Any = None
        with _translate_errors("to connect"):
            self._receiver = rtde_receive.RTDEReceiveInterface(arm.host, 1 / arm.cycle_s)
        self._period_start = self._receiver.initPeriod()

    def engage(self) -> None:
        arm, tool = self._config.arm, self._config.tool
        with _translate_errors("to hand over control. It must be in Remote Control, with no protective stop"):
            if not self._receiver.isConnected():
                self._receiver.reconnect()
            control = self._control = self._rtde_control.RTDEControlInterface(arm.host, 1 / arm.cycle_s)
            # With the TCP at the flange, every series of controller gives the wrench about the same point.
            self._require_accepted(control.setTcp([0.0] * 6))
            self._require_accepted(control.setPayload(tool.mass_kg, list(tool.centre_of_mass_m)))
            self._require_accepted(
                control.setWatchdog(1 / self._config.create_clock().extend_timeout(_WATCHDOG_TIMEOUT_S))
            )

    def send(self, flange: Array | None) -> None:
        if self._control is None:
            return
        with _translate_errors("to take a target"):
            if flange is None:
                self._require_accepted(self._control.kickWatchdog())
            else:
                pose = [*flange[:3, 3].tolist(), *matrix_to_rotation_vector(flange[:3, :3]).tolist()]
                self._require_accepted(
                    self._control.servoL(
                        pose, 0.0, 0.0, self._config.arm.cycle_s, SERVO_LOOKAHEAD_S, _SERVO_GAIN
                    )
                )

    def receive(self, extra_timeout_s: float = 0.0) -> Feedback | None:
        receiver = self._receiver
        deadline = time.monotonic() + extra_timeout_s
        with _translate_errors("to report"):
            while True:
                receiver.waitPeriod(self._period_start)
                self._period_start = receiver.initPeriod()
                # The getters go on giving their last values after a disconnection.
                if (timestamp := receiver.getTimestamp()) != self._timestamp:
                    break
                if time.monotonic() >= deadline:
                    return None
            self._timestamp = timestamp
            if (
                receiver.isProtectiveStopped()
                or receiver.isEmergencyStopped()
                or receiver.getRobotMode() != ROBOT_MODE_RUNNING
            ):
                detail = "The UR has a protective or emergency stop, or no power. Clear it on the pendant."
                raise DeviceError(FaultCode.ARM_FAULT, detail)
            if (safety_mode := receiver.getSafetyMode()) not in (SAFETY_MODE_NORMAL, SAFETY_MODE_REDUCED):
                detail = f"The UR is in safety mode {safety_mode}. Clear its stop on the pendant."
                raise DeviceError(FaultCode.ARM_FAULT, detail)
            pose, wrench = receiver.getActualTCPPose(), receiver.getActualTCPForce()
        rotation = rotation_vector_to_matrix(pose[3:])
        return Feedback(make_transform(rotation, pose[:3]), (np.reshape(wrench, (2, 3)) @ rotation).ravel())

    def release(self) -> None:
        control, self._control = self._control, None
        if control is not None:
            with suppress(RuntimeError):  # then the watchdog stops the script
                control.servoStop()
                control.stopScript()
                control.disconnect()

    def close(self) -> None:
        self.release()
        self._receiver.disconnect()

    @staticmethod
    def _require_accepted(is_accepted: bool) -> None:
        if not is_accepted:
            raise RuntimeError("its script has stopped. The pendant's log says why.")


class UrConfig(LibraryArmConfig):
    def open_arm(self, cell: CellConfig) -> UrArm:
        return UrArm(cell)
