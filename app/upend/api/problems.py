"""Conversion of every error to an RFC 9457 problem document."""

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from upend.common.logs import log_event
from upend.errors import ConflictError, InvalidInputError, NotFoundError, TooLargeError, UpendError
from upend.schemas.common import Problem
from upend.service.process_pool import JobAbortedError
from upend.service.trials.backlog import QueueFullError
from upend.store.database import TRANSIENT_DATABASE_ERRORS, describe_database_error

log = logging.getLogger(__name__)

PROBLEM_MEDIA_TYPE = "application/problem+json"
PROBLEM_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {
        "description": "A problem document",
        "content": {PROBLEM_MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
    }
    for status in ("4XX", "5XX")
}

_STATUS_BY_ERROR_TYPE = {
    InvalidInputError: 422,
    TooLargeError: 413,
    NotFoundError: 404,
    ConflictError: 409,
    QueueFullError: 429,
}
RETRY_AFTER_HEADERS = {"Retry-After": "5"}
_ERROR_CODE_BY_STATUS = {
    400: "malformed_request",
    401: "unauthorized",
    404: "route_not_found",
    405: "method_not_allowed",
    413: "body_too_large",
}
_MAX_REPORTED_ERRORS = 10


def make_problem_response(
    status: int, code: str, detail: str, headers: Mapping[str, str] | None = None, **extra: Any
) -> Response:
    document = Problem(title=HTTPStatus(status).phrase, status=status, code=code, detail=detail)
    # ASCII, since a detail may quote input that is not valid Unicode.
    return Response(json.dumps(extra | dict(document)), status, headers, PROBLEM_MEDIA_TYPE)


async def _handle_upend_error(_: HTTPConnection, error: UpendError) -> Response:
    # Any other type comes from a robot cell's devices, whose state conflicts with the request.
    status = next(
        (status for error_type, status in _STATUS_BY_ERROR_TYPE.items() if isinstance(error, error_type)), 409
    )
    return make_problem_response(
        status, error.code, error.detail, RETRY_AFTER_HEADERS if status == 429 else None, **error.extra
    )


def _describe_validation_error(error: Mapping[str, Any]) -> dict[str, str]:
    """Return the `field` and `message` of one of pydantic's errors."""
    location, *path = error["loc"]
    field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        message = (
            f"unknown {'query parameter' if location == 'query' else 'field'}; /docs lists the valid ones"
        )
    elif message.startswith("Expected UploadFile"):
        message = f"this is text, and must be a file (with curl, -F {field}=@FILE)"
    elif error["type"] == "json_invalid":
        field, message = "", f"not valid JSON: {error['ctx']['error']} at character {path[0]}"
    elif not path and error["type"] in ("missing", "model_attributes_type"):
        message = (
            "send a JSON object with Content-Type: application/json, or a form where the route takes files"
        )
    return {"field": field[:100] or location, "message": message}


async def _handle_validation_error(_: HTTPConnection, error: RequestValidationError) -> Response:
    errors = [_describe_validation_error(entry) for entry in error.errors()[:_MAX_REPORTED_ERRORS]]
    detail = ". ".join(f"{entry['field']}: {entry['message']}" for entry in errors)
    return make_problem_response(422, "invalid_request", f"{detail}.", errors=errors)


async def _handle_http_error(request: HTTPConnection, error: HTTPException) -> Response:
    if isinstance(error.__cause__, OSError):  # FastAPI reports any failure to spool a body as a 400.
        detail = f"The upload could not be kept: {error.__cause__.strerror}. Free the disk, then try again."
        return make_problem_response(503, "disk_unavailable", detail, RETRY_AFTER_HEADERS)
    detail = error.detail
    if error.status_code in (404, 405):
        detail = f"There is no {request.scope.get('method')} {request.scope['path']}. /docs lists the routes."
    return make_problem_response(
        error.status_code, _ERROR_CODE_BY_STATUS.get(error.status_code, "http_error"), detail, error.headers
    )


async def _handle_database_error(_: HTTPConnection, error: Exception) -> Response:
    log_event(log, "database unavailable", logging.ERROR, cause=describe_database_error(error))
    detail = f"The database failed: {describe_database_error(error)}. Check it and its disk, then try again."
    return make_problem_response(503, "database_unavailable", detail, RETRY_AFTER_HEADERS)


async def _handle_aborted_job(_: HTTPConnection, error: JobAbortedError) -> Response:
    return make_problem_response(
        503, "server_stopping", f"{error} Send the request again once it has restarted.", RETRY_AFTER_HEADERS
    )


async def _handle_unexpected_error(_: HTTPConnection, error: Exception) -> Response:
    return make_problem_response(500, "internal_error", "The service failed. Its log has the cause.")


def install_error_handlers(app: FastAPI) -> None:
    app.exception_handler(UpendError)(_handle_upend_error)
    app.exception_handler(RequestValidationError)(_handle_validation_error)
    app.exception_handler(WebSocketRequestValidationError)(_handle_validation_error)
    app.exception_handler(HTTPException)(_handle_http_error)
    app.exception_handler(JobAbortedError)(_handle_aborted_job)
    for error_type in TRANSIENT_DATABASE_ERRORS:
        app.exception_handler(error_type)(_handle_database_error)
    app.exception_handler(Exception)(_handle_unexpected_error)
