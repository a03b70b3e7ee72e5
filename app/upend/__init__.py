"""Upend: stand an unseen object up against a wall, from one depth image."""

from typing import TYPE_CHECKING

from upend import registration
from upend.errors import UpendError

if TYPE_CHECKING:
    from upend.client import Client
else:

    def __getattr__(name: str) -> type:
        """Import `Client` lazily, because workers and the server import this package and do not need it."""
        if name != "Client":
            raise AttributeError(f"module 'upend' has no attribute {name!r}")
        from upend.client import Client

        return Client


__all__ = ["Client", "UpendError"]

registration.register_with_gymnasium()
