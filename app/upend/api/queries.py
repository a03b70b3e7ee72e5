"""Checks of a query string that its model cannot make."""

from fastapi import Depends, Request
from fastapi.exceptions import RequestValidationError


async def _reject_repeated_parameters(request: Request) -> None:
    errors = [
        {"type": "value_error", "loc": ("query", name), "msg": "given more than once, but takes one value"}
        for name in request.query_params
        if len(set(request.query_params.getlist(name))) > 1
    ]
    if errors:
        raise RequestValidationError(errors)


SINGLE_VALUES = Depends(_reject_repeated_parameters)
"""For routes with filters. A query model receives only the last value of `policy=a&policy=b`."""
