"""One cycle of I/O with the arm and the force sensor, and the age of their readings."""

from contextlib import suppress
from math import hypot, isfinite

import numpy as np

from upend.common.arrays import Array
from upend.hardware.clock import Clock
from upend.hardware.config import CellConfig
from upend.hardware.control.wrench_compensation import WrenchCompensator
from upend.hardware.drivers.connect import open_arm, open_force_sensor
from upend.hardware.drivers.devices import Arm, DeviceError, ForceSensor
from upend.hardware.faults import Fault, FaultCode
from upend.hardware.transforms import CellTransforms

# Both are measured in controller cycles, not in wall time.
ARM_TIMEOUT_S = 0.05
FORCE_TIMEOUT_S = 0.08


class ArmIo:
    def __init__(self, config: CellConfig, clock: Clock) -> None:
        self._config = config
        self._clock = clock
        self._transforms = CellTransforms(config.frame, config.tool)
        self._compensator = WrenchCompensator(config)
        self.arm: Arm | None = None
        self.sensor: ForceSensor | None = None
        self._flange, self._rotation = np.eye(4), np.eye(3)
        self._zeroing_readings: list[Array] | None = None
        self._device_fault: Fault | None = None
        self.tip_wrench = [0.0] * 6
        """Force, and torque about the fingertips, in the cell's axes."""
        self.force_n = 0.0
        self.is_in_contact = False
        """Whether the force is known to be real, so that zeroing would hide it."""
        self.feedback_age_s = self.force_age_s = np.inf

    def connect_devices(self) -> None:
        """Connect any missing device. The sensor is first, since an arm must be polled without gaps."""
        try:
            self.sensor = self.sensor or open_force_sensor(self._config)
            if self.sensor:
                self.sensor.start_streaming()
            self.arm = self.arm or open_arm(self._config)
        except DeviceError as error:
            self._device_fault = Fault.from_error(error)
            raise

    @property
    def configuration(self) -> list[float] | None:
        return (
            self._transforms.compute_configuration(self._flange)
            if self.feedback_age_s <= ARM_TIMEOUT_S
            else None
        )

    @property
    def fault(self) -> Fault | None:
        if self._device_fault:
            return self._device_fault
        if self.feedback_age_s > ARM_TIMEOUT_S:
            remedy = "Check its cable and its alarms, and that its program is running."
            return Fault(FaultCode.SILENT_ARM, f"The arm does not answer. {remedy}")
        if self.force_age_s > FORCE_TIMEOUT_S:
            return Fault(FaultCode.STALE_FORCE, "The force sensor sends nothing new. Check its cable.")
        return None

    def run_cycle(self, target: list[float] | None) -> None:
        """Command the configuration `target` for one cycle, or only read the devices if it is None."""
        assert self.arm
        config = self._config
        clock = self._clock
        was_replying = self.feedback_age_s == 0
        self.feedback_age_s += config.arm.cycle_s
        self.force_age_s += config.arm.cycle_s
        self._device_fault = feedback = reading = None
        try:
            try:
                self.arm.send(None if target is None else self._transforms.compute_flange_pose(target))
            finally:
                feedback = self.arm.receive(clock.feedback_grace_s if was_replying else 0.0)
            reading = self.sensor.read_wrench() if self.sensor else None
            if feedback is None and reading is None and was_replying and clock.feedback_retry_s:
                feedback = self.arm.receive(clock.feedback_retry_s)
                reading = self.sensor.read_wrench() if self.sensor else None
        except DeviceError as error:
            self._device_fault = Fault.from_error(error)
        if feedback:
            self._flange, self.feedback_age_s = feedback.flange, 0.0
            self._rotation = self._transforms.base_to_cell[:3, :3] @ feedback.flange[:3, :3]
            reading = reading if self.sensor else feedback.wrench
        if reading is not None and isfinite(
            sum(tip_wrench := self._compensator.compute_tip_wrench(reading, self._rotation))
        ):
            self.tip_wrench, self.force_n, self.force_age_s = tip_wrench, hypot(*tip_wrench[:3]), 0.0
            if self._zeroing_readings is not None:
                self._zeroing_readings.append(reading)

    def begin_zeroing(self) -> None:
        self._zeroing_readings = []

    def end_zeroing(self, should_apply: bool = True) -> None:
        if self._zeroing_readings and should_apply:
            self._compensator.estimate_bias(self._zeroing_readings, self._rotation)
            self.tip_wrench, self.force_n, self.is_in_contact = [0.0] * 6, 0.0, False
        self._zeroing_readings = None

    def close(self) -> None:
        for device in (self.arm, self.sensor):
            if device:
                with suppress(DeviceError):
                    device.close()
