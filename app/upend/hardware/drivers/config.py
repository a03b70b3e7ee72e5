"""Base classes for the `[arm]`, `[gripper]` and `[force]` sections. Each driver defines a subclass."""

from abc import abstractmethod
from pkgutil import resolve_name
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from upend.hardware.config_sections import DriverConfig, Host, Port
from upend.hardware.drivers.devices import Arm, DeviceError, ForceSensor, Gripper
from upend.hardware.faults import FaultCode

if TYPE_CHECKING:
    from upend.hardware.config import CellConfig

IMPORT_PATH_PATTERN = r"^[\w.]+:\w+$"


class ArmConfig(DriverConfig):
    reports_force: ClassVar[bool] = True
    """Whether `Feedback.wrench` is set, which `force.kind = "arm"` requires."""
    needs_program_start: ClassVar[bool] = False
    """Whether the operator must start a program on the controller before the cell is enabled."""

    kind: str
    host: Host
    port: Port | None = None
    cycle_s: float = Field(ge=0.001, le=0.008)

    @abstractmethod
    def open_arm(self, cell: CellConfig) -> Arm:
        """Connect without moving anything. Raise OSError or DeviceError if the arm is unreachable."""


class LibraryArmConfig(ArmConfig):
    """An arm whose driver uses a vendor library, which an emulator can replace."""

    library: str | None = Field(None, pattern=r"^[\w.]+$")
    """The module to import instead of the vendor's."""

    @property
    def is_emulated(self) -> bool:
        return self.library is not None


class ImportedArmConfig(LibraryArmConfig):
    """`kind = "module:Class"`: an unregistered driver whose constructor takes the `CellConfig`."""

    kind: str = Field(pattern=IMPORT_PATH_PATTERN)

    def open_arm(self, cell: CellConfig) -> Arm:
        try:
            driver_class = resolve_name(self.kind)
        except (ImportError, AttributeError) as error:
            detail = f"The arm's driver, {self.kind}, cannot be imported: {error}."
            raise DeviceError(FaultCode.ARM_FAULT, detail) from error
        return driver_class(cell)


class GripperConfig(DriverConfig):
    kind: str
    host: Host
    port: Port | None = None
    force_n: float = Field(10.0, gt=0, le=100)
    """If omitted, a trial grips with its force limit. Raised to the gripper's minimum force if below it."""
    speed_m_s: float = Field(0.1, ge=0.005, le=0.4)

    def select_grip_force(self, force_limit_n: float) -> float:
        """Return each finger's force in newtons for a trial under `force_limit_n`."""
        return self.force_n if "force_n" in self.model_fields_set else force_limit_n

    @abstractmethod
    def open_gripper(self, cell: CellConfig) -> Gripper:
        """Connect without moving the fingers. Raise OSError or DeviceError if the gripper is unreachable."""


class ForceSensorConfig(DriverConfig):
    is_built_in: ClassVar[bool] = False
    """Whether the arm reports the wrench, with the tool's weight already subtracted."""

    kind: str
    host: Host | None = None

    @abstractmethod
    def open_force_sensor(self, cell: CellConfig) -> ForceSensor | None:
        """Connect to the sensor. Return None for a built-in one."""


class BuiltInForceSensorConfig(ForceSensorConfig):
    is_built_in = True
    ignored_keys = ("port", "http_port", "offset_m", "yaw_deg")

    host: None = None

    def open_force_sensor(self, cell: CellConfig) -> None:
        return None
