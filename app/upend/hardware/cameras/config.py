"""The `[camera]` and `[tags]` sections of a cell file."""

import math
from abc import abstractmethod
from collections import Counter
from pathlib import Path
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from upend.common.arrays import Array, Vector
from upend.hardware.cameras.camera import Camera
from upend.hardware.config_sections import ConfigSection, DriverConfig, OffsetMetres, UnitQuaternion
from upend.perception.tracking.rig import DEFAULT_TAG_SETS, TagSpec

TagId = Annotated[int, Field(ge=0, le=586)]
TagSize = Annotated[float, Field(ge=0.005, le=0.14)]
_MAX_CAMERA_DISTANCE_M = 3


class CameraConfig(DriverConfig):
    """The keys that all cameras share. Each driver defines a subclass."""

    buffers_stale_frame: ClassVar[bool] = False
    """Whether the first frame after a pause is the one that followed the previous read."""

    source: str
    position_m: Vector
    """The colour camera's position in the cell frame."""
    quaternion: UnitQuaternion
    """(w, x, y, z). The camera's x is to the image's right, its y down and its z forward."""

    @model_validator(mode="after")
    def _validate_position(self) -> Self:
        if not (self.position_m[2] > 0 and math.hypot(*self.position_m) < _MAX_CAMERA_DISTANCE_M):
            raise ValueError(
                f"position_m must be in metres, above the table and within {_MAX_CAMERA_DISTANCE_M} m of the "
                f"wall's foot; got {self.position_m}"
            )
        return self

    @property
    def pose(self) -> Array:
        """The (7,) position and unit quaternion, for `Rig.camera`."""
        return np.append(self.position_m, np.divide(self.quaternion, math.hypot(*self.quaternion)))

    def resolve_paths(self, directory: Path) -> Self:
        """Return this section with its relative paths resolved against `directory`."""
        return self

    @abstractmethod
    def open_camera(self) -> Camera:
        """Connect to the camera. Raise CameraError if it is unavailable."""


class TagSetConfig(ConfigSection):
    first: TagId
    last: TagId
    size_m: TagSize
    """The side of the black square."""


class TagsConfig(ConfigSection):
    """The defaults are the sheet that `upend cell tags` prints."""

    sets: tuple[TagSetConfig, ...] = Field(
        default_factory=lambda: tuple(
            TagSetConfig(first=first_id, last=last_id, size_m=size)
            for first_id, last_id, size in DEFAULT_TAG_SETS
        )
    )
    gripper_id: TagId = TagSpec.gripper_id
    gripper_size_m: TagSize = TagSpec.gripper_size_m
    gripper_position_m: tuple[OffsetMetres, OffsetMetres, OffsetMetres] = TagSpec.gripper_position_m
    """The centre of the calibration tag, in the gripper's frame."""

    @model_validator(mode="after")
    def _validate_tag_ids(self) -> Self:
        if any(tags.last < tags.first for tags in self.sets):
            raise ValueError("each set's `last` must be at least its `first`")
        ids = [
            self.gripper_id,
            *(tag_id for tags in self.sets for tag_id in range(tags.first, tags.last + 1)),
        ]
        if duplicate_ids := sorted(tag_id for tag_id, count in Counter(ids).items() if count > 1):
            raise ValueError(f"tag {duplicate_ids[0]} is listed twice")
        return self

    @property
    def tags(self) -> TagSpec:
        """The value for `Rig.tags`."""
        sizes = {tag_id: tags.size_m for tags in self.sets for tag_id in range(tags.first, tags.last + 1)}
        return TagSpec(sizes, self.gripper_id, self.gripper_size_m, self.gripper_position_m)
