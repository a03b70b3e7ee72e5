"""A trial's frames over a websocket that reconnects."""

import json
import math
import time
from collections.abc import Iterator
from typing import Any

from websockets.exceptions import ConnectionClosed

from upend.client.transport import ExponentialBackoff, Transport, UnreachableError
from upend.schemas.trials import Frame, Trial

_STABLE_CONNECTION_S = 1


def to_frame(fields: dict[str, Any]) -> Frame:
    """Parse a frame, with NaN for JSON's null, which an unstable trial's last frame may contain."""

    def replace_nulls(value: Any) -> Any:
        return (
            list(map(replace_nulls, value))
            if isinstance(value, list)
            else math.nan
            if value is None
            else value
        )

    required_names = (name for name, field in Frame.model_fields.items() if field.is_required())
    return Frame.model_validate(fields | {name: replace_nulls(fields[name]) for name in required_names})


class Stream:
    """Yields each frame once and in order, across dropped connections and restarts of the server."""

    def __init__(self, transport: Transport, path: str, from_step: int) -> None:
        self._transport = transport
        self._path = path
        self._next_step = from_step
        self._has_connected = False
        self.scene: dict[str, Any] | None = None
        """Set before the first frame."""
        self.trial: Trial | None = None
        """Set after the last frame."""

    def _receive_frames(self) -> Iterator[Frame]:
        """Yield the frames of one connection, and set `scene` and `trial`."""
        query = {"from_step": self._next_step}
        with self._transport.connect_websocket(self._path, query, self._has_connected) as socket:
            self._has_connected = True
            while self.trial is None:
                message = json.loads(socket.recv())
                match message.pop("type"):
                    case "scene":
                        self.scene = message
                    case "frame":
                        self._next_step = message["step"] + 1
                        yield to_frame(message)
                    case "end":
                        self.trial = Trial.model_validate(message["trial"])

    def __iter__(self) -> Iterator[Frame]:
        backoff = None
        while self.trial is None:
            connect_time_s = time.monotonic()
            first_step = self._next_step
            try:
                yield from self._receive_frames()
                return
            except UnreachableError as error:
                if not self._has_connected:
                    raise
                failure = error
                has_recovered = False
            except ConnectionClosed as error:
                failure = self._transport.make_unreachable_error(error)
                # A queued trial sends no frames, so a lasting connection also counts as a recovery.
                is_stable = time.monotonic() - connect_time_s > _STABLE_CONNECTION_S
                has_recovered = is_stable or self._next_step != first_step
            if backoff is None or has_recovered:
                backoff = ExponentialBackoff(self._transport.timeout_s)
            backoff.pause_or_raise(failure)
