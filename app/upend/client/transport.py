"""Requests and websockets, with their retries and errors."""

import json
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import httpx

from upend.client.arguments import drop_none_values, to_json_value
from upend.errors import ConflictError, InvalidInputError, NotFoundError, TooLargeError, UpendError

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection

DEFAULT_URL = "http://127.0.0.1:8000"
CLEANUP_TIMEOUT_S = 2
"""For a stop or cancellation after a failure. Short, because the failure may be a lost server."""

_ERROR_TYPE_BY_STATUS = {404: NotFoundError, 409: ConflictError, 413: TooLargeError, 422: InvalidInputError}
_RETRYABLE_STATUSES = (429, 502, 503, 504)
_LOOPBACK_PATTERN = re.compile(r"localhost|127(\.\d+){3}|::1")
_INITIAL_DELAY_S = 0.05
_MAX_DELAY_S = 2
_MIN_REQUEST_TIMEOUT_S = 0.001


class UnreachableError(UpendError):
    """No response arrived. A request that creates a resource may still have reached the server."""


class TimedOutError(UpendError):
    """A request, or the work that was awaited, exceeded its timeout."""


def make_response_error(status: int, body: bytes) -> UpendError:
    """Return the error of a failed response. `extra` holds the problem document's other members."""
    with suppress(ValueError, KeyError, TypeError):
        problem = dict(json.loads(body))
        return _ERROR_TYPE_BY_STATUS.get(status, UpendError)(
            problem.pop("code"), problem.pop("detail"), problem
        )
    detail = f"The answer, of status {status}, is not an Upend server's. Check the address and any proxy."
    return UpendError("http_error", detail, {"status": status})


class ExponentialBackoff:
    """Delays between retries that double, up to a deadline."""

    def __init__(self, timeout_s: float) -> None:
        self._deadline_s = time.monotonic() + timeout_s
        self._next_delay_s = _INITIAL_DELAY_S
        self.pause_count = 0

    @property
    def remaining_s(self) -> float:
        return max(self._deadline_s - time.monotonic(), _MIN_REQUEST_TIMEOUT_S)

    def pause_or_raise(self, error: UpendError, min_delay_s: float = 0) -> None:
        """Sleep before the next retry, or raise `error` if the delay would pass the deadline."""
        delay_s = max(min_delay_s, self._next_delay_s)
        if delay_s >= self.remaining_s:
            raise error
        time.sleep(delay_s)
        self._next_delay_s = min(2 * self._next_delay_s, _MAX_DELAY_S)
        self.pause_count += 1


class Transport:
    def __init__(self, url: str | None, api_key: str | None, timeout_s: float) -> None:
        url = url or os.environ.get("UPEND_URL") or DEFAULT_URL
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        self.timeout_s = timeout_s
        try:
            parts = urlsplit(self.url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise InvalidInputError("bad_url", f"{url!r} is not an address such as {DEFAULT_URL}.")
        key = (api_key or os.environ.get("UPEND_API_KEY", "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise InvalidInputError("bad_key", "The key must be one line of ASCII, to fit in a header.")
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        # A proxy from the environment could not reach this machine's loopback, and would see the key.
        self._uses_proxy = not _LOOPBACK_PATTERN.fullmatch(parts.hostname or "")
        self._http = httpx.Client(base_url=self.url, headers=self._headers, trust_env=self._uses_proxy)
        self._has_answered = False

    def close(self) -> None:
        self._http.close()

    def make_unreachable_error(self, cause: Exception) -> UnreachableError:
        detail = f"No answer from {self.url}: {cause}. Start `upend serve`, or check the address."
        return UnreachableError("unreachable", detail)

    def make_timeout_error(self) -> TimedOutError:
        return TimedOutError("timeout", f"No answer from {self.url} in {self.timeout_s:g} s.")

    def send_request(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        *,
        single_attempt: bool = False,
        timeout_s: float | None = None,
        **options: Any,
    ) -> bytes:
        """Return the response's body. `options` are those of `httpx.Client.request`.

        Transient failures are retried until the timeout, so the request must be idempotent unless
        `single_attempt` is set.
        """
        params = drop_none_values(to_json_value(query or {}))
        if "json" in options:
            # httpx's encoder raises on a NaN, whereas the server rejects it and names the field.
            options["content"] = json.dumps(to_json_value(options.pop("json")))
            options["headers"] = options.get("headers", {}) | {"Content-Type": "application/json"}
        backoff = ExponentialBackoff((timeout_s or self.timeout_s) + params.get("wait", 0))
        while True:
            try:
                response = self._http.request(
                    method, path, params=params, timeout=backoff.remaining_s, **options
                )
            except httpx.TimeoutException:
                raise self.make_timeout_error() from None
            except httpx.TransportError as error:
                # A server that has responded before may be restarting. One that never has is absent.
                if single_attempt or (isinstance(error, httpx.ConnectError) and not self._has_answered):
                    raise self.make_unreachable_error(error) from None
                backoff.pause_or_raise(self.make_unreachable_error(error))
                continue
            self._has_answered = True
            # An earlier attempt, whose response was lost, may have deleted the resource.
            was_deleted = method == "DELETE" and response.status_code == 404 and backoff.pause_count > 0
            if response.is_success or was_deleted:
                return response.content
            failure = make_response_error(response.status_code, response.content)
            if single_attempt or response.status_code not in _RETRYABLE_STATUSES:
                raise failure
            retry_after = response.headers.get("Retry-After", "")
            backoff.pause_or_raise(failure, int(retry_after) if retry_after.isdecimal() else 0)

    def connect_websocket(
        self, path: str, query: Mapping[str, Any], is_reconnect: bool = False
    ) -> ClientConnection:
        """Open a websocket. With `is_reconnect`, a busy or starting server raises UnreachableError."""
        from websockets.exceptions import ConnectionClosed, InvalidHandshake, InvalidStatus
        from websockets.sync.client import connect

        params = httpx.QueryParams(drop_none_values(query))
        try:
            return connect(
                f"ws{self.url.removeprefix('http')}{path}?{params}",
                additional_headers=self._headers,
                proxy=self._uses_proxy or None,
                compression=None,
                open_timeout=self.timeout_s,
                close_timeout=1,
                ping_interval=self.timeout_s / 2,
                ping_timeout=self.timeout_s / 2,
                max_queue=None,
            )
        except InvalidStatus as error:
            if error.response.status_code not in _RETRYABLE_STATUSES or not is_reconnect:
                raise make_response_error(error.response.status_code, bytes(error.response.body)) from None
            raise self.make_unreachable_error(error) from None
        except (OSError, InvalidHandshake, ConnectionClosed) as error:
            raise self.make_unreachable_error(error) from None
