"""Measurement of an object's size, frame and height grid from its visible surface."""

from dataclasses import dataclass

import numpy as np

from upend.common.arrays import Array, Range, Vector
from upend.perception.measurement.extents import (
    estimate_diameter,
    estimate_ends,
    estimate_height,
    estimate_sides,
)
from upend.perception.measurement.footprint import compute_footprint_axes
from upend.perception.measurement.height_grid import compute_height_map, compute_profile, fill_holes
from upend.perception.measurement.result import HEIGHT_MAP_PIXEL_SIZE_M, Measurement
from upend.perception.measurement.surface import ObjectSurface
from upend.perception.segmentation.planes import Plane

_CELL_SIZE_PX = 1.25
_MIN_CELL_SIZE_M = HEIGHT_MAP_PIXEL_SIZE_M / 3
_MAX_DISC_ASPECT_ERROR = 0.1
_END_SLICE_LENGTH_M = 0.005
_MIN_SHADOW_LENGTH_M = 0.01
_MAX_TAPER_VOLUME_RATIO = 0.88


@dataclass(frozen=True, eq=False)
class _BoundingBox:
    """The object's bounds in the table frame rotated by `axes`. The camera is above the origin."""

    axes: Array
    """(2, 2) rows: the x axis along the object, and the y axis away from the camera."""
    ends_m: Range
    sides_m: Range
    size_m: Vector

    @property
    def centre_m(self) -> Array:
        """(2,) in the rotated frame."""
        return np.array([self.ends_m[0] + self.ends_m[1], self.sides_m[0] + self.sides_m[1]]) / 2


def _fit_bounding_box(surface: ObjectSurface) -> _BoundingBox:
    points, pixel_size_m = surface.points, surface.pixel_size_m
    axes = compute_footprint_axes(points)
    if axes[1] @ points[:, :2].mean(axis=0) < 0:
        axes = -axes
    x, y = axes @ points[:, :2].T
    ends_m = estimate_ends(x, y, pixel_size_m)
    sides_m = estimate_sides(x, y, points[:, 2], surface)
    size_m = (
        max(ends_m[1] - ends_m[0], pixel_size_m),
        max(sides_m[1] - sides_m[0], pixel_size_m),
        estimate_height(points[:, 2], surface.table.noise_m),
    )
    return _BoundingBox(axes, ends_m, sides_m, size_m)


def _measure_disc_diameter(surface: ObjectSurface, box: _BoundingBox) -> float | None:
    """Return the diameter in metres, or None unless the footprint is a circle."""
    length_m, width_m, _ = box.size_m
    if abs(length_m - width_m) >= _MAX_DISC_ASPECT_ERROR * length_m:
        return None
    x, y = box.axes @ surface.points[:, :2].T - box.centre_m[:, None]
    return estimate_diameter(x, y, surface.pixel_size_m)


def _rasterize_heights(surface: ObjectSurface, box: _BoundingBox) -> Array:
    """Return the height grid. Its cells tile `box` exactly, so that its edges carry the size unrounded."""
    length_m, width_m, height_m = box.size_m
    min_x, min_y = box.ends_m[0], box.sides_m[0]
    cell_size_m = max(_CELL_SIZE_PX * surface.pixel_size_m, _MIN_CELL_SIZE_M)
    column_count = max(1, round(length_m / cell_size_m))
    row_count = max(1, round(width_m / cell_size_m))

    x, y = box.axes @ surface.points[:, :2].T
    rows = ((y - min_y) * (row_count / width_m)).astype(int).clip(0, row_count - 1)
    columns = ((x - min_x) * (column_count / length_m)).astype(int).clip(0, column_count - 1)
    heights_m = np.zeros(row_count * column_count, np.float32)
    point_heights_m = np.minimum(surface.points[:, 2], height_m).astype(np.float32)
    np.maximum.at(heights_m, rows * column_count + columns, point_heights_m)

    cell_centres_m = np.meshgrid(
        min_x + (np.arange(column_count) + 0.5) * length_m / column_count,
        min_y + (np.arange(row_count) + 0.5) * width_m / row_count,
    )
    table_mask = surface.is_table_visible(np.stack(cell_centres_m, axis=-1) @ box.axes)
    return fill_holes(heights_m.reshape(row_count, column_count), table_mask)


def _get_hidden_tip_warnings(heights_m: Array, ends_m: Range, camera_height_m: float) -> tuple[str, ...]:
    """Return a warning if the end away from the camera is still tapering where its shadow begins."""
    min_x, max_x = ends_m
    if max_x <= -min_x:
        heights_m = heights_m[:, ::-1]
    column_count = heights_m.shape[1]
    slice_size = min(max(2, round(_END_SLICE_LENGTH_M / (max_x - min_x) * column_count)), column_count // 3)
    if not slice_size:
        return ()
    inner_slice_m = heights_m[:, -3 * slice_size : -2 * slice_size]
    end_slice_m = heights_m[:, -slice_size:]
    end_height_m = float(end_slice_m.max())
    shadow_length_m = end_height_m * max(max_x, -min_x) / (camera_height_m - end_height_m)
    if (
        shadow_length_m < _MIN_SHADOW_LENGTH_M
        or end_slice_m.sum() > _MAX_TAPER_VOLUME_RATIO * inner_slice_m.sum()
    ):
        return ()
    return (
        f"The end away from the camera tapers into its own shadow, so the object may be up to "
        f"{shadow_length_m * 1000:.0f} mm longer. Turn that end toward the camera, or look from above.",
    )


def _is_positive_end_blunter(heights_m: Array) -> bool:
    """Return whether the +x end has more volume, weighted by the squared distance from the centre."""
    positions = np.linspace(-1, 1, heights_m.shape[1])
    return bool(heights_m.sum(axis=0) @ (positions * np.abs(positions)) > 0)


def _compute_object_to_camera(axes: Array, centre_m: Array, table: Plane) -> Array:
    """Return the 4 x 4 pose of an object with (2, 2) `axes` and (3,) `centre_m` in the table frame."""
    pose = np.eye(4)
    pose[:2, :2] = axes.T
    pose[:3, :3] = table.axes.T @ pose[:3, :3]
    pose[:3, 3] = table.to_camera(centre_m)
    return pose


def measure_surface(surface: ObjectSurface) -> Measurement:
    """Measure the object, and express the result in its canonical frame."""
    box = _fit_bounding_box(surface)
    diameter_m = _measure_disc_diameter(surface, box)
    heights_m = _rasterize_heights(surface, box)
    warnings = () if diameter_m else _get_hidden_tip_warnings(heights_m, box.ends_m, surface.table.distance_m)

    # The canonical frame has the length along x, and the blunter end at -x.
    axes = box.axes
    length_m, width_m, height_m = box.size_m
    if width_m > length_m:
        length_m, width_m = width_m, length_m
        heights_m = np.rot90(heights_m)
        axes = np.stack([axes[1], -axes[0]])
    if _is_positive_end_blunter(heights_m):
        heights_m = heights_m[::-1, ::-1]
        axes = -axes
    if diameter_m is not None:
        length_m = width_m = diameter_m
    pose = _compute_object_to_camera(axes, np.append(box.centre_m @ box.axes, height_m / 2), surface.table)
    return create_measurement(
        heights_m, (length_m, width_m, height_m), diameter_m is not None, warnings, pose
    )


def create_measurement(
    top: Array, size_m: Vector, is_disc: bool, warnings: tuple[str, ...], object_to_camera: Array | None
) -> Measurement:
    """Derive the height map and the profile from `top`, the heights in metres on cells that tile `size_m`."""
    top = np.ascontiguousarray(top)
    length_m, width_m, height_m = size_m
    return Measurement(
        height_map=compute_height_map(top, length_m, width_m),
        size=(length_m, width_m, height_m),
        profile=compute_profile(top, length_m, width_m),
        is_disc=is_disc,
        warnings=warnings,
        top_heights=top,
        object_to_camera=object_to_camera,
    )
