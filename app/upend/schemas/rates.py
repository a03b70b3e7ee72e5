"""Success tables."""

from typing import Any, Literal

from pydantic import Field, field_validator

from upend.common.arrays import Vector
from upend.schemas.common import ResponseModel
from upend.schemas.trials import Setup, TrialFilter
from upend.task.objects import Shape

GROUP_BY_KEYS = ("shape", "object")


class RateQuery(TrialFilter):
    group_by: str = Field("", description="`shape`, `object`, or both with a comma.")
    format: Literal["json", "csv", "markdown"] = "json"

    @field_validator("group_by")
    @classmethod
    def _normalize_group_by(cls, text: str) -> str:
        # Rows are always split by setup, so a setup field is accepted and has no effect.
        valid_keys = (*GROUP_BY_KEYS, *Setup.model_fields)
        keys = [key.strip() for key in text.split(",") if key.strip()]
        for key in keys:
            if key not in valid_keys:
                raise ValueError(f"cannot group by {key!r}; choose from {', '.join(valid_keys)}")
        return ",".join(keys)


class Summary(ResponseModel):
    successes: int
    trials: int
    rate: float | None = Field(description="Null, like the intervals, where no trial counts.")
    ci_low: float | None = Field(description="The 95% Wilson interval: for more trials on these objects.")
    ci_high: float | None
    cluster_ci_low: float | None = Field(
        description="The 95% interval for other objects like these, which respects that trials on one object "
        "are correlated. Null for a single distinct object."
    )
    cluster_ci_high: float | None
    distinct_objects: int = Field(
        description="Objects with counted trials, where copies and captures of one object count once."
    )
    mean_score: float | None = Field(description="Out of the task's `round_count`. With one round, the rate.")
    overruled: int = Field(description="Trials whose verdict an operator reversed. The reversal counts.")
    excluded: int = Field(description="Trials that were cancelled, interrupted or in error.")
    excluded_by_status: dict[str, int]
    failure_reasons: dict[str, int]
    failure_causes: dict[str, int] = Field(
        default_factory=dict, description="Of the failures that have a cause. A robot's have none."
    )
    force_limit_range_n: tuple[float, float] | None = Field(
        None, description="The lowest and highest force limit of the counted trials that recorded one."
    )


class Rate(Summary, Setup):
    shape: Shape | None = Field(description="Set when grouped by shape or by object.")
    object: str | None = Field(description="Its name, when grouped by object.")
    object_id: str | None
    size_m: Vector | None = Field(description="The object's, when grouped by object.")
    object_revision: int | None = Field(description="Null where the row's objects differ in it.")
    recorded_side: int | None = Field(
        None, description="The side index of the counted trials, if they share one object and one side."
    )
    objects: int = Field(description="How many objects the row pools.")
    unfinished_objects: int = Field(
        description="Those of `objects` without a finished trial, of which the rate says nothing."
    )
    same_objects: bool = Field(
        description="False if a row that differs only in policy has other objects, or other shares of trials "
        "on them, as after a cancel. Their rates cannot then be compared."
    )
    mass_range_kg: tuple[float, float] | None = Field(
        description="The lowest and highest mass, given or drawable, of the counted trials. Null without "
        "trials, or where a robot's object has no stated mass."
    )
    mass_drawn: bool = Field(description="Whether an object had no mass, so that its trials drew one.")
    repeats: int = Field(description="Simulated trials omitted because their seed had already counted.")
    filter: dict[str, Any] = Field(
        description="The query of `GET /v1/trials` that lists exactly the row's `trials`. Add `success` or "
        "`failure_reason` for its failures. With `counted=false`, it lists `repeats` and `excluded`."
    )
