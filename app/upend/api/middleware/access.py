"""Checks of a request's origin, role and size, all made before its body is read."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from upend.api.authentication import Authenticator
from upend.api.problems import make_problem_response
from upend.api.routes import dashboard
from upend.common.network import is_loopback
from upend.perception.io.upload import MAX_UPLOAD_BYTES
from upend.service.settings import Settings

MAX_JSON_BYTES = 2**20
UPLOAD_PATHS = ("/v1/features", "/v1/depth-picture", "/v1/objects/from-depth", "/v1/objects/from-mesh")
_FORM_OVERHEAD_BYTES = 2**16
_MAX_SIGN_IN_BYTES = 2**13
_SESSION_PATH = "/v1/session"
READ_METHODS = ("GET", "HEAD")


def is_stream(connection: HTTPConnection) -> bool:
    """Return whether this is a read-only websocket."""
    return connection.scope["type"] == "websocket" and connection.scope["path"].endswith("/stream")


def is_upload(connection: HTTPConnection) -> bool:
    """Return whether the body is spooled to disk. Other routes buffer theirs in memory, whatever its type."""
    media_type = connection.headers.get("content-type", "").partition(";")[0].strip().lower()
    return (
        connection.scope.get("method") == "POST"
        and connection.scope["path"] in UPLOAD_PATHS
        and media_type == "multipart/form-data"
    )


def _get_body_limit(connection: HTTPConnection) -> tuple[int, str]:
    """Return the maximum body size in bytes, and the error detail for a larger body."""
    if connection.scope["path"] == _SESSION_PATH:  # The only body that is read without authentication.
        return _MAX_SIGN_IN_BYTES, "A sign-in may be at most 8 kB. Send the key alone."
    if is_upload(connection):
        remedy = "Send one frame, or a mesh with fewer faces."
        return MAX_UPLOAD_BYTES + _FORM_OVERHEAD_BYTES, f"An upload may be at most 64 MB. {remedy}"
    return (
        MAX_JSON_BYTES,
        "A body may be at most 1 MB. Send files to an upload route, as multipart/form-data.",
    )


class AccessMiddleware:
    """Rejects with a problem document, where Starlette's host and size middleware send plain text."""

    def __init__(self, app: ASGIApp, settings: Settings, authenticator: Authenticator) -> None:
        self._app = app
        self._authenticator = authenticator
        self._allowed_hosts = {host.lower() for host in settings.allowed_hosts}
        # Off loopback the server cannot know its hostnames, and a page that forges one has no key.
        self._allows_any_host = not self._allowed_hosts and not is_loopback(settings.host)

    def _is_allowed_host(self, host: str) -> bool:
        try:
            hostname = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        return self._allows_any_host or is_loopback(hostname) or hostname in self._allowed_hosts

    def _check_origin(self, headers: Headers) -> Response | None:
        """Return a rejection if the Host is unknown or another site's page sent the request."""
        host = headers.get("host", "")
        if not self._is_allowed_host(host):
            detail = f"This server does not answer to {host!r}. Use 127.0.0.1, or set UPEND_ALLOWED_HOSTS."
            return make_problem_response(400, "unknown_host", detail)
        if "origin" in headers and headers["origin"].partition("://")[2].lower() != host.lower():
            detail = f"Pages from {headers['origin']!r} may not use this server. Call it from a program."
            return make_problem_response(403, "foreign_origin", detail)
        # An image, script or frame is fetched with no Origin. A navigation exposes nothing to its source.
        if (
            headers.get("sec-fetch-site") in ("cross-site", "same-site")
            and headers.get("sec-fetch-dest") != "document"
        ):
            return make_problem_response(
                403, "foreign_origin", "Other sites may not embed this server. Link to it instead."
            )
        return None

    def _check_role(self, connection: HTTPConnection) -> Response | None:
        """Set `connection.state.role`, and return a rejection if that role may not use the route."""
        method, path = connection.scope.get("method"), connection.scope["path"]
        role = connection.state.role = self._authenticator.get_connection_role(connection)
        if path == _SESSION_PATH and method in ("POST", "DELETE"):
            return None
        if method in READ_METHODS and (path == "/healthz" or dashboard.is_public_path(path)):
            return None
        if role is None:
            detail = (
                "The key is missing or wrong. Send the server's UPEND_API_KEY as Authorization: Bearer KEY."
            )
            return make_problem_response(401, "unauthorized", detail, {"WWW-Authenticate": "Bearer"})
        if role == "viewer" and not (method in READ_METHODS or is_stream(connection)):
            return make_problem_response(
                403, "read_only", "This key may only read and watch. Use UPEND_API_KEY for that."
            )
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        connection = HTTPConnection(scope)
        remaining_bytes, detail = _get_body_limit(connection)
        rejection = self._check_origin(connection.headers) or self._check_role(connection)
        if not rejection and int(connection.headers.get("content-length", 0)) > remaining_bytes:
            rejection = make_problem_response(413, "body_too_large", detail)
        if not rejection and "\0" in scope["path"]:  # PostgreSQL rejects a NUL even in a query parameter.
            rejection = make_problem_response(
                404, "route_not_found", "No route or id holds a NUL. /docs lists the routes."
            )
        if rejection:
            return await rejection(scope, receive, send)

        async def receive_within_limit() -> Message:
            """Count the bytes as they arrive, because a chunked body declares no length."""
            nonlocal remaining_bytes
            message = await receive()
            remaining_bytes -= len(message.get("body", b""))
            if remaining_bytes < 0:
                raise HTTPException(413, detail)
            return message

        await self._app(scope, receive_within_limit, send)
