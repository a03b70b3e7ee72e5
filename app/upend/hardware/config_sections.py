"""The sections of a cell file. Lengths are in metres, and positions are the fingertips' in the cell frame."""

import math
from typing import Annotated, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from upend.common.arrays import Vector
from upend.perception.tracking.rig import Rig
from upend.task.compliance import compute_linear_gains
from upend.task.limits import MAX_FORCE_N, NOMINAL_FORCE_N, NOMINAL_LIMITS, Limits

_QUATERNION_NORM_TOLERANCE = 0.01
_DEFAULT_SPEED_M_S = 0.05


def _validate_quaternion(quaternion: tuple[float, ...]) -> tuple[float, ...]:
    if abs(math.hypot(*quaternion) - 1) > _QUATERNION_NORM_TOLERANCE:
        raise ValueError(f"must be (w, x, y, z) of length 1; got {quaternion}")
    return quaternion


def _validate_host(host: str) -> str:
    """Reject a name that `socket` cannot encode, such as one with an empty label."""
    try:
        host.encode("idna")
    except UnicodeError:
        raise ValueError(f"{host!r} is not a valid host name or address") from None
    return host


Host = Annotated[str, Field(pattern=r"^[\w.:-]+$", max_length=200), AfterValidator(_validate_host)]
UnitQuaternion = Annotated[tuple[float, float, float, float], AfterValidator(_validate_quaternion)]
Port = Annotated[int, Field(ge=1, le=65535)]
OffsetMetres = Annotated[float, Field(ge=-0.5, le=0.5)]
YawDegrees = Annotated[float, Field(ge=-720, le=720)]
SideMetres = Annotated[float, Field(ge=0.001, le=0.3)]
CoordinateMetres = Annotated[float, Field(ge=-2, le=2)]


class ConfigSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class DriverConfig(ConfigSection):
    """A section whose keys belong to one device driver."""

    ignored_keys: ClassVar[tuple[str, ...]] = ()
    """Keys of other drivers that format 1 also allows in this driver's section. They have no effect."""

    @property
    def is_emulated(self) -> bool:
        """Whether the section selects an emulated device, which only an `[emulated]` cell may use."""
        return False


class CellFrameConfig(ConfigSection):
    """The cell's frame in the robot's base frame."""

    position_m: tuple[CoordinateMetres, CoordinateMetres, CoordinateMetres]
    quaternion: UnitQuaternion
    wall_height_m: float = Field(ge=0.02, le=0.5)


class ToolConfig(ConfigSection):
    """Offsets are in the flange's frame, whose z points out of the arm."""

    tip_m: tuple[OffsetMetres, OffsetMetres, OffsetMetres]
    yaw_deg: YawDegrees = 0.0
    """From the flange's x to the fingers' travel, away from the wall while the tool points down."""
    mass_kg: float = Field(ge=0, le=10)
    """The total mass that the force sensor carries."""
    centre_of_mass_m: tuple[OffsetMetres, OffsetMetres, OffsetMetres]
    finger_size_m: tuple[SideMetres, SideMetres, SideMetres] = Rig.finger_size
    body_size_m: tuple[SideMetres, SideMetres, SideMetres] = Rig.body_size


class ComplianceConfig(ConfigSection):
    stiffness_n_per_m: float = Field(1000.0, ge=200, le=20000)
    """At a force limit of 10 N. It scales with a trial's force limit."""
    pace: float = Field(compute_linear_gains(1).max_speed / _DEFAULT_SPEED_M_S, ge=2, le=20)
    """The minimum factor by which the compliance law runs slower than in simulation."""
    lead_s: float = Field(0.04, ge=0, le=0.2)
    """How far ahead the force is extrapolated, to make up for the arm's lag."""


class LimitsConfig(ConfigSection):
    workspace_min_m: tuple[CoordinateMetres, CoordinateMetres, CoordinateMetres]
    workspace_max_m: tuple[CoordinateMetres, CoordinateMetres, CoordinateMetres]
    speed_m_s: float = Field(_DEFAULT_SPEED_M_S, ge=0.005, le=0.25)
    acceleration_m_s2: float = Field(2.0, ge=0.2, le=5)
    turn_deg_s: float = Field(30.0, ge=2, le=90)
    turn_acceleration_deg_s2: float = Field(600.0, ge=50, le=1000)
    force_n: float = Field(NOMINAL_LIMITS.peak_force_n, ge=15, le=100)
    """The wrist reading that stops the arm. It also determines `max_commanded_force_n`."""
    torque_nm: float = Field(6.0, ge=1, le=20)
    """About the fingertips."""
    touch_n: float = Field(8.0, ge=2, le=20)
    """The change of force that counts as a collision on the way to a pose."""

    @property
    def max_commanded_force_n(self) -> float:
        """The greatest force limit F whose peak of 2 F + 20 N is within `force_n`, and at least 10 N."""
        force_n = NOMINAL_FORCE_N + (self.force_n - NOMINAL_LIMITS.peak_force_n) / 2
        return min(max(force_n, NOMINAL_FORCE_N), MAX_FORCE_N)

    def clamp_force_limit(self, force_limit_n: float) -> float:
        """Return the force limit nearest to `force_limit_n` that this cell allows. NaN gives the lowest."""
        return min(max(NOMINAL_FORCE_N, force_limit_n), self.max_commanded_force_n)

    def compute_trip_force(self, force_limit_n: float) -> float:
        """Return the wrist reading in newtons that stops a trial under `force_limit_n`."""
        return min(self.force_n, Limits(force_n=force_limit_n).peak_force_n)

    def is_in_workspace(self, position: Vector, tolerance_m: float = 0.0) -> bool:
        bounds = zip(self.workspace_min_m, position, self.workspace_max_m, strict=True)
        return all(low - tolerance_m <= value <= high + tolerance_m for low, value, high in bounds)


class PosesConfig(ConfigSection):
    home_m: Vector
    place_m: Vector
    """The release position of a retrieved object, unless it touches down first."""
    place_pitch_deg: float | None = Field(None, ge=-45, le=90)
    """Defaults to the pitch of the grasp, which keeps the object upright."""
