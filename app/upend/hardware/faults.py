"""The reasons for which a cell is disabled."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from upend.errors import UpendError


class FaultCode(StrEnum):
    """The values are public: they appear in the API and in stored trials."""

    NOT_ENABLED = "not_enabled"
    STOPPED = "stopped"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    ERROR = "error"

    OVER_FORCE = "over_force"
    COLLISION = "collision"
    OUTSIDE_WORKSPACE = "outside_workspace"
    INVALID_ACTION = "invalid_action"
    POLICY_ERROR = "policy_error"
    LOST_POSE = "lost_pose"
    DROPPED_OBJECT = "dropped_object"

    ARM_FAULT = "arm_fault"
    SILENT_ARM = "silent_arm"
    FORCE_FAULT = "force_fault"
    STALE_FORCE = "stale_force"
    GRIPPER_FAULT = "gripper_fault"
    NO_CAMERA = "no_camera"
    CAMERA_SILENT = "camera_silent"
    RECORDING_ENDED = "recording_ended"

    ARM_STALLED = "arm_stalled"
    PILOT_DEAD = "pilot_dead"
    """The policy process has hung or exited."""
    SERVER_DEAD = "server_dead"
    SERVER_FROZEN = "server_frozen"


@dataclass(frozen=True)
class Fault:
    """The cause of a disabled cell."""

    reason: str
    """A `FaultCode`, or the code of any other `UpendError` that disabled the cell."""
    detail: str
    """A message for the operator."""

    @classmethod
    def from_error(cls, error: UpendError) -> Self:
        return cls(error.code, error.detail)
