"""The protocol of camera drivers."""

from typing import Protocol

from upend.errors import UpendError
from upend.perception.tracking.frame import CameraFrame


class CameraError(UpendError):
    """Codes: `no_camera` on opening, `camera_silent` after it, and `recording_ended`."""


class Camera(Protocol):
    def read_frame(self, timeout_s: float = 1.0) -> CameraFrame:
        """Return the newest unread frame, or a recording's next. Raise CameraError after `timeout_s`.

        It may be called again after `camera_silent`.
        """

    def close(self) -> None: ...
