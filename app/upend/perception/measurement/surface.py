"""The visible surface of one object at full resolution, without noise, dropouts or flying pixels."""

from dataclasses import dataclass

import cv2
import numpy as np

from upend.common.arrays import Array
from upend.perception.camera import Intrinsics
from upend.perception.measurement.footprint import compute_inlier_mask
from upend.perception.segmentation.height_image import MIN_SURFACE_HEIGHT_M
from upend.perception.segmentation.masks import make_square_kernel
from upend.perception.segmentation.planes import Plane, fit_plane
from upend.perception.segmentation.walls import Wall, classify_wall_points

_TABLE_SAMPLE_COUNT = 800
_MIN_TABLE_SAMPLE_COUNT = 100
_MAX_LOCAL_TABLE_ANGLE_RAD = np.radians(4)
_OUTLIER_STD_COUNT = 4
_RAISED_STD_COUNT = 2
_BILATERAL_DIAMETER_PX = 5
_BILATERAL_SPATIAL_STD_PX = 2
_BILATERAL_RANGE_STD_COUNT = 2.5
_BILATERAL_MIN_RANGE_M = 1e-4
_MAX_SURFACE_SLOPE = 4
_EDGE_KERNEL_SIZE_PX = 5
_MIN_EDGE_HEIGHT_FRACTION = 0.4
_MIN_INLIER_CELL_SIZE_M = 0.003


@dataclass(frozen=True, eq=False)
class ObjectSurface:
    points: Array
    """(n, 3) in the frame of `table`."""
    table: Plane
    """The table fitted around the object, since a real camera warps a whole table by millimetres."""
    pixel_size_m: float
    """The size of a pixel at the object."""
    intrinsics: Intrinsics
    """The intrinsics of `table_mask`."""
    table_mask: Array
    """The pixels around the object that show the table."""

    def is_table_visible(self, points_2d: Array) -> Array:
        """Return whether the camera sees the table at each of the (..., 2) table-frame points."""
        camera_points = self.table.to_camera(np.insert(points_2d, 2, 0, axis=-1))
        columns, rows = self.intrinsics.project_points(camera_points)
        rows = np.rint(rows).astype(int).clip(0, self.table_mask.shape[0] - 1)
        columns = np.rint(columns).astype(int).clip(0, self.table_mask.shape[1] - 1)
        return self.table_mask[rows, columns]


def _fit_local_table(depth_m: Array, background_mask: Array, intrinsics: Intrinsics, table: Plane) -> Plane:
    """Refit `table` to the pixels of `background_mask`. Return it unchanged if the fit is unreliable."""
    rows, columns = np.nonzero(background_mask & (depth_m > 0))
    stride = max(1, len(rows) // _TABLE_SAMPLE_COUNT)
    rows, columns = rows[::stride], columns[::stride]
    points = intrinsics.compute_rays(columns, rows) * depth_m[rows, columns, None]
    tolerance_m = 2 * MIN_SURFACE_HEIGHT_M + _OUTLIER_STD_COUNT * table.noise_m
    points = points[np.abs(table.compute_heights(points)) < tolerance_m]
    if len(points) < _MIN_TABLE_SAMPLE_COUNT:
        return table
    local_table = fit_plane(points)
    return local_table if local_table.normal @ table.normal > np.cos(_MAX_LOCAL_TABLE_ANGLE_RAD) else table


def _filter_heights(heights_m: Array, valid_mask: Array, noise_m: float) -> tuple[Array, Array]:
    """Return the denoised image of heights, and the 3 x 3 median of the input."""
    median_heights_m = cv2.medianBlur(heights_m, 3)
    # The median replaces dropouts, and isolated readings far above their neighbours.
    is_inlier = heights_m - median_heights_m < _OUTLIER_STD_COUNT * noise_m + MIN_SURFACE_HEIGHT_M
    heights_m = np.where(valid_mask & is_inlier, heights_m, median_heights_m)
    range_std_m = _BILATERAL_RANGE_STD_COUNT * noise_m + _BILATERAL_MIN_RANGE_M
    heights_m = cv2.bilateralFilter(heights_m, _BILATERAL_DIAMETER_PX, range_std_m, _BILATERAL_SPATIAL_STD_PX)
    return heights_m, median_heights_m


def _find_edge_artifacts(heights_m: Array, pixel_size_m: float, noise_m: float) -> Array:
    """Return the mask of the pixels at an edge that would widen the object."""
    # A flying pixel lies on the line of sight below an edge, so a neighbour is far above it.
    drops_m = cv2.dilate(heights_m, make_square_kernel(3)) - heights_m
    is_flying = drops_m >= _MAX_SURFACE_SLOPE * pixel_size_m + noise_m
    # A blurred edge is a ramp, and the true edge lies near half its height.
    edge_heights_m = cv2.dilate(heights_m, make_square_kernel(_EDGE_KERNEL_SIZE_PX))
    return is_flying | (heights_m < _MIN_EDGE_HEIGHT_FRACTION * edge_heights_m)


def extract_surface(
    depth_m: Array, search_mask: Array, intrinsics: Intrinsics, scene_table: Plane, walls: list[Wall]
) -> ObjectSurface:
    """Return the object's surface from a crop of the image, in which `search_mask` covers the object.

    `walls` are in the frame of `scene_table`.
    """
    table = _fit_local_table(depth_m, ~search_mask, intrinsics, scene_table)
    pixel_size_m = table.median_depth_m / intrinsics.focal_length_px
    valid_mask = depth_m > 0
    height_per_depth = intrinsics.compute_ray_components(
        table.normal, np.arange(depth_m.shape[1]), np.arange(depth_m.shape[0])
    )
    heights_m = np.where(valid_mask, depth_m * height_per_depth + np.float32(table.distance_m), np.float32(0))
    heights_m, median_heights_m = _filter_heights(heights_m, valid_mask, table.noise_m)

    min_height_m = max(MIN_SURFACE_HEIGHT_M, _RAISED_STD_COUNT * table.noise_m)
    surface_mask = (heights_m > min_height_m) & (median_heights_m > min_height_m)
    surface_mask &= ~_find_edge_artifacts(heights_m, pixel_size_m, table.noise_m)
    # The points outside `search_mask` are needed only to locate the walls' faces.
    rows, columns = np.nonzero(surface_mask if walls else surface_mask & search_mask)
    depths_m = (heights_m[rows, columns] - table.distance_m) / height_per_depth[rows, columns]
    camera_points = intrinsics.compute_rays(columns, rows) * depths_m[:, None]

    is_object = search_mask[rows, columns]
    if walls:
        is_object &= ~classify_wall_points(walls, scene_table.from_camera(camera_points), is_object)
    points = table.from_camera(camera_points[is_object])
    if len(points):
        points = points[compute_inlier_mask(points, max(_MIN_INLIER_CELL_SIZE_M, 2 * pixel_size_m))]
    return ObjectSurface(points, table, pixel_size_m, intrinsics, valid_mask & (heights_m <= min_height_m))
