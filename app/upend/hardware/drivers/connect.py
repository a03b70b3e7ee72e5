"""Connections to the devices of a cell. Connecting moves nothing."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from upend.errors import ConflictError
from upend.hardware.config import CellConfig
from upend.hardware.drivers.devices import Arm, DeviceError, ForceSensor, Gripper
from upend.hardware.faults import FaultCode


def acquire_arm_lock(config: CellConfig) -> BaseFileLock:
    """Lock the cell against other processes, since a second client would take over the device streams."""
    name = f"upend-arm-{config.arm.host}-{config.arm.port or 0}.lock".replace(":", "-")
    lock = FileLock(Path(tempfile.gettempdir(), name), mode=0o666, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        detail = f"Another Upend process is using the arm at {config.arm.host}. Stop that one first."
        raise ConflictError("cell_in_use", detail) from None
    return lock


def _open_device[Device](
    open_driver: Callable[[CellConfig], Device], config: CellConfig, section_name: str, code: FaultCode
) -> Device:
    try:
        return open_driver(config)
    except OSError as error:
        host = getattr(config, section_name).host
        raise DeviceError(code, f"The {section_name} device at {host} cannot be reached: {error}.") from error


def open_arm(config: CellConfig) -> Arm:
    return _open_device(config.arm.open_arm, config, "arm", FaultCode.ARM_FAULT)


def open_force_sensor(config: CellConfig) -> ForceSensor | None:
    """Return the external force sensor, or None if the arm has a built-in one."""
    return _open_device(config.force.open_force_sensor, config, "force", FaultCode.FORCE_FAULT)


def open_gripper(config: CellConfig) -> Gripper:
    return _open_device(config.gripper.open_gripper, config, "gripper", FaultCode.GRIPPER_FAULT)
