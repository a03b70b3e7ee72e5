"""Errors that a user can act on. The API turns each into a problem document."""

from typing import Any

MAX_SUMMARY_LENGTH = 450


class UpendError(Exception):
    """`code` is stable, `detail` names the cause and the remedy, and `extra` holds JSON-ready facts."""

    def __init__(self, code: str, detail: str, extra: dict[str, Any] | None = None) -> None:
        super().__init__(code, detail, extra)
        self.code = code
        self.detail = detail
        self.extra = extra or {}

    def __str__(self) -> str:
        return self.detail


class InvalidInputError(UpendError):
    """The input cannot be used as it is."""


class TooLargeError(UpendError):
    """The input exceeds a documented limit."""


class NotFoundError(UpendError):
    """No resource has the given id or name."""


class ConflictError(UpendError):
    """The request conflicts with the current state of a resource."""


def format_exception_summary(error: Exception) -> str:
    """Return `error` as bounded, valid Unicode. A plug-in's exception message may be neither."""
    return f"{type(error).__name__}: {error}"[:MAX_SUMMARY_LENGTH].encode(errors="replace").decode()
