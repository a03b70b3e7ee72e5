"""A geometric check that the camera sees an object throughout a pivot. It moves no hardware."""

from dataclasses import dataclass

import numpy as np

from upend.common.arrays import Array, Vector
from upend.geometry.rotations import dot, normalize_vectors
from upend.perception.camera import Intrinsics
from upend.perception.tracking.convex import ConvexPolytope, make_box_vertices
from upend.perception.tracking.gripper import GripperGeometry
from upend.perception.tracking.poses import (
    invert_transform,
    make_transform,
    pose_to_transform,
    rotation_vector_to_matrix,
    transform_points,
)
from upend.perception.tracking.rig import D435_COLOUR_INTRINSICS, Hand, Rig
from upend.perception.tracking.shape import ConvexUnion
from upend.perception.tracking.tags import BORDER_TO_TAG_RATIO, UNIT_TAG_CORNERS
from upend.task.compliance import START_PITCH_RAD, compute_gripper_pose

_RISE_ANGLES_DEG = range(0, 91, 10)
_MIN_DEPTH_M = 0.2
_MAX_DEPTH_M = 1.0
_MIN_VISIBLE_FRACTION = 0.5
_MIN_INITIAL_VISIBLE_FRACTION = 0.97
"""The object is measured while it lies flat, which needs a view of all of it."""
_MIN_SURFACE_INCIDENCE_COSINE = 0.1
_MIN_TAG_SIZE_PX = 11
"""Across a tag's black square, for it to be detected."""
_MIN_TAG_INCIDENCE_COSINE = np.cos(np.radians(70))
_MIN_CAMERA_ELEVATION_SINE = np.sin(np.radians(30))
_OCCLUSION_SAMPLE_DISTANCES_M = np.linspace(0.003, 0.25, 60)
"""Where the ray from a point toward the camera is tested against the gripper."""
_INITIAL_FINGERTIP_GAP_M = 0.02
"""The first frame is taken before the fingertip reaches the object."""
_MIN_FINGERTIP_HEIGHT_M = 0.012


@dataclass(frozen=True)
class VisibilitySample:
    """The object's visibility at one angle of the pivot."""

    rise_deg: int
    """0 when the object lies flat, and 90 when it stands."""
    visible_fraction: float
    """The fraction of the camera-facing surface that is in the image, in range and unoccluded."""
    tag_size_px: float
    """The narrower image extent of the largest tag that fits the object's side; 0 if none is visible."""
    problem: str | None
    """Why the object cannot be tracked at this angle, with the remedy; None if it can."""


def _compute_visible_mask(
    points: Array, camera_to_cell: Array, intrinsics: Intrinsics, gripper: GripperGeometry
) -> Array:
    """Return which of (n, 3) cell-frame points are in the image, in range, and not behind wall or gripper."""
    camera_points = transform_points(invert_transform(camera_to_cell), points)
    is_before_wall = camera_to_cell[0, 3] > 0
    is_visible = (camera_points[:, 2] > _MIN_DEPTH_M) & (camera_points[:, 2] < _MAX_DEPTH_M) & is_before_wall
    camera_points[~is_visible, 2] = 1  # Avoids projecting a point at zero depth.
    resolution = intrinsics.resolution or D435_COLOUR_INTRINSICS.resolution or ()
    for pixels, limit in zip(intrinsics.project_points(camera_points), resolution, strict=True):
        is_visible &= (pixels >= 0) & (pixels < limit)
    ray_points = points + _OCCLUSION_SAMPLE_DISTANCES_M[:, None, None] * normalize_vectors(
        camera_to_cell[:3, 3] - points
    )
    gripper_distances = gripper.compute_distances(ray_points.reshape(-1, 3)).reshape(len(ray_points), -1)
    return is_visible & (gripper_distances.min(axis=0) > 0)


def _measure_tag_size_px(
    corners: Array, camera_to_cell: Array, intrinsics: Intrinsics, gripper: GripperGeometry
) -> float:
    """Return the narrower image extent of a side tag with (4, 3) cell-frame corners; 0 if it is hidden."""
    is_facing = (
        abs(normalize_vectors(camera_to_cell[:3, 3] - corners.mean(axis=0))[1]) > _MIN_TAG_INCIDENCE_COSINE
    )
    if not (is_facing and _compute_visible_mask(corners, camera_to_cell, intrinsics, gripper).all()):
        return 0.0
    pixels = np.stack(
        intrinsics.project_points(transform_points(invert_transform(camera_to_cell), corners)), axis=1
    )
    edges = np.stack([pixels[1] - pixels[0], pixels[2] - pixels[1]])
    return float(abs(np.linalg.det(edges)) / np.linalg.norm(edges, axis=1).max())


def _build_pivoting_gripper(rig: Rig, object_to_cell: Array, size_m: Vector, gap_m: float) -> GripperGeometry:
    """Place the gripper with its fingertip `gap_m` behind the box's far end."""
    length, _, height = size_m
    fingertip = transform_points(object_to_cell, np.array([length / 2 + gap_m, 0, -height / 4]))
    fingertip[2] = max(fingertip[2], _MIN_FINGERTIP_HEIGHT_M)
    return GripperGeometry(rig, Hand(compute_gripper_pose(np.append(fingertip, START_PITCH_RAD)[None])[0]))


def _describe_problem(
    rise_deg: int, visible_fraction: float, tag_size_px: float | None, is_camera_too_low: bool
) -> str | None:
    """Return the first unmet requirement with its remedy. `tag_size_px` is None if no tag fits the side."""
    min_fraction = _MIN_INITIAL_VISIBLE_FRACTION if rise_deg == 0 else _MIN_VISIBLE_FRACTION
    if visible_fraction < min_fraction:
        return (
            f"Only {visible_fraction:.0%} of the object shows, and {min_fraction:.0%} is required. Mount the "
            "camera beside it, in front of the wall and 0.3-0.6 m away, and aim it at the foot of the wall."
        )
    if is_camera_too_low:
        return "The camera is too low to measure the object. Raise it to look down by 35 degrees or more."
    if tag_size_px == 0:
        return "A tag on the object's side is out of sight. Move the camera toward that side."
    if tag_size_px is not None and tag_size_px < _MIN_TAG_SIZE_PX:
        return (
            f"A side tag spans {tag_size_px:.0f} pixels, and {_MIN_TAG_SIZE_PX} are required. "
            "Move the camera closer."
        )
    return None


def check_visibility(
    rig: Rig, intrinsics: Intrinsics, size_m: Vector = (0.12, 0.08, 0.035)
) -> list[VisibilitySample]:
    """Check the view of a box of `size_m` pivoted against the wall, every 10 degrees from 0 to 90."""
    box = ConvexUnion((ConvexPolytope.from_points(make_box_vertices(size_m)),))
    surface_points, surface_normals = box.surface_samples
    camera_to_cell = pose_to_transform(rig.camera)
    camera_position = camera_to_cell[:3, 3]
    _, width, height = size_m
    tag_size_m = max(
        (side for side in rig.tags.sizes_m.values() if side * BORDER_TO_TAG_RATIO <= height), default=0
    )
    tag_centre = (0, np.copysign(width / 2, camera_position[1]), 0)
    tag_corners = UNIT_TAG_CORNERS[:, [0, 2, 1]] * tag_size_m + tag_centre

    samples = []
    for rise_deg in _RISE_ANGLES_DEG:
        is_lying = rise_deg == 0
        rotation = rotation_vector_to_matrix((0, -np.radians(rise_deg), 0))
        # The box touches both the wall and the table.
        object_to_cell = make_transform(rotation, -(box.vertices @ rotation.T).min(axis=0) * (1, 0, 1))
        gap_m = _INITIAL_FINGERTIP_GAP_M if is_lying else 0.0
        gripper = _build_pivoting_gripper(rig, object_to_cell, size_m, gap_m)

        points, normals = transform_points(object_to_cell, surface_points), surface_normals @ rotation.T
        points = points[
            dot(normals, normalize_vectors(camera_position - points)) > _MIN_SURFACE_INCIDENCE_COSINE
        ]
        visible_fraction = float(_compute_visible_mask(points, camera_to_cell, intrinsics, gripper).mean())
        tag_size_px = None
        if tag_size_m:
            corners = transform_points(object_to_cell, tag_corners)
            tag_size_px = _measure_tag_size_px(corners, camera_to_cell, intrinsics, gripper)
        elevation_sine = normalize_vectors(camera_position - object_to_cell[:3, 3])[2]
        is_camera_too_low = is_lying and elevation_sine < _MIN_CAMERA_ELEVATION_SINE
        problem = _describe_problem(rise_deg, visible_fraction, tag_size_px, is_camera_too_low)
        samples.append(VisibilitySample(rise_deg, visible_fraction, tag_size_px or 0.0, problem))
    return samples
