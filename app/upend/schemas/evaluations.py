"""Evaluations: many trials, in which every policy gets the same initial states."""

from collections import Counter
from datetime import datetime
from typing import Annotated, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from upend.common.enums import CellKind, Status
from upend.schemas.common import PageQuery, Text
from upend.schemas.trials import SetupRequest, SharedSetup
from upend.task.suites import SuiteName

MAX_TRIALS = 200_000
MAX_OBJECTS = 10_000


def _require_distinct(names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        raise ValueError(f"{Counter(names).most_common(1)[0][0]!r} is repeated; name each one once")
    return names


DistinctNames = Annotated[
    list[Text], Field(min_length=1, max_length=MAX_OBJECTS), AfterValidator(_require_distinct)
]


class EvaluationRequest(SetupRequest):
    suite: SuiteName | None = None
    object_ids: DistinctNames | None = None
    trials_per_object: int = Field(strict=True, ge=1, le=MAX_TRIALS, description="For each policy.")
    policies: DistinctNames | None = Field(None, description="If omitted, only the bundle's default.")

    @model_validator(mode="after")
    def _require_suite_or_object_ids(self) -> Self:
        if (self.suite is None) == (self.object_ids is None):
            raise ValueError("give either suite or object_ids")
        return self


class EvaluationQuery(PageQuery):
    status: Status | None = None


class Evaluation(SharedSetup):
    id: str
    suite: str | None
    object_ids: list[str] | None
    trials_per_object: int
    policies: list[str]
    seed: int | None = Field(description="Null on a robot, where no seed fixes a start.")
    status: Status
    done: int = Field(description="Trials that ran to an end, `errors` included.")
    errors: int
    total: int
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None

    @field_validator("seed")
    @classmethod
    def _hide_robot_seed(cls, seed: int | None, info: ValidationInfo) -> int | None:
        return seed if info.data.get("cell_kind") == CellKind.SIMULATED else None
