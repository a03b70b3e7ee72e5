"""The cell file: the description of one robot cell, validated before any device is contacted."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomlkit
from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationError, model_validator

from upend.common.enums import CellKind
from upend.common.files import write_atomically
from upend.errors import InvalidInputError
from upend.hardware.cameras.config import CameraConfig, TagsConfig
from upend.hardware.clock import Clock
from upend.hardware.config_sections import (
    CellFrameConfig,
    ComplianceConfig,
    ConfigSection,
    LimitsConfig,
    PosesConfig,
    ToolConfig,
)
from upend.hardware.drivers.config import ArmConfig, ForceSensorConfig, GripperConfig
from upend.hardware.emulation import EmulatedCellConfig, require_loopback_hosts
from upend.hardware.registry import ARM_DRIVERS, CAMERA_DRIVERS, FORCE_SENSOR_DRIVERS, GRIPPER_DRIVERS
from upend.perception.tracking.rig import Rig

CELL_FILE_FORMAT = 1
TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
_MIN_CLEARED_HEIGHT_M = 0.2
TRANSIT_CLEARANCE_M = 0.05
"""Between the fingertip and what it passes over. It clears the gripper's body at any pitch."""


class CellConfig(ConfigSection):
    format: Literal[1]
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$")
    arm: Annotated[SerializeAsAny[ArmConfig], BeforeValidator(ARM_DRIVERS.validate_section)]
    gripper: Annotated[SerializeAsAny[GripperConfig], BeforeValidator(GRIPPER_DRIVERS.validate_section)]
    force: Annotated[
        SerializeAsAny[ForceSensorConfig], BeforeValidator(FORCE_SENSOR_DRIVERS.validate_section)
    ]
    frame: CellFrameConfig
    tool: ToolConfig
    compliance: ComplianceConfig = Field(default_factory=lambda: ComplianceConfig.model_validate({}))
    limits: LimitsConfig
    poses: PosesConfig
    camera: Annotated[SerializeAsAny[CameraConfig], BeforeValidator(CAMERA_DRIVERS.validate_section)]
    tags: TagsConfig = Field(default_factory=TagsConfig)
    emulated: EmulatedCellConfig | None = None

    @model_validator(mode="after")
    def _validate_sections(self) -> Self:
        if self.name == "sim":
            raise ValueError('the name "sim" belongs to the simulator')
        if self.force.is_built_in and not self.arm.reports_force:
            raise ValueError(f"the arm {self.arm.kind!r} reports no force, so force.kind must name a sensor")
        for name in ("home_m", "place_m"):
            if not self.limits.is_in_workspace(position_m := getattr(self.poses, name)):
                raise ValueError(f"poses.{name} is outside the workspace: {position_m}")
        min_height_m = round(max(self.frame.wall_height_m, _MIN_CLEARED_HEIGHT_M) + TRANSIT_CLEARANCE_M, 4)
        if self.poses.home_m[2] < min_height_m:
            raise ValueError(
                f"poses.home_m must be at least {min_height_m:g} m high, to clear the wall and a "
                f"standing object; got {self.poses.home_m[2]:g} m"
            )
        if self.emulated:
            require_loopback_hosts(filter(None, (self.arm.host, self.gripper.host, self.force.host)))
        elif any(device.is_emulated for device in (self.arm, self.gripper, self.force, self.camera)):
            raise ValueError("a cell with emulated devices needs its [emulated] table")
        return self

    @property
    def transit_height_m(self) -> float:
        """The height at which the gripper turns and crosses the table."""
        return self.poses.home_m[2]

    @property
    def kind(self) -> Literal[CellKind.EMULATED, CellKind.REAL]:
        return CellKind.EMULATED if self.emulated else CellKind.REAL

    @property
    def rig(self) -> Rig:
        return Rig(self.camera.pose, self.tags.tags, self.tool.finger_size_m, self.tool.body_size_m)

    def create_clock(self) -> Clock:
        return self.emulated.create_clock() if self.emulated else Clock()


def _make_file_error(source: Path | str, cause: str) -> InvalidInputError:
    return InvalidInputError("bad_cell_file", f"{source} cannot be used: {cause}.")


def validate_config(content: Mapping[str, Any], source: Path | str = "The cell file") -> CellConfig:
    if content.get("format", CELL_FILE_FORMAT) != CELL_FILE_FORMAT:
        raise _make_file_error(
            source, f"it has format {content['format']!r}, and this version reads format {CELL_FILE_FORMAT}"
        )
    try:
        return CellConfig.model_validate(content)
    except ValidationError as error:
        causes = (
            (".".join(map(str, issue["loc"])), issue["msg"].removeprefix("Value error, "))
            for issue in error.errors()
        )
        raise _make_file_error(
            source, "; ".join(": ".join(filter(None, cause)) for cause in causes)
        ) from None


def load(path: Path) -> CellConfig:
    """Read and validate a cell file. Relative paths in it are resolved against its directory."""
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise _make_file_error(path, f"it cannot be read as TOML in UTF-8 ({error})") from None
    config = validate_config(content, path)
    return config.model_copy(update={"camera": config.camera.resolve_paths(path.parent)})


def save_config(config: CellConfig, path: Path) -> None:
    write_atomically(
        path.resolve(), tomlkit.dumps(config.model_dump(mode="json", exclude_none=True, exclude_unset=True))
    )


def update_config_file(path: Path, changes: Mapping[str, Mapping[str, Any]]) -> CellConfig:
    """Apply `changes`, by section and key, and keep the rest of the file with its comments."""
    document: Any = tomlkit.parse(path.read_text("utf-8-sig"))
    for table, values in changes.items():
        document[table].update(values)
    validate_config(document.unwrap(), path)
    write_atomically(path.resolve(), tomlkit.dumps(document))
    return load(path)
