"""The dashboard and the API reference page. The package build compiles both from app/dashboard."""

from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles

from upend.api.routes import depth_pictures

STATIC_DIRECTORY = Path(__file__).parents[2] / "static"

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_SECURITY_HEADERS = {"Content-Security-Policy": _CONTENT_SECURITY_POLICY, "X-Content-Type-Options": "nosniff"}
_NOT_BUILT_MESSAGE = (
    "The API is running, but this copy of Upend has no compiled dashboard or API reference.\n"
    "With Node 26 or newer, run `make run` or `pip install .` in the clone. /openapi.json lists the routes.\n"
)


def is_public_path(path: str) -> bool:
    """Return whether `path` is a static file, which holds no data and so needs no key."""
    return path in ("/", "/docs") or path.startswith("/assets/")


def _serve_page(filename: str) -> Response:
    if not (STATIC_DIRECTORY / filename).is_file():
        return PlainTextResponse(_NOT_BUILT_MESSAGE)
    return HTMLResponse(
        (STATIC_DIRECTORY / filename).read_bytes(), headers=_SECURITY_HEADERS | {"Cache-Control": "no-cache"}
    )


def install_dashboard(app: FastAPI) -> None:
    assets = StaticFiles(directory=STATIC_DIRECTORY / "assets", check_dir=False)

    async def serve_asset(request: Request) -> Response:
        response = await assets.get_response(request.path_params["name"], request.scope)
        # An asset never changes, because its filename includes a hash of its content.
        response.headers.update(_SECURITY_HEADERS | {"Cache-Control": "max-age=31536000, immutable"})
        return response

    # FastAPI's own reference page loads its scripts from the internet.
    app.router.routes[:] = [
        route for route in app.router.routes if not getattr(route, "path", "").startswith("/docs")
    ]
    app.add_route("/", lambda _: _serve_page("index.html"), include_in_schema=False)
    app.add_route("/docs", lambda _: _serve_page("docs.html"), include_in_schema=False)
    app.add_route("/assets/{name}", serve_asset, include_in_schema=False)
    app.include_router(depth_pictures.router)
