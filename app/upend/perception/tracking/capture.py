"""Measurement of an object in a cell, where the table's pose is known and the gripper may be in view."""

import cv2
import numpy as np

from upend.common.arrays import Array
from upend.errors import InvalidInputError
from upend.perception.measurement.result import Measurement, PixelBox
from upend.perception.pipeline import measure_object
from upend.perception.segmentation.masks import dilate_mask
from upend.perception.segmentation.planes import Plane, find_planes, fit_plane, sample_points
from upend.perception.tracking.frame import CameraFrame
from upend.perception.tracking.gripper import GripperGeometry
from upend.perception.tracking.point_cloud import GRIPPER_MARGIN_M, compute_box_window
from upend.perception.tracking.poses import (
    make_transform,
    pose_to_transform,
    transform_points,
    transform_to_pose,
)
from upend.perception.tracking.rig import Hand, Rig

_MAX_CAMERA_TILT_DEG = 62
"""Between the optical axis and straight down."""
_TABLE_SEARCH_BAND_M = 0.01
_MAX_TABLE_OFFSET_M = 0.005
_MAX_TABLE_TILT_DEG = 1.5
_MIN_TABLE_POINT_COUNT = 100
_MIN_UPWARD_NORMAL_COMPONENT = 0.5
"""Along the image's up direction, for a plane to be taken for a table seen from the side."""
_MIN_RAY_DESCENT = 0.1
"""Per metre of depth. A shallower ray meets the table too far away to be given the table's depth."""
_OCCLUSION_WINDOW_PADDING_M = 0.02
_MAX_OCCLUDING_PIXELS = 8


def is_camera_too_low(rig: Rig) -> bool:
    """Return whether the camera views the table too obliquely to measure an object on it."""
    return bool(-pose_to_transform(rig.camera)[2, 2] < np.cos(np.radians(_MAX_CAMERA_TILT_DEG)))


def recording_rig(frame: CameraFrame) -> Rig:
    """Build a rig for a recording made outside a cell: no wall, and the origin on the table below the camera.

    Raises:
        InvalidInputError: `no_table`, if the frame contains no plane.
    """
    planes = [plane for plane, _ in find_planes(sample_points(frame.depth, frame.intrinsics)[0])]
    if not planes:
        raise InvalidInputError("no_table", "`frame.depth` contains no plane that could be the table.")
    # In a side view a background plane may be larger, so prefer one whose normal points up the image.
    table = next((plane for plane in planes if plane.normal[1] < -_MIN_UPWARD_NORMAL_COMPONENT), planes[0])
    return Rig(transform_to_pose(make_transform(table.axes, (0, 0, table.distance_m))), has_wall=False)


def fit_table(frame: CameraFrame, rig: Rig) -> Plane:
    """Fit the table plane, in the camera frame, near where `rig.camera` predicts it.

    Raises:
        InvalidInputError: `no_table`, if the table is hidden or disagrees with the camera's pose.
    """
    points, _ = sample_points(frame.depth, frame.intrinsics)
    camera_to_cell = pose_to_transform(rig.camera)
    x, _, z = transform_points(camera_to_cell, points).T
    is_clear_of_wall = (x > _TABLE_SEARCH_BAND_M) | (not rig.has_wall)
    table_points = points[(np.abs(z) < _TABLE_SEARCH_BAND_M) & is_clear_of_wall]
    if len(table_points) >= _MIN_TABLE_POINT_COUNT:
        table = fit_plane(table_points)
        is_level = table.normal @ camera_to_cell[2, :3] > np.cos(np.radians(_MAX_TABLE_TILT_DEG))
        if (
            is_level
            and abs(np.median(transform_points(camera_to_cell, table_points)[:, 2])) < _MAX_TABLE_OFFSET_M
        ):
            return table
    raise InvalidInputError(
        "no_table",
        f"No table is visible within {_MAX_TABLE_OFFSET_M * 1000:.0f} mm and {_MAX_TABLE_TILT_DEG} degrees "
        "of where the camera's pose predicts it. Uncover the camera or, if it has moved, run "
        "`upend cell calibrate`.",
    )


def _compute_gripper_mask(frame: CameraFrame, rig: Rig, hand: Hand, table: Plane) -> Array:
    """Return the (height, width) mask of the pixels that show the gripper."""
    depth, intrinsics = frame.depth, frame.intrinsics
    ray_ascents = intrinsics.compute_ray_components(
        table.normal, np.arange(depth.shape[1]), np.arange(depth.shape[0])
    )
    rows, columns = np.nonzero((depth > 0) & (depth * ray_ascents + table.distance_m > 3 * table.noise_m))
    points = transform_points(
        pose_to_transform(rig.camera), intrinsics.compute_rays(columns, rows) * depth[rows, columns, None]
    )
    mask = np.zeros(depth.shape, bool)
    mask[rows, columns] = GripperGeometry(rig, hand).compute_distances(points) < GRIPPER_MARGIN_M
    return mask


def _fill_with_table(frame: CameraFrame, mask: Array, table: Plane) -> Array:
    """Return a copy of the depth image in which the pixels of `mask` show the table."""
    rows, columns = np.nonzero(mask)
    ray_descents = -(frame.intrinsics.compute_rays(columns, rows) @ table.normal)
    # A noiseless fill would bias the pipeline's estimate of the image's noise.
    table_distances = table.distance_m + np.random.default_rng(0).normal(0, table.noise_m, len(rows))
    depth = frame.depth.copy()
    depth[rows, columns] = np.where(
        ray_descents > _MIN_RAY_DESCENT, table_distances / np.maximum(ray_descents, _MIN_RAY_DESCENT), 0
    )
    return depth


def _check_unoccluded(frame: CameraFrame, measurement: Measurement, gripper_mask: Array) -> None:
    """Raise `no_whole_object` if the gripper's pixels border the measured object's."""
    assert measurement.selection is not None and measurement.object_to_camera is not None
    window = compute_box_window(
        frame, measurement.object_to_camera, np.add(measurement.size, _OCCLUSION_WINDOW_PADDING_M)
    )
    reduced_mask = measurement.selection.object_mask.view(np.uint8)
    object_mask = cv2.resize(reduced_mask, frame.depth.shape[::-1], interpolation=cv2.INTER_NEAREST)
    overlap_count = np.count_nonzero(dilate_mask(object_mask[window].view(bool), 2) & gripper_mask[window])
    if overlap_count > _MAX_OCCLUDING_PIXELS:
        raise InvalidInputError(
            "no_whole_object",
            f"The gripper hides part of the object: their outlines overlap in {overlap_count} pixels, and "
            f"the limit is {_MAX_OCCLUDING_PIXELS}. Move the gripper out of the camera's view.",
        )


def measure_cell_object(
    frame: CameraFrame, rig: Rig, hand: Hand | None, roi: PixelBox | None = None
) -> Measurement:
    """Measure the object in a cell's frame, excluding the gripper and the wall, as `Tracker.start` does.

    Raises:
        InvalidInputError: `camera_too_low`, `no_table`, `no_whole_object`, or a depth pipeline code.
    """
    if is_camera_too_low(rig):
        raise InvalidInputError(
            "camera_too_low",
            f"The camera looks down by less than {90 - _MAX_CAMERA_TILT_DEG} degrees, which is too low to "
            "measure an object. Mount it to look down by 35 degrees or more.",
        )
    table = fit_table(frame, rig)
    if hand is None:
        return measure_object(frame.depth, frame.intrinsics, roi, table)
    gripper_mask = _compute_gripper_mask(frame, rig, hand, table)
    measurement = measure_object(_fill_with_table(frame, gripper_mask, table), frame.intrinsics, roi, table)
    _check_unoccluded(frame, measurement, gripper_mask)
    return measurement
