"""Calibration of the camera, table and wall from views of the gripper's tag.

The nominal frame is the one in which the gripper's poses are given: the cell frame before calibration.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from upend.common.arrays import Array
from upend.errors import InvalidInputError
from upend.geometry.rotations import normalize_vectors
from upend.perception.segmentation.planes import Plane, find_planes, fit_plane, sample_points
from upend.perception.tracking.frame import CameraFrame
from upend.perception.tracking.gripper import GripperGeometry
from upend.perception.tracking.poses import (
    fit_rigid_transform,
    from_increment,
    invert_transform,
    make_transform,
    pose_to_transform,
    transform_points,
    transform_to_pose,
)
from upend.perception.tracking.rig import Hand, Rig
from upend.perception.tracking.tags import detect_tags

CALIBRATION_CONFIGURATIONS = tuple(
    (x, y, z, pitch)
    for y, z in ((0.0, 0.055), (-0.09, 0.08))
    for x, pitch in ((0.05, 1.2), (0.09, 0.8), (0.14, 1.3), (0.19, 0.9))
)
"""Fingertip (x, y, z, pitch) at which the recommended camera sees the tag. They assume an empty table."""
_MIN_VIEW_COUNT = 4
_MIN_VIEW_SPREAD_M = 0.015
"""The RMS spread of the tag's positions along their second principal axis."""
_MAX_RESIDUAL_M = 0.004
_TAG_OFFSET_PRIOR_WEIGHT = 0.02
"""The tag is attached by eye. Pitching reveals its offset except along y, which this prior holds at 0."""
_MAX_PLANE_TILT_DEG = 10
"""From the table's and the wall's orientation in the nominal frame."""
_MAX_PLANE_OFFSET_M = 0.1
_GRIPPER_CLEARANCE_M = 0.01
_WORKSPACE_HALF_WIDTH_M = 0.4
_CORNER_CLEARANCE_M = 0.01
_TABLE_INLIER_DISTANCE_M = 0.005


@dataclass(frozen=True, eq=False)
class CellCalibration:
    """The result of a calibration. Poses have shape (7,), and residuals are RMS distances in metres."""

    camera_pose: Array
    """The camera's pose in the nominal frame."""
    cell_pose: Array
    """The measured cell frame in the nominal one: at the foot of the wall, nearest the origin."""
    camera_pose_in_cell: Array
    """The camera's pose in the measured cell frame, for the cell file once its origin is moved there."""
    wall_height_m: float
    """A lower bound: only the visible part counts, and it reads up to a few millimetres low."""
    view_count: int
    """The number of views that showed the tag."""
    camera_residual_m: float
    table_residual_m: float
    wall_residual_m: float


def _measure_tag_centre(frame: CameraFrame, rig: Rig) -> Array | None:
    """Return the (3,) centre of the gripper's tag in the camera frame, or None if it cannot be measured."""
    for tag in detect_tags(frame.colour):
        if tag.id == rig.tags.gripper_id and (corners := tag.measure_corners(frame)) is not None:
            return corners.mean(axis=0)
    return None


def _collect_tag_observations(views: Sequence[tuple[CameraFrame, Hand]], rig: Rig) -> tuple[Array, Array]:
    """Return (n, 3) tag centres in the camera frame, and their (n, 4, 4) gripper-to-nominal transforms.

    Raises:
        InvalidInputError: The views that show the tag are too few, or collinear.
    """
    observations = [
        (centre, pose_to_transform(hand.pose))
        for frame, hand in views
        if (centre := _measure_tag_centre(frame, rig)) is not None
    ]
    if len(observations) < _MIN_VIEW_COUNT:
        raise InvalidInputError(
            "gripper_tag_unseen",
            f"Tag {rig.tags.gripper_id} was detected in {len(observations)} of {len(views)} views, and "
            f"{_MIN_VIEW_COUNT} are required. Attach it to the gripper's side that faces the camera, and "
            "check the camera's aim.",
        )
    centres, gripper_to_nominal = map(np.array, zip(*observations, strict=True))
    spread_m = np.linalg.svd(centres - centres.mean(axis=0))[1][1] / np.sqrt(len(centres))
    if spread_m < _MIN_VIEW_SPREAD_M:
        raise InvalidInputError(
            "poor_views",
            f"The gripper's positions are collinear: they spread {spread_m * 1000:.1f} mm from a line, "
            f"and {_MIN_VIEW_SPREAD_M * 1000:.0f} mm is required. Use positions that span a plane.",
        )
    return centres, gripper_to_nominal


def _solve_camera_pose(tag_centres: Array, gripper_to_nominal: Array, rig: Rig) -> tuple[Array, float]:
    """Fit the camera's pose and the tag's offset on the gripper to the tag observations.

    Returns:
        The (4, 4) camera-to-nominal transform and the RMS residual in metres.
    """
    from scipy.optimize import least_squares

    def predict_tag_centres(tag_offset: Array) -> Array:
        return (gripper_to_nominal @ np.append(rig.tags.gripper_position_m + tag_offset, 1))[:, :3]

    initial_pose = fit_rigid_transform(tag_centres, predict_tag_centres(np.zeros(3)))

    def compute_residuals(parameters: Array) -> Array:
        pose_increment, tag_offset = parameters[:6], parameters[6:]
        measured_centres = transform_points(initial_pose @ from_increment(pose_increment), tag_centres)
        return np.append(
            measured_centres - predict_tag_centres(tag_offset), _TAG_OFFSET_PRIOR_WEIGHT * tag_offset
        )

    solution = least_squares(compute_residuals, np.zeros(9), x_scale=0.01, gtol=1e-14)
    residual_m = float(np.sqrt((solution.fun[:-3] ** 2).sum() / len(tag_centres)))
    if residual_m > _MAX_RESIDUAL_M:
        raise InvalidInputError(
            "views_disagree",
            f"The camera and the arm disagree by {residual_m * 1000:.1f} mm on the tag's positions, and the "
            f"limit is {_MAX_RESIDUAL_M * 1000:.0f} mm. Check that the camera is fixed, the arm was at rest, "
            "and the tool's offset is correct.",
        )
    return initial_pose @ from_increment(solution.x[:6]), residual_m


def _sample_background_points(
    frame: CameraFrame, gripper: GripperGeometry, camera_to_nominal: Array
) -> Array:
    """Return (n, 3) camera-frame depth points that are in the workspace and clear of the gripper."""
    points, _ = sample_points(frame.depth, frame.intrinsics)
    nominal_points = transform_points(camera_to_nominal, points)
    is_in_workspace = np.abs(nominal_points[:, :2]).max(axis=1) < _WORKSPACE_HALF_WIDTH_M
    return points[(gripper.compute_distances(nominal_points) > _GRIPPER_CLEARANCE_M) & is_in_workspace]


def _select_plane(
    planes: list[tuple[Plane, Array]], camera_to_nominal: Array, normal_axis: int, name: str
) -> tuple[Plane, Array]:
    """Return the first plane, with its points, that faces along `normal_axis` near the nominal origin."""
    for plane, points in planes:
        offset_m = np.median(transform_points(camera_to_nominal, points)[:, normal_axis])
        is_aligned = plane.normal @ camera_to_nominal[normal_axis, :3] > np.cos(
            np.radians(_MAX_PLANE_TILT_DEG)
        )
        if is_aligned and abs(offset_m) < _MAX_PLANE_OFFSET_M:
            return plane, points
    raise InvalidInputError(
        f"no_{name}",
        f"No {name} is visible within {_MAX_PLANE_OFFSET_M * 1000:.0f} mm and {_MAX_PLANE_TILT_DEG} degrees "
        "of where the cell's frame puts it. Clear the cell, and check the camera's aim and the origin.",
    )


def _compute_cell_to_camera(table: Plane, wall: Plane, nominal_origin: Array) -> Array:
    """Return the (4, 4) frame on the table-wall intersection nearest `nominal_origin` (camera frame)."""
    z_axis = table.normal
    x_axis = normalize_vectors(wall.normal - wall.normal @ z_axis * z_axis)
    y_axis = np.cross(z_axis, x_axis)
    origin = np.linalg.solve(
        np.stack([wall.normal, y_axis, z_axis]),
        (-wall.distance_m, y_axis @ nominal_origin, -table.distance_m),
    )
    return make_transform(np.stack([x_axis, y_axis, z_axis], axis=1), origin)


def calibrate_cell(views: Sequence[tuple[CameraFrame, Hand]], rig: Rig) -> CellCalibration:
    """Calibrate from frames of the gripper at rest in several poses. `rig.camera` is unused, so may be wrong.

    Raises:
        InvalidInputError: `gripper_tag_unseen`, `poor_views`, `views_disagree`, `no_table` or `no_wall`.
    """
    tag_centres, gripper_to_nominal = _collect_tag_observations(views, rig)
    camera_to_nominal, camera_residual_m = _solve_camera_pose(tag_centres, gripper_to_nominal, rig)
    points = np.concatenate(
        [
            _sample_background_points(frame, GripperGeometry(rig, hand), camera_to_nominal)
            for frame, hand in views
        ]
    )
    planes = find_planes(points)
    table, _ = _select_plane(planes, camera_to_nominal, normal_axis=2, name="table")
    _, wall_points = _select_plane(planes, camera_to_nominal, normal_axis=0, name="wall")
    # Refit both away from their intersection, where the points of each are inliers of the other.
    wall_points = wall_points[table.compute_heights(wall_points) > _CORNER_CLEARANCE_M]
    wall = fit_plane(wall_points)
    is_on_table = np.abs(table.compute_heights(points)) < _TABLE_INLIER_DISTANCE_M
    table = fit_plane(points[is_on_table & (wall.compute_heights(points) > _CORNER_CLEARANCE_M)])

    cell_to_camera = _compute_cell_to_camera(table, wall, invert_transform(camera_to_nominal)[:3, 3])
    return CellCalibration(
        camera_pose=transform_to_pose(camera_to_nominal),
        cell_pose=transform_to_pose(camera_to_nominal @ cell_to_camera),
        camera_pose_in_cell=transform_to_pose(invert_transform(cell_to_camera)),
        wall_height_m=float(table.compute_heights(wall_points).max()),
        view_count=len(tag_centres),
        camera_residual_m=camera_residual_m,
        table_residual_m=table.noise_m,
        wall_residual_m=wall.noise_m,
    )
