"""Success tables."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from upend.api.dependencies import CsvResponse, ServiceDep
from upend.api.queries import SINGLE_VALUES
from upend.schemas.common import Page
from upend.schemas.rates import Rate, RateQuery
from upend.service.exports.rate_tables import format_rates_csv, format_rates_markdown
from upend.service.statistics import rates

router = APIRouter(prefix="/v1/success-rates", tags=["success rates"], dependencies=[SINGLE_VALUES])


@router.get(
    "", response_model=Page[Rate], responses={200: {"content": {"text/csv": {}, "text/markdown": {}}}}
)
def get_success_rates(service: ServiceDep, query: Annotated[RateQuery, Query()]) -> Page[Rate] | Response:
    """Return success counts, rates and 95% intervals as JSON, CSV or Markdown.

    A row never pools different setups, or revisions of one object, and a repeated seed counts once.
    """
    rows = rates.compute_success_rates(service, query)
    if query.format == "csv":
        return CsvResponse(format_rates_csv(rows))
    if query.format == "markdown":
        return Response(format_rates_markdown(rows), media_type="text/markdown")
    return Page(items=rows)
