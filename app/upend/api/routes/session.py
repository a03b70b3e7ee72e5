"""Exchanging a key for a cookie, because a browser's websocket cannot send a header."""

from fastapi import APIRouter, HTTPException, Request, Response

from upend.api.authentication import SESSION_IDLE_TIMEOUT_S, Authenticator, get_cookie_name
from upend.api.dependencies import NO_QUERY
from upend.schemas.session import Session, SignIn

router = APIRouter(prefix="/v1/session", tags=["session"], dependencies=[NO_QUERY])


@router.post("")
async def sign_in(request: Request, body: SignIn, response: Response) -> Session:
    """Exchange a key for an HttpOnly cookie, which is valid until sign-out or a restart of the server."""
    authenticator: Authenticator = request.app.state.authenticator
    role = authenticator.get_key_role(body.key.encode(errors="replace"))
    if role is None:
        detail = "That key is wrong. Give the server's UPEND_API_KEY, or its UPEND_VIEWER_KEY."
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
    if authenticator.is_key_required:
        authenticator.delete_session(request)
        response.set_cookie(
            get_cookie_name(request),
            authenticator.create_session(role),
            max_age=SESSION_IDLE_TIMEOUT_S,
            httponly=True,
            samesite="strict",
            # Behind a TLS proxy, only the Origin header shows that the page uses HTTPS.
            secure=request.headers.get("origin", "").startswith("https:"),
        )
    return Session(key_required=authenticator.is_key_required, role=role)


@router.get("")
async def get_session(request: Request) -> Session:
    """Return the caller's role, and whether the server requires a key."""
    return Session(key_required=request.app.state.authenticator.is_key_required, role=request.state.role)


@router.delete("", status_code=204)
async def sign_out(request: Request, response: Response) -> None:
    """End the session and delete its cookie."""
    request.app.state.authenticator.delete_session(request)
    response.delete_cookie(get_cookie_name(request), httponly=True, samesite="strict")
