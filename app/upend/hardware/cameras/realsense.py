"""A RealSense through pyrealsense2: live, or from a `.bag` or `.db3` recording."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np

from upend.hardware.cameras.camera import CameraError
from upend.hardware.cameras.config import CameraConfig
from upend.hardware.faults import FaultCode
from upend.perception.camera import Intrinsics
from upend.perception.extras import import_robot_extra
from upend.perception.tracking.frame import CameraFrame

_RESOLUTION_PX = (848, 480)
_FRAME_RATE_HZ = 30
_WARM_UP_FRAME_COUNT = 15
"""Frames that a live camera needs to settle its exposure."""
_RGB_CONVERSIONS = {
    "bgr8": cv2.COLOR_BGR2RGB,
    "rgba8": cv2.COLOR_RGBA2RGB,
    "bgra8": cv2.COLOR_BGRA2RGB,
    "yuyv": cv2.COLOR_YUV2RGB_YUYV,
}


def _select_serial(rs: Any, serial: str | None) -> str:
    """Return the serial of a usable camera. Starting the pipeline without one would block for 15 s."""
    info = rs.camera_info
    devices = {device.get_info(info.serial_number): device for device in rs.context().query_devices()}
    if serial is None and len(devices) == 1:
        (serial,) = devices
    if serial is None or serial not in devices:
        if not devices:
            raise CameraError(
                FaultCode.NO_CAMERA, "No RealSense is plugged in. Check the cable and the udev rules."
            )
        raise CameraError(FaultCode.NO_CAMERA, f"Set the camera's serial to one of: {', '.join(devices)}.")
    usb_type = info.usb_type_descriptor
    if devices[serial].supports(usb_type) and devices[serial].get_info(usb_type).startswith("2"):
        raise CameraError(
            FaultCode.NO_CAMERA, "The RealSense is on USB 2, which is too slow. Use a USB 3 port and cable."
        )
    return serial


class RealSenseCamera:
    """Plays `recording` once, frame by frame, or else streams the camera with `serial`, or the only one."""

    def __init__(self, serial: str | None = None, recording: Path | None = None) -> None:
        rs = self._rs = import_robot_extra("pyrealsense2", "A RealSense")
        self._is_live = recording is None
        self._align = rs.align(rs.stream.color)
        self._last_frame_numbers = (-1, -1)
        config = rs.config()
        try:
            if recording is None:
                config.enable_device(_select_serial(rs, serial))
                config.enable_stream(rs.stream.depth, *_RESOLUTION_PX, rs.format.z16, _FRAME_RATE_HZ)
                config.enable_stream(rs.stream.color, *_RESOLUTION_PX, rs.format.rgb8, _FRAME_RATE_HZ)
            else:
                # No format is asked for: a recording has only the one that it was made in.
                config.enable_device_from_file(str(recording), repeat_playback=False)
                config.enable_stream(rs.stream.depth)
                config.enable_stream(rs.stream.color)
            self._pipeline = rs.pipeline()
            device = self._pipeline.start(config).get_device()
            self._depth_unit_m = np.float32(device.first_depth_sensor().get_depth_scale())
            if recording is None:
                for _ in range(_WARM_UP_FRAME_COUNT):
                    self._pipeline.wait_for_frames()
            else:
                self._playback = device.as_playback()
                self._playback.set_real_time(False)
        except RuntimeError as error:
            source_name = "The RealSense" if recording is None else f"The recording {recording}"
            raise CameraError(
                FaultCode.NO_CAMERA, f"{source_name} gives no depth and colour: {error}"
            ) from error

    def read_frame(self, timeout_s: float = 1.0) -> CameraFrame:
        deadline = time.monotonic() + timeout_s
        try:
            while (remaining_s := deadline - time.monotonic()) > 0:
                has_frames, frames = self._pipeline.try_wait_for_frames(max(1, round(remaining_s * 1000)))
                if has_frames and self._is_new(frames):
                    return self._convert_frames(self._align.process(frames))
        except RuntimeError as error:
            raise CameraError(FaultCode.CAMERA_SILENT, f"The RealSense failed: {error}") from error
        if not self._is_live and self._playback.current_status() == self._rs.playback_status.stopped:
            raise CameraError(FaultCode.RECORDING_ENDED, "The recording has no more frames.")
        raise CameraError(FaultCode.CAMERA_SILENT, f"The RealSense sent no frame for {timeout_s:g} s.")

    def close(self) -> None:
        with suppress(RuntimeError):  # it is stopped already, or unplugged
            self._pipeline.stop()

    def _is_new(self, frames: Any) -> bool:
        """Return whether both images are new. The SDK may pair a new image with a stale one."""
        depth, colour = frames.get_depth_frame(), frames.get_color_frame()
        if not (depth and colour):
            return False
        frame_numbers = (depth.get_frame_number(), colour.get_frame_number())
        if frame_numbers[0] == self._last_frame_numbers[0] or frame_numbers[1] == self._last_frame_numbers[1]:
            return False
        self._last_frame_numbers = frame_numbers
        return True

    def _convert_frames(self, frames: Any) -> CameraFrame:
        """Copy the images, since capture stalls while the SDK's buffers are held."""
        depth, colour = frames.get_depth_frame(), frames.get_color_frame()
        intrinsics = colour.profile.as_video_stream_profile().get_intrinsics()
        pixels = (
            np.asanyarray(colour.get_data()).view(np.uint8).reshape(intrinsics.height, intrinsics.width, -1)
        )
        pixel_format = colour.profile.format().name
        if pixel_format != "rgb8" and pixel_format not in _RGB_CONVERSIONS:
            raise CameraError(FaultCode.NO_CAMERA, f"The colour stream is {pixel_format}. Record it as rgb8.")
        timestamp = depth.get_timestamp() / 1000
        on_host_clock = depth.get_frame_timestamp_domain() != self._rs.timestamp_domain.hardware_clock
        return CameraFrame(
            pixels.copy() if pixel_format == "rgb8" else cv2.cvtColor(pixels, _RGB_CONVERSIONS[pixel_format]),
            np.asanyarray(depth.get_data()) * self._depth_unit_m,
            Intrinsics(
                intrinsics.fx,
                intrinsics.fy,
                intrinsics.ppx,
                intrinsics.ppy,
                (intrinsics.width, intrinsics.height),
            ),
            timestamp,
            max(0.0, time.time() - timestamp) if self._is_live and on_host_clock else 0.0,
        )


class RealSenseConfig(CameraConfig):
    buffers_stale_frame = True

    serial: str | None = None
    """Required if several cameras are plugged in."""

    def open_camera(self) -> RealSenseCamera:
        return RealSenseCamera(serial=self.serial)


class RecordingConfig(CameraConfig):
    path: Path
    """A `.bag` or `.db3` recording."""

    def resolve_paths(self, directory: Path) -> Self:
        return self.model_copy(update={"path": directory / self.path})

    def open_camera(self) -> RealSenseCamera:
        return RealSenseCamera(recording=self.path)
