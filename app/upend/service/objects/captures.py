"""Serialization of a cell's capture, with enough for a later bundle to measure the object again."""

import io
from dataclasses import asdict
from typing import Any

import numpy as np

from upend.hardware.capture import Capture
from upend.perception.camera import Intrinsics
from upend.perception.measurement.result import Measurement, PixelBox
from upend.perception.tracking.capture import measure_cell_object
from upend.perception.tracking.frame import CameraFrame
from upend.perception.tracking.rig import Hand, Rig


def serialize_capture(capture: Capture, rig: Rig, roi: PixelBox | None) -> tuple[bytes, dict[str, Any]]:
    """Return an `.npz` of the depth in metres, and the metadata as JSON values. Colour is not stored."""
    buffer = io.BytesIO()
    np.savez_compressed(buffer, depth=capture.frame.depth)
    return buffer.getvalue(), {
        "intrinsics": asdict(capture.frame.intrinsics),
        "camera_pose": rig.camera.tolist(),
        "finger_size_m": rig.finger_size,
        "body_size_m": rig.body_size,
        "gripper": capture.hand
        and {"pose": capture.hand.pose.tolist(), "width_m": float(capture.hand.width)},
        "roi": roi,
    }


def measure_stored_capture(data: bytes, metadata: dict[str, Any]) -> Measurement:
    depth = np.load(io.BytesIO(data))["depth"]
    gripper = metadata["gripper"]
    intrinsics = Intrinsics(**metadata["intrinsics"] | {"resolution": depth.shape[::-1]})
    return measure_cell_object(
        CameraFrame(np.zeros((*depth.shape, 3), np.uint8), depth, intrinsics, 0.0),
        Rig(
            np.array(metadata["camera_pose"]),
            finger_size=metadata["finger_size_m"],
            body_size=metadata["body_size_m"],
        ),
        gripper and Hand(np.array(gripper["pose"]), gripper["width_m"]),
        metadata["roi"],
    )
