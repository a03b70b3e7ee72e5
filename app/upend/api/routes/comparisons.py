"""Paired comparisons."""

from typing import Annotated

from fastapi import APIRouter, Query

from upend.api.dependencies import ServiceDep
from upend.api.queries import SINGLE_VALUES
from upend.schemas.comparisons import Comparison, ComparisonQuery
from upend.service.statistics import comparisons

router = APIRouter(prefix="/v1/comparisons", tags=["success rates"], dependencies=[SINGLE_VALUES])


@router.get("")
def get_comparison(service: ServiceDep, query: Annotated[ComparisonQuery, Query()]) -> Comparison:
    """Compare two sets of trials on their shared initial states, within one evaluation or across two.

    The response has the difference in success rate, its 95% interval, an exact p-value and a verdict.
    """
    return comparisons.compare_trial_sets(service, query)
