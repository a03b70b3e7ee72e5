"""Detection of tags wrapped around a rod or a bottle, which the detector's planar model does not fit."""

import cv2
import numpy as np

from upend.common.arrays import Array
from upend.perception.tracking.frame import NEAR_PLANE_M, CameraFrame
from upend.perception.tracking.poses import invert_transform
from upend.perception.tracking.tags import TagDetection, detect_tags

_MAX_UNROLLED_PIXELS = 50_000
_MIN_PIXEL_SIZE_M = 0.0003
_HALF_ARC_RAD = np.radians(80)
"""The surface is unrolled this far to each side of the viewing direction."""
_ARC_SAMPLE_COUNT = 64


def _sample_near_surface(object_to_camera: Array, size_m: Array) -> Array:
    """Return a (3, rows, columns) grid of evenly spaced camera-frame points on the cylinder's near side."""
    length, width, height = size_m
    _, camera_y, camera_z = invert_transform(object_to_camera)[:3, 3]
    view_angle = np.arctan2(camera_z / height, camera_y / width)
    angles = view_angle + np.linspace(_HALF_ARC_RAD, -_HALF_ARC_RAD, _ARC_SAMPLE_COUNT)
    arc = np.stack([np.cos(angles) * width, np.sin(angles) * height]) / 2
    arc_lengths = np.append(0, np.hypot(*np.diff(arc)).cumsum())
    pixel_size_m = max(_MIN_PIXEL_SIZE_M, np.sqrt(length * arc_lengths[-1] / _MAX_UNROLLED_PIXELS))
    row_arc_lengths = np.arange(0, arc_lengths[-1], pixel_size_m)
    arc = np.stack([np.interp(row_arc_lengths, arc_lengths, coordinates) for coordinates in arc])
    arc_points = (object_to_camera[:3, 1:3] @ arc + object_to_camera[:3, 3:]).astype(np.float32)
    axial_offsets = np.arange(-length / 2, length / 2, pixel_size_m).astype(np.float32)
    return arc_points[:, :, None] + object_to_camera[:3, :1, None].astype(np.float32) * axial_offsets


def detect_wrapped_tags(frame: CameraFrame, object_to_camera: Array, size_m: Array) -> list[TagDetection]:
    """Detect tags on the unrolled near side of an elliptic cylinder along x that fills a box of `size_m`.

    The corners are mapped back to the frame's pixels.
    """
    points = _sample_near_surface(object_to_camera, size_m)
    if points[2].min() < NEAR_PLANE_M:
        return []
    columns, rows = frame.intrinsics.project_points(np.moveaxis(points, 0, -1))
    unrolled_image = cv2.remap(frame.colour, columns, rows, cv2.INTER_CUBIC)
    source_pixels = cv2.merge([columns, rows])
    detections = []
    for tag in detect_tags(unrolled_image):
        x, y = tag.corners.T.astype(np.float32)[:, None]
        corners = cv2.remap(source_pixels, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)[0]
        detections.append(TagDetection(tag.id, corners.astype(float)))
    return detections
