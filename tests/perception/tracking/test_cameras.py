"""Camera drivers and their configuration: the emulated camera's socket and the real RealSense SDK."""

import ctypes.util
import socket
import time
import tomllib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec

import numpy as np
import pytest
from pydantic import ValidationError

from tests.support.paths import RELEASED_DOCS
from tests.support.snippets import find_snippet
from upend.emulator.camera.server import CameraServer
from upend.hardware.cameras.camera import Camera, CameraError
from upend.hardware.cameras.config import TagsConfig
from upend.hardware.registry import CAMERA_DRIVERS
from upend.perception.tracking.rig import Rig, TagSpec

POSE_FIELDS = {"position_m": (0.2, -0.3, 0.3), "quaternion": (1, 0, 0, 0)}
RECORDING_WIDTH_PX = 160
RECORDING_HEIGHT_PX = 120
RECORDING_DEPTH_UNIT_M = 0.0001


def build_camera_config(**fields):
    return CAMERA_DRIVERS.validate_section(POSE_FIELDS | fields)


def open_camera(**fields) -> closing[Camera]:
    return closing(build_camera_config(**fields).open_camera())


@contextmanager
def assert_camera_error(expected_code: str) -> Iterator[None]:
    with pytest.raises(CameraError) as caught:
        yield
    assert caught.value.code == expected_code


@pytest.fixture
def rs(skip_unless_available):
    """The RealSense SDK, which cannot be imported without libusb."""
    skip_unless_available(ctypes.util.find_library("usb-1.0"), "libusb")
    skip_unless_available(find_spec("pyrealsense2"), "pyrealsense2")
    import pyrealsense2

    return pyrealsense2


def test_emulated_camera_receives_frame_unchanged(make_scene):
    expected, _ = make_scene().render_view()
    server = CameraServer(iter([expected]).__next__)
    with closing(server), open_camera(source="emulator", host="127.0.0.1", port=server.port) as camera:
        actual = camera.read_frame(30)
    assert (actual.time, actual.intrinsics) == (expected.time, expected.intrinsics)
    assert np.array_equal(actual.colour, expected.colour)
    assert np.array_equal(actual.depth, expected.depth)


def test_emulated_camera_reports_timeout_and_recovers(make_scene):
    scene = make_scene()
    first, second = (scene.render_view()[0] for _ in range(2))
    server = CameraServer(iter([first, None, second]).__next__)
    with closing(server), open_camera(source="emulator", host="127.0.0.1", port=server.port) as camera:
        camera.read_frame(30)
        with assert_camera_error("camera_silent"):
            camera.read_frame(0.5)
        assert camera.read_frame(30).time == second.time


def test_emulated_camera_reports_refused_connection():
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        with assert_camera_error("no_camera"):
            open_camera(source="emulator", host="127.0.0.1", port=unused_socket.getsockname()[1])


def test_realsense_plays_bag_from_real_d435(rs, shared):
    path = shared / "recordings" / "single_depth_color_640x480.bag"
    with open_camera(source="recording", path=path) as camera:
        frame = camera.read_frame(30)
        with assert_camera_error("recording_ended"):
            for _ in range(100):
                camera.read_frame(1)
    assert (frame.colour.shape, frame.depth.shape) == ((480, 640, 3), (480, 640))
    assert (frame.intrinsics.fx, frame.intrinsics.cx) == pytest.approx((613.204, 319.939), abs=0.01)
    assert np.mean(frame.depth > 0) > 0.7
    assert 0.3 < np.median(frame.depth) < 3


def add_software_stream(rs, device, uid, stream_type, pixel_format, bytes_per_pixel, focal_length_px):
    """Add a 30 Hz video sensor to a software device. Return `(sensor, profile, bytes_per_pixel)`."""
    intrinsics, video = rs.intrinsics(), rs.video_stream()
    intrinsics.width = video.width = RECORDING_WIDTH_PX
    intrinsics.height = video.height = RECORDING_HEIGHT_PX
    intrinsics.fx = intrinsics.fy = focal_length_px
    intrinsics.ppx, intrinsics.ppy = RECORDING_WIDTH_PX / 2, RECORDING_HEIGHT_PX / 2
    video.type, video.uid, video.index, video.fps = stream_type, uid, 0, 30
    video.fmt, video.bpp, video.intrinsics = pixel_format, bytes_per_pixel, intrinsics
    sensor = device.add_sensor(stream_type.name)
    return sensor, sensor.add_video_stream(video), bytes_per_pixel


def record_receding_wall(rs, path, frame_count):
    """Record a wall that recedes 10 mm per frame, in 0.1 mm units and BGR, with different focal lengths."""
    device = rs.software_device()
    streams = [
        add_software_stream(rs, device, 0, rs.stream.depth, rs.format.z16, 2, focal_length_px=80),
        add_software_stream(rs, device, 1, rs.stream.color, rs.format.bgr8, 3, focal_length_px=120),
    ]
    (depth_sensor, depth_profile, _), (_, colour_profile, _) = streams
    depth_sensor.add_read_only_option(rs.option.depth_units, RECORDING_DEPTH_UNIT_M)
    extrinsics = rs.extrinsics()
    extrinsics.rotation, extrinsics.translation = np.eye(3).ravel().tolist(), [0.015, 0, 0]
    depth_profile.register_extrinsics_to(colour_profile, extrinsics)
    recorder, syncer = rs.recorder(str(path), device), rs.syncer()
    for sensor, profile, _ in streams:
        sensor.open(profile)
        sensor.start(syncer)
    shape = (RECORDING_HEIGHT_PX, RECORDING_WIDTH_PX)
    # The recorder writes asynchronously, so every image stays referenced until it has stopped.
    image_pairs = [
        (np.full(shape, 5000 + 100 * index, np.uint16), np.full((*shape, 3), (10, 20, 200), np.uint8))
        for index in range(frame_count)
    ]
    for index, images in enumerate(image_pairs):
        for (sensor, profile, bytes_per_pixel), pixels in zip(streams, images, strict=True):
            frame = rs.software_video_frame()
            frame.pixels, frame.bpp, frame.stride = (
                pixels,
                bytes_per_pixel,
                RECORDING_WIDTH_PX * bytes_per_pixel,
            )
            frame.depth_units = RECORDING_DEPTH_UNIT_M
            frame.timestamp, frame.frame_number = 1000 + index * 1000 / 30, index
            frame.domain = rs.timestamp_domain.hardware_clock
            frame.profile = profile.as_video_stream_profile()
            sensor.on_video_frame(frame)
            time.sleep(0.01)
    time.sleep(0.5)
    for sensor, _, _ in streams:
        sensor.stop()
        sensor.close()
    del recorder


def test_realsense_plays_db3_once_in_order_with_recorded_scale_and_format(rs, tmp_path):
    record_receding_wall(rs, tmp_path / "wall.db3", frame_count=24)
    with open_camera(source="recording", path=tmp_path / "wall.db3") as camera:
        frames = [camera.read_frame(30)]
        with assert_camera_error("recording_ended"):
            for _ in range(100):
                frames.append(camera.read_frame(2))
    # The SDK stalls after 16 frames if the driver retains its buffers.
    assert len(frames) >= 22
    assert np.all(np.diff([frame.time for frame in frames]) > 0.03)
    for frame in frames:
        assert frame.depth[60, 80] == pytest.approx(0.5 + (frame.time - 1) * 0.3, abs=1e-4)
        assert (frame.colour[0, 0].tolist(), frame.intrinsics.fx) == ([200, 20, 10], 120)


def test_realsense_reports_truncated_recording(rs, tmp_path):
    (tmp_path / "truncated.bag").write_bytes(b"#ROSBAG V2.0\n")
    with assert_camera_error("no_camera"):
        open_camera(source="recording", path=tmp_path / "truncated.bag")


def test_realsense_reports_missing_recording(rs, tmp_path):
    with assert_camera_error("no_camera"):
        open_camera(source="recording", path=tmp_path / "missing.db3")


def test_realsense_reports_unknown_serial(rs):
    with assert_camera_error("no_camera"):
        open_camera(source="realsense", serial="none-such")


@pytest.mark.parametrize(
    ("build_config", "fields", "expected_text"),
    [
        (build_camera_config, {"source": "emulator", "port": 9}, r"host\s+Field required"),
        (build_camera_config, {"source": "emulator", "host": "192.0.2.1", "port": 9}, "loopback"),
        (build_camera_config, {"source": "realsense", "path": "a.bag"}, r"path\s+Extra inputs"),
        (build_camera_config, {"source": "realsense", "position_m": (180, -300, 310)}, "in metres"),
        (build_camera_config, {"source": "realsense", "quaternion": (0, 0, 90, 0)}, "length 1"),
        (TagsConfig, {"gripper_id": 3}, "tag 3 is listed twice"),
        (TagsConfig, {"sets": [{"first": 0, "last": 1, "size_m": 30}]}, "less than"),
    ],
)
def test_invalid_config_is_rejected_with_cause(build_config, fields, expected_text):
    with pytest.raises(ValidationError, match=expected_text):
        build_config(**fields)


def test_documented_config_equals_defaults():
    sections = tomllib.loads(find_snippet(RELEASED_DOCS / "tracking.md", "[camera]").code)
    assert build_camera_config(**sections["camera"]).pose == pytest.approx(Rig().camera, abs=1e-3)
    assert TagsConfig(**sections["tags"]).tags == TagsConfig().tags == TagSpec()
