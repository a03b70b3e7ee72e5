"""API keys, and the browser sessions that are issued in exchange for one."""

import secrets
import time

from starlette.requests import HTTPConnection

from upend.schemas.session import Role
from upend.service.settings import Settings

SESSION_IDLE_TIMEOUT_S = 30 * 24 * 3600
MAX_SESSIONS = 1000


def get_cookie_name(connection: HTTPConnection) -> str:
    """Return the session cookie's name, which includes the port.

    A browser shares cookies between a host's ports, so two servers would overwrite each other's.
    """
    port = connection.headers.get("host", "").rpartition(":")[2]
    return f"upend_session_{port}" if port.isdecimal() else "upend_session"


class Authenticator:
    """Maps keys and session tokens to roles.

    Sessions are in memory: they reveal nothing of the key, need no database, and end with the server.
    """

    def __init__(self, settings: Settings) -> None:
        self.is_key_required = settings.api_key is not None
        self._keys: dict[Role, bytes] = {}
        if settings.api_key:
            self._keys["operator"] = settings.api_key.get_secret_value().encode()
        if settings.viewer_key:
            self._keys["viewer"] = settings.viewer_key.get_secret_value().encode()
        # One LRU table for each role, so that viewers cannot evict an operator's session.
        self._last_use_times_s: dict[Role, dict[str, float]] = {role: {} for role in self._keys}

    def get_key_role(self, key: bytes) -> Role | None:
        """Return the role that `key` grants, or None if it is wrong."""
        if not self.is_key_required:
            return "operator"
        return next(
            (
                role
                for role, expected_key in self._keys.items()
                if secrets.compare_digest(key.strip(), expected_key)
            ),
            None,
        )

    def get_connection_role(self, connection: HTTPConnection) -> Role | None:
        """Return the role of the Authorization header or the cookie, and renew the cookie's session."""
        scheme, _, key = connection.headers.get("authorization", "").partition(" ")
        if not self.is_key_required or scheme.lower() in ("bearer", "api-key"):
            return self.get_key_role(key.encode("latin-1"))
        token = connection.cookies.get(get_cookie_name(connection), "")
        for role, sessions in self._last_use_times_s.items():
            if token in sessions and time.monotonic() - sessions.pop(token) < SESSION_IDLE_TIMEOUT_S:
                sessions[token] = time.monotonic()
                return role
        return None

    def create_session(self, role: Role) -> str:
        """Return a new token. At MAX_SESSIONS, evict the least recently used session of `role`."""
        sessions = self._last_use_times_s[role]
        token = secrets.token_urlsafe(32)
        if len(sessions) >= MAX_SESSIONS:
            del sessions[next(iter(sessions))]
        sessions[token] = time.monotonic()
        return token

    def delete_session(self, connection: HTTPConnection) -> None:
        for sessions in self._last_use_times_s.values():
            sessions.pop(connection.cookies.get(get_cookie_name(connection), ""), None)
