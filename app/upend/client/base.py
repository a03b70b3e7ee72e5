"""The part of the client that every mixin uses: connection, typed requests and pagination."""

import uuid
from collections.abc import Iterator, Mapping
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from upend.client.request_time import REQUESTED_AT_HEADER, ServerClock, get_request_time_s
from upend.client.transport import Transport
from upend.errors import UpendError
from upend.schemas.cells import Cell
from upend.schemas.common import Page
from upend.schemas.skills import Health, Skills

_PAGE_SIZE = 200


def _parse_response[Model: BaseModel](model: type[Model], body: bytes | str) -> Model:
    """Return `body` as `model`, or raise `bad_answer` if it does not conform."""
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        detail = f"The answer is not Upend's {model.__name__}. Check the address, and the server's version."
        raise UpendError("bad_answer", detail) from error


class BaseClient:
    def __init__(self, url: str | None = None, *, api_key: str | None = None, timeout: float = 60) -> None:
        """Create a client. `url` and `api_key` default to UPEND_URL and UPEND_API_KEY.

        `timeout` limits one request in seconds, including its retries. It does not limit a trial.
        """
        self._transport = Transport(url, api_key, timeout)
        self.url = self._transport.url
        self._server_clock = ServerClock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def _get_model[Model: BaseModel](
        self, model: type[Model], path: str, query: Mapping[str, Any] | None = None
    ) -> Model:
        return self._request_model(model, "GET", path, query=query)

    def _request_model[Model: BaseModel](
        self, model: type[Model], method: str, path: str, **options: Any
    ) -> Model:
        return _parse_response(model, self._transport.send_request(method, path, **options))

    def _create_resource[Model: BaseModel](
        self, model: type[Model], path: str, idempotency_key: str | None, **options: Any
    ) -> Model:
        """POST with the same key on every attempt, so that a lost response cannot create a duplicate."""
        headers = options.pop("headers", {}) | {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        return self._request_model(model, "POST", path, headers=headers, **options)

    def _build_request_time_headers(self, cell: str | None) -> dict[str, str]:
        """Return the headers that timestamp a request to the robot cell `cell`. Retries must reuse them."""
        requested_at_s = get_request_time_s()
        if cell in (None, "sim") or not (cells := self._get_model(Page[Cell], "/v1/cells").items):
            return {}
        return {
            REQUESTED_AT_HEADER: repr(
                self._server_clock.to_server_time_s(requested_at_s, cells[0].server_time_s)
            )
        }

    def _fetch_all_items[Model: BaseModel](
        self, page_type: type[Page[Model]], path: str, query: Mapping[str, Any]
    ) -> Iterator[Model]:
        cursor = None
        while True:
            page = self._get_model(page_type, path, {**query, "limit": _PAGE_SIZE, "cursor": cursor})
            yield from page.items
            if (cursor := page.next_cursor) is None:
                return

    def health(self) -> Health:
        """Return the server's status and version."""
        return self._get_model(Health, "/healthz")

    def skills(self) -> Skills:
        """Return the bundle's hash, and the policies, tasks, conditions and suites that the server has."""
        return self._get_model(Skills, "/v1/skills")

    def metrics(self) -> str:
        """Return the server's metrics in the Prometheus text format."""
        return self._transport.send_request("GET", "/metrics").decode()
