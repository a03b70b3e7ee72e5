"""Extraction of a frame's foreground: the depth points that are not table, wall or gripper."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from upend.common.arrays import Array
from upend.perception.segmentation.masks import dilate_mask
from upend.perception.segmentation.planes import Plane, estimate_robust_std
from upend.perception.tracking.convex import make_box_vertices
from upend.perception.tracking.frame import NEAR_PLANE_M, CameraFrame
from upend.perception.tracking.gripper import GripperGeometry
from upend.perception.tracking.poses import invert_transform, pose_to_transform, transform_points
from upend.perception.tracking.rig import Rig

type PixelWindow = tuple[slice, slice]
"""The rows and columns of an image region."""

GRIPPER_MARGIN_M = 0.004
"""Allows for noise, calibration error, and arm motion between the encoder reading and the exposure."""
_MAX_SAMPLED_PIXELS = 9000
_MIN_TABLE_POINT_COUNT = 100
_MAX_TABLE_SHIFT_M = 0.008
"""The largest apparent motion of the table between two frames."""
_MIN_TABLE_CLEARANCE_M = 0.002
_MIN_WALL_CLEARANCE_M = 0.003
_MIN_FOREGROUND_NEIGHBOURS = 4
"""In a 3 x 3 neighbourhood. Noise lifts isolated pixels of the table and the wall into the foreground."""
_MIN_INTERIOR_NEIGHBOURS = 8
"""In a 3 x 3 neighbourhood. A foreground pixel with fewer is on the silhouette."""


@dataclass(frozen=True, eq=False)
class ForegroundCloud:
    """Foreground points in the camera frame."""

    points: Array
    """(n, 3)."""
    is_silhouette: Array
    """(n,) bool."""
    table: Plane
    """The table as fitted around these points."""

    def crop_to_box(self, box_to_camera: Array, size_m: Array) -> Self:
        """Keep the points inside a centred box of `size_m`."""
        is_inside = (np.abs(transform_points(invert_transform(box_to_camera), self.points)) < size_m / 2).all(
            axis=1
        )
        return replace(self, points=self.points[is_inside], is_silhouette=self.is_silhouette[is_inside])

    def sample_points(self, count: int) -> Array:
        """Return up to `count` interior points and a third as many silhouette points, as (n, 3).

        Only silhouette points constrain a face's position within its own plane.
        """
        silhouette = _sample_evenly(self.points[self.is_silhouette], count // 3)
        return np.concatenate([silhouette, _sample_evenly(self.points[~self.is_silhouette], count)])


def _sample_evenly(points: Array, max_count: int) -> Array:
    return points[np.linspace(0, len(points) - 1, min(len(points), max_count)).astype(int)]


def compute_box_window(frame: CameraFrame, box_to_camera: Array, size_m: Array) -> PixelWindow:
    """Return the image region that bounds a centred box of `size_m`, clipped to the frame."""
    corners = transform_points(box_to_camera, make_box_vertices(size_m))
    corners[:, 2] = corners[:, 2].clip(NEAR_PLANE_M)
    rows, columns = (
        slice(int(np.clip(pixels.min(), 0, limit)), int(np.clip(pixels.max() + 1, 0, limit)))
        for pixels, limit in zip(
            frame.intrinsics.project_points(corners)[::-1], frame.depth.shape, strict=True
        )
    )
    return rows, columns


def count_pixels(window: PixelWindow) -> int:
    """Return the area of `window`."""
    rows, columns = window
    return (rows.stop - rows.start) * (columns.stop - columns.start)


def _update_table_height(table: Plane, points: Array, valid_mask: Array) -> Plane:
    """Refit the table's offset to (height * width, 3) points, of which (height, width) `valid_mask` count.

    Stereo depth warps a table by millimetres, and the camera may be bumped. The normal is kept, because a
    few centimetres of table constrain it poorly.
    """
    heights = table.compute_heights(points).reshape(valid_mask.shape)
    # The base of an object would otherwise bias the table upward a little more in every frame.
    object_mask = dilate_mask(valid_mask & (heights > _MAX_TABLE_SHIFT_M), 2)
    table_mask = valid_mask & ~object_mask & (heights > -2 * _MAX_TABLE_SHIFT_M)
    if np.count_nonzero(table_mask) < _MIN_TABLE_POINT_COUNT:
        return table
    heights = heights[table_mask]
    shift_m = float(np.median(heights))
    return replace(
        table, distance_m=table.distance_m - shift_m, noise_m=estimate_robust_std(heights - shift_m)
    )


def extract_foreground(
    frame: CameraFrame, window: PixelWindow, rig: Rig, table: Plane, gripper: GripperGeometry | None
) -> ForegroundCloud:
    """Subsample `window`, refit `table` there, and remove the points of the table, wall and gripper."""
    stride = 1 + int(np.sqrt(count_pixels(window) / _MAX_SAMPLED_PIXELS))
    depth = frame.depth[window][::stride, ::stride]
    if not depth.size:
        return ForegroundCloud(np.empty((0, 3)), np.empty(0, bool), table)
    rows, columns = (np.arange(span.start, span.stop, stride) for span in window)
    points = (frame.intrinsics.compute_rays(columns, rows[:, None]) * depth[..., None]).reshape(-1, 3)
    camera_to_cell = pose_to_transform(rig.camera)

    is_foreground = depth.ravel() > 0
    if rig.has_wall:
        wall_distances = points @ camera_to_cell[0, :3] + camera_to_cell[0, 3]
        is_foreground &= wall_distances > max(3 * table.noise_m, _MIN_WALL_CLEARANCE_M)
    table = _update_table_height(table, points, is_foreground.reshape(depth.shape))
    table_clearance_m = np.clip(3 * table.noise_m, _MIN_TABLE_CLEARANCE_M, _MAX_TABLE_SHIFT_M)
    is_foreground &= table.compute_heights(points) > table_clearance_m
    if gripper is not None:
        gripper_distances = gripper.compute_distances(transform_points(camera_to_cell, points[is_foreground]))
        is_foreground[is_foreground] = gripper_distances > GRIPPER_MARGIN_M

    mask = is_foreground.reshape(depth.shape).view(np.uint8)
    neighbour_counts = cv2.boxFilter(
        mask, -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT
    ).ravel()
    is_foreground &= neighbour_counts >= _MIN_FOREGROUND_NEIGHBOURS
    is_silhouette = neighbour_counts[is_foreground] < _MIN_INTERIOR_NEIGHBOURS
    return ForegroundCloud(points[is_foreground], is_silhouette, table)
