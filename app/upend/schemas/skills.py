"""The server's capabilities, and the features of one depth image."""

from typing import Literal

from pydantic import Field

from upend.common.arrays import Vector
from upend.schemas.common import ResponseModel
from upend.task.objects import Shape


class Health(ResponseModel):
    status: Literal["ok"] = "ok"
    version: str


class TaskSummary(ResponseModel):
    name: str
    description: str
    is_chained: bool = Field(description="Whether it runs a chain of skills, and so takes `transitions`.")
    round_count: int = Field(description="The objects that one trial must complete: its highest `score`.")


class Skills(ResponseModel):
    bundle: str = Field(description="The content hash of the trained networks.")
    default_policy: str
    policies: list[str]
    policy_versions: dict[str, str] = Field({}, description="The version of each plug-in among `policies`.")
    tasks: list[TaskSummary] = Field([], description="The built-in tasks, then those of installed packages.")
    conditions: list[str]
    suites: list[str]
    simulator_version: str


class ObjectFeatures(ResponseModel):
    feature: list[float] = Field(description="The mean of the encoder's latent.")
    feature_std: list[float]
    shape: Shape
    shape_probabilities: dict[Shape, float]
    size_m: Vector = Field(description="Length, width and height, measured on the depth points.")
    encoder_size_m: Vector
    width_profile_m: list[float] = Field(description="In equal slices of the length, from the standing end.")
    height_profile_m: list[float]
    end_setbacks_m: list[float] = Field(
        [], description="How far the surface lies behind the +x end, in 5 lanes from -y, each at 4 heights."
    )
    is_disc: bool
    in_range: bool = Field(description="Inside the sizes and masses at which success was measured.")
    warnings: list[str]
