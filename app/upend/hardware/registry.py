"""The drivers that a cell file may name.

A driver is registered as the import path of its config class: below for a built-in one, and under the
registry's entry point group for one in another package.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from upend.hardware.cameras.config import CameraConfig
from upend.hardware.config_sections import DriverConfig
from upend.hardware.drivers.config import (
    IMPORT_PATH_PATTERN,
    ArmConfig,
    ForceSensorConfig,
    GripperConfig,
    ImportedArmConfig,
)


@dataclass(frozen=True)
class DriverRegistry[Config: DriverConfig]:
    base_class: type[Config]
    entry_point_group: str
    built_in_paths: Mapping[str, str]
    name_key: str = "kind"
    """The key of the section that names the driver."""
    import_path_class: type[Config] | None = None
    """The config class for a name of the form `module:Class`, if that form is allowed."""

    def validate_section(self, section: Any) -> Config:
        """Validate a section with the config class of its driver. Raise ValueError if invalid."""
        if isinstance(section, self.base_class):
            return section
        if not isinstance(section, Mapping) or not isinstance(name := section.get(self.name_key), str):
            raise ValueError(f"it must be a table whose {self.name_key} is one of: {self._format_names()}")
        config_class = self._load_config_class(name)
        return config_class.model_validate(
            {key: value for key, value in section.items() if key not in config_class.ignored_keys}
        )

    def _load_config_class(self, name: str) -> type[Config]:
        if self.import_path_class and re.fullmatch(IMPORT_PATH_PATTERN, name):
            return self.import_path_class
        # A built-in name takes precedence, and needs no scan of the installed packages.
        path = self.built_in_paths.get(name) or self._find_installed_paths().get(name)
        if path is None:
            raise ValueError(f"{self.name_key} {name!r} is unknown. Choose from: {self._format_names()}")
        try:
            config_class = resolve_name(path)
        except (ImportError, AttributeError) as error:
            raise ValueError(f"the driver {name!r} cannot be imported from {path}: {error}") from error
        if not (isinstance(config_class, type) and issubclass(config_class, self.base_class)):
            raise ValueError(f"the driver {name!r} at {path} must subclass {self.base_class.__name__}")
        return config_class

    def _find_installed_paths(self) -> dict[str, str]:
        return {entry.name: entry.value for entry in entry_points(group=self.entry_point_group)}

    def _format_names(self) -> str:
        names = list({**self.built_in_paths, **self._find_installed_paths()})
        return ", ".join([*names, "module:Class"] if self.import_path_class else names)


# The registries only check subclasses against their abstract base classes, and never instantiate those.
# mypy: disable-error-code="type-abstract"
ARM_DRIVERS = DriverRegistry[ArmConfig](
    ArmConfig,
    "upend.arms",
    {
        "assista": "upend.hardware.drivers.mxt:MxtConfig",
        "ur": "upend.hardware.drivers.ur:UrConfig",
    },
    import_path_class=ImportedArmConfig,
)
GRIPPER_DRIVERS = DriverRegistry[GripperConfig](
    GripperConfig,
    "upend.grippers",
    {
        "wsg32": "upend.hardware.drivers.wsg:WsgConfig",
        "robotiq-2f85": "upend.hardware.drivers.robotiq:RobotiqConfig",
        "robotiq-hand-e": "upend.hardware.drivers.robotiq:RobotiqConfig",
    },
)
FORCE_SENSOR_DRIVERS = DriverRegistry[ForceSensorConfig](
    ForceSensorConfig,
    "upend.force_sensors",
    {
        "netft": "upend.hardware.drivers.netft:NetFtConfig",
        "arm": "upend.hardware.drivers.config:BuiltInForceSensorConfig",
    },
)
CAMERA_DRIVERS = DriverRegistry[CameraConfig](
    CameraConfig,
    "upend.cameras",
    {
        "realsense": "upend.hardware.cameras.realsense:RealSenseConfig",
        "recording": "upend.hardware.cameras.realsense:RecordingConfig",
        "emulator": "upend.hardware.cameras.emulated:EmulatedCameraConfig",
    },
    name_key="source",
)
