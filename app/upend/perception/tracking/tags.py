"""Generation and detection of tag36h11 tags.

The tag frame is AprilTag's: centred on the tag, with x right, y down and z into the tag.
"""

import threading
from dataclasses import dataclass
from functools import cache
from typing import Any

import cv2
import numpy as np

from upend.common.arrays import Array
from upend.perception.camera import Intrinsics
from upend.perception.extras import import_robot_extra
from upend.perception.segmentation.planes import fit_plane
from upend.perception.tracking.frame import CameraFrame
from upend.perception.tracking.poses import make_transform, rotation_vector_to_matrix, transform_points

BORDER_TO_TAG_RATIO = 10 / 8
"""A tag's side including its white border, divided by the side of its black square."""
UNIT_TAG_CORNERS = np.array([[-0.5, 0.5, 0], [0.5, 0.5, 0], [0.5, -0.5, 0], [-0.5, -0.5, 0]])
"""The corners of a tag of size 1 in the tag frame, in the detector's order."""
_MIN_IMAGE_SIDE_PX = 16
"""The detector crashes on an image of a few pixels."""
_MIN_DEPTH_READING_COUNT = 30
_MAX_GREY_LEVEL = 63
"""The detector follows any contrast of 5 levels, so at full range it spends most of its time on noise."""


def generate_tag_pattern(tag_id: int) -> Array:
    """Return the tag's (10, 10) cells, each 0 or 255, including the white border."""
    family = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_APRILTAG_36h11)
    # OpenCV draws this family rotated by 180 degrees from the official images.
    return np.pad(cv2.aruco.generateImageMarker(family, tag_id, 8)[::-1, ::-1], 1, constant_values=255)


@cache
def get_detector() -> tuple[Any, threading.Lock]:
    """Return the detector and its lock. The process shares one, because its tables take 40 MB."""
    base_class = import_robot_extra("pupil_apriltags", "Reading tags").Detector
    # The library's destructor frees the family before the detector that uses it, so it is disabled.
    detector_class = type("Detector", (base_class,), {"__del__": lambda self: None})
    return detector_class(families="tag36h11", nthreads=1, quad_decimate=1.0), threading.Lock()


@dataclass(frozen=True, eq=False)
class TagDetection:
    """One tag in one image."""

    id: int
    corners: Array
    """(4, 2) pixel columns and rows of the black square's corners."""

    def solve_poses(self, size_m: float, intrinsics: Intrinsics) -> list[Array]:
        """Return the (4, 4) tag-to-camera transforms that fit the corners, the better fit first.

        A planar square fits two poses, mirrored about the viewing ray. Far away, noise decides the order.
        """
        image_points = intrinsics.compute_rays(*self.corners.T)[:, :2].copy()
        problem = UNIT_TAG_CORNERS * size_m, image_points, np.eye(3), np.zeros(4)
        _, rotations, translations, _ = cv2.solvePnPGeneric(*problem, flags=cv2.SOLVEPNP_IPPE_SQUARE)
        # IPPE ignores perspective across the tag, which is what determines the tilt of a near one.
        refined = (
            cv2.solvePnPRefineVVS(*problem, *pose) for pose in zip(rotations, translations, strict=True)
        )
        poses = [
            make_transform(rotation_vector_to_matrix(rotation), translation.ravel())
            for rotation, translation in refined
        ]
        return [pose for pose in poses if np.isfinite(pose).all()]

    def measure_corners(self, frame: CameraFrame) -> Array | None:
        """Intersect the corners' rays with the plane fitted to the tag's depth, which has no ambiguity.

        Returns:
            (4, 3) corners in the camera frame, or None if the tag has too few depth readings.
        """
        left, top = origin = np.maximum(self.corners.min(axis=0).astype(int), 0)
        right, bottom = self.corners.max(axis=0).astype(int) + 2
        depth = frame.depth[top:bottom, left:right]
        tag_mask = np.zeros(depth.shape, np.uint8)
        cv2.fillConvexPoly(tag_mask, np.rint(self.corners - origin).astype(np.int32), 1)
        rows, columns = np.nonzero(tag_mask & (depth > 0))
        if len(rows) < _MIN_DEPTH_READING_COUNT:
            return None
        plane = fit_plane(
            frame.intrinsics.compute_rays(columns + left, rows + top) * depth[rows, columns, None]
        )
        rays = frame.intrinsics.compute_rays(*self.corners.T)
        return rays * (-plane.distance_m / (rays @ plane.normal))[:, None]

    def compute_corner_hypotheses(self, size_m: float, frame: CameraFrame) -> list[Array]:
        """Return the possible (4, 3) corners in the camera frame: one set with depth, up to two without."""
        if (corners := self.measure_corners(frame)) is not None:
            return [corners]
        return [
            transform_points(pose, UNIT_TAG_CORNERS * size_m)
            for pose in self.solve_poses(size_m, frame.intrinsics)
        ]


def detect_tags(
    colour: Array, window: tuple[slice, slice] | None = None, scale: float = 1.0
) -> list[TagDetection]:
    """Detect the tags in an image. Corners are in the full image's pixels.

    Args:
        colour: (height, width, 3) uint8 RGB.
        window: The rows and columns to search; the whole image if None.
        scale: The resize factor. Above 1, smaller tags are detected, more slowly.
    """
    rows, columns = window or (slice(0, None), slice(0, None))
    crop = colour[rows, columns]
    if min(crop.shape[:2]) * min(scale, 1) < _MIN_IMAGE_SIDE_PX:
        return []
    grey = cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY)
    grey = cv2.normalize(grey, grey, 0, _MAX_GREY_LEVEL, cv2.NORM_MINMAX)
    if scale != 1:
        grey = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    detector, lock = get_detector()
    with lock:
        detections = detector.detect(grey)
    # The detector puts the first pixel's centre at (0.5, 0.5).
    return [
        TagDetection(tag.tag_id, tag.corners / scale - 0.5 + (columns.start, rows.start))
        for tag in detections
    ]
