"""Paired comparisons of two policies, or of two setups."""

from typing import Annotated, Literal

from pydantic import Field

from upend.schemas.common import RequestModel, ResponseModel, Text
from upend.schemas.rates import Summary
from upend.schemas.trials import Setup

Verdict = Literal["a is better", "b is better", "equivalent", "too few trials"]
SideName = Annotated[Text, Field(description="`EVALUATION:POLICY`, or `EVALUATION` where it has one policy.")]


class ComparisonQuery(RequestModel):
    a: SideName
    b: SideName
    margin: float = Field(0.02, gt=0, lt=1, description="The smallest difference in rate that matters.")


class Side(Summary, Setup):
    """One side of a comparison. Counts cover its paired trials, but `excluded` covers all its trials."""

    evaluation_id: str
    unpaired: int = Field(description="Finished trials whose start the other side has not finished.")


class Comparison(ResponseModel):
    a: Side
    b: Side
    differs_in: list[str] = Field(description="The fields of the setup, and `object_revision`, that differ.")
    complete: bool = Field(description="False while trials remain to be run, when a verdict may yet change.")
    pairs: int = Field(description="Starts that both sides finished.")
    both: int = Field(description="Pairs in which both succeeded.")
    only_a: int
    only_b: int
    neither: int
    difference: float | None = Field(description="The rate of a minus that of b. Null without pairs.")
    ci_low: float | None = Field(description="Its 95% interval, for more starts on these objects.")
    ci_high: float | None
    p_value: float = Field(description="Of McNemar's exact two-sided test.")
    margin: float
    verdict: Verdict
    objects: int = Field(description="Distinct ones: copies and captures of one object count once.")
    objects_a_better: int = Field(description="Objects on which a had more successes than b.")
    objects_b_better: int
    objects_p_value: float = Field(description="Of the exact sign test on those two counts.")
