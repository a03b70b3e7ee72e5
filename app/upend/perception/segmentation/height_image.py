"""A downsampled image of heights above the table, on which the scene is segmented."""

from dataclasses import dataclass

import numpy as np

from upend.common.arrays import Array
from upend.perception.camera import Intrinsics
from upend.perception.segmentation.planes import Plane, estimate_robust_std

MIN_SURFACE_HEIGHT_M = 0.004
"""The height below which a pixel is table, however low the noise."""
_TARGET_PIXEL_SIZE_M = 0.003
_MAX_PIXEL_COUNT = 250_000
_WARP_SAMPLE_COUNT = 1500
_MIN_WARP_SAMPLE_COUNT = 100
_WARP_SAMPLE_STD_COUNT = 3
_WARP_TRIM_STD_COUNT = 2.5
_WARP_ITERATION_COUNT = 3


@dataclass(frozen=True, eq=False)
class HeightImage:
    """The image downsampled to about 3 mm per pixel, which is enough to separate objects."""

    table: Plane
    stride: int
    """The downsampling factor."""
    intrinsics: Intrinsics
    """The intrinsics of the downsampled image."""
    depth_m: Array
    heights_m: Array
    """The heights above the table, and 0 where there is no reading."""
    noise_m: float
    """The standard deviation of the heights at the table's median depth. It is proportional to depth."""

    @property
    def pixel_size_m(self) -> float:
        return self.table.median_depth_m / self.intrinsics.focal_length_px

    @property
    def valid_mask(self) -> Array:
        """The pixels that have a reading."""
        return self.depth_m > 0

    def compute_points(self, rows: Array, columns: Array) -> Array:
        """Return those pixels as (n, 3) points in the table frame."""
        rays = self.intrinsics.compute_rays(columns, rows)
        return self.table.from_camera(rays * self.depth_m[rows, columns, None])


def _fit_table_warp(heights_m: Array, valid_mask: Array, noise_m: float) -> tuple[Array, float]:
    """Fit the curvature that a stereo camera gives a flat table, as a quadratic in image coordinates.

    Return the fitted heights as an image, and the standard deviation of the residuals.
    """
    v_axis, u_axis = (np.linspace(-1, 1, count, dtype=np.float32) for count in heights_m.shape)
    stride = max(1, round(np.sqrt(heights_m.size / _WARP_SAMPLE_COUNT)))
    grid_heights_m = heights_m[::stride, ::stride]
    is_table = np.abs(grid_heights_m) < MIN_SURFACE_HEIGHT_M + _WARP_SAMPLE_STD_COUNT * noise_m
    rows, columns = np.nonzero(valid_mask[::stride, ::stride] & is_table)
    if len(rows) < _MIN_WARP_SAMPLE_COUNT:
        return np.zeros_like(heights_m), noise_m

    u, v = u_axis[columns * stride], v_axis[rows * stride]
    sample_heights_m = grid_heights_m[rows, columns]
    design_matrix = np.stack([np.ones_like(u), u, u * u, v, v * v, u * v], axis=1).astype(float)
    inlier_mask = np.ones(len(u), bool)
    for _ in range(_WARP_ITERATION_COUNT):
        weighted_terms = design_matrix.T * inlier_mask
        coefficients = np.linalg.lstsq(weighted_terms @ design_matrix, weighted_terms @ sample_heights_m)[0]
        residuals_m = design_matrix @ coefficients - sample_heights_m
        inlier_mask = np.abs(residuals_m) <= _WARP_TRIM_STD_COUNT * estimate_robust_std(residuals_m)

    coefficients = coefficients.astype(np.float32)
    k_0, k_u, k_uu, k_v, k_vv, k_uv = coefficients
    v_column = v_axis[:, None]
    warp_m = (k_0 + u_axis * (k_u + k_uu * u_axis)) + v_column * (k_v + k_vv * v_column + k_uv * u_axis)
    # The quadratic diverges where it extrapolates, so it is clipped to its range over the samples.
    fitted_m = design_matrix @ coefficients
    return warp_m.clip(float(fitted_m.min()), float(fitted_m.max())), estimate_robust_std(residuals_m)


def build_height_image(table: Plane, depth_m: Array, intrinsics: Intrinsics) -> HeightImage:
    """Downsample `depth_m`, and convert it to heights above `table` with the table's warp removed."""
    stride = max(
        int(_TARGET_PIXEL_SIZE_M * intrinsics.focal_length_px / table.median_depth_m),
        int(np.ceil(np.sqrt(depth_m.size / _MAX_PIXEL_COUNT))),
    )
    depth_m = np.ascontiguousarray(depth_m[::stride, ::stride])
    intrinsics = Intrinsics(
        intrinsics.fx / stride, intrinsics.fy / stride, intrinsics.cx / stride, intrinsics.cy / stride
    )
    row_count, column_count = depth_m.shape
    height_per_depth = intrinsics.compute_ray_components(
        table.normal, np.arange(column_count), np.arange(row_count)
    )
    heights_m = depth_m * height_per_depth + np.float32(table.distance_m)
    valid_mask = depth_m > 0
    warp_m, noise_m = _fit_table_warp(heights_m, valid_mask, table.noise_m)
    return HeightImage(table, stride, intrinsics, depth_m, (heights_m - warp_m) * valid_mask, noise_m)
