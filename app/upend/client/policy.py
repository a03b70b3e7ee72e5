"""A policy on the server, stepped from your own control loop."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, Self

import msgpack
import numpy as np
from numpy.typing import ArrayLike, NDArray
from websockets.exceptions import ConnectionClosed

from upend.client.transport import Transport
from upend.errors import UpendError


class RemotePolicy:
    """A policy's websocket. It never reconnects.

    The policy's memory is lost with the connection, so stop the arm on any error.
    """

    def __init__(self, transport: Transport, query: Mapping[str, Any]) -> None:
        self._transport = transport
        self._exit_stack = ExitStack()
        self._socket = self._exit_stack.enter_context(transport.connect_websocket("/v1/policy", query))
        self.metadata: dict[str, Any] = self._request_reply(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._exit_stack.close()

    def _request_reply(self, request: Mapping[str, Any] | None) -> dict[str, Any]:
        """Send `request`, if any, and return the next reply. Any failure closes the connection."""
        try:
            if request:
                self._socket.send(msgpack.packb(request))
            reply = self._socket.recv(self._transport.timeout_s)
            if isinstance(reply, str):
                raise UpendError("policy_failed", reply)
        except BaseException as error:
            # A late reply would otherwise be read as the reply to the next state.
            self.close()
            if isinstance(error, TimeoutError):
                raise self._transport.make_timeout_error() from None
            if isinstance(error, ConnectionClosed):
                raise self._transport.make_unreachable_error(error) from None
            raise
        return msgpack.unpackb(reply)

    def act(self, state: ArrayLike) -> tuple[NDArray[np.float32], bool]:
        """Return the action, of shape (4,), for a `state` of shape (17,), and whether the policy is done."""
        reply = self._request_reply({"state": np.ravel(state).tolist()})
        return np.frombuffer(reply["actions"][b"data"], reply["actions"][b"dtype"]).copy(), reply["done"]

    def reset(self) -> None:
        """Begin a new attempt on the same object."""
        self._request_reply({"endpoint": "reset"})
