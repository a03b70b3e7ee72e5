"""Completion of an object's convex shape from its visible top."""

import numpy as np

from upend.common.arrays import Array
from upend.geometry.hull import MAX_HULL_VERTEX_COUNT
from upend.perception.measurement.result import Measurement
from upend.task.objects import Shape

_ROUND_SHAPES = ("cylinder", "peg")
_SECTION_COUNT = 24
_END_DEPTH_M = 0.003
"""The length over which an end's section is read. The last cells are ragged, and would make it pointed."""
_MAX_CURVED_MEAN_TO_PEAK_RATIO = 0.975
_LOW_CELL_HEIGHT_FRACTION = 0.4
_MAX_LOW_CELL_FRACTION = 0.03
_MIN_FLAT_RIM_HEIGHT_FRACTION = 0.93
_DISC_RINGS = ((1, (0.88, 0.96)), (0.7, (0.6, 0.8)), (0.3, (0, 0.4)))
"""Each ring's radius, and the annulus whose median height it takes, as fractions of the disc's radius."""


def _compute_cell_centres(extent: float, cell_count: int) -> Array:
    return ((np.arange(cell_count) + 0.5) / cell_count - 0.5) * extent


def _has_round_section(heights_m: Array) -> bool:
    """Return whether the sides curve under: the top falls toward them, yet ends well above the table."""
    column_count = heights_m.shape[1]
    section_m = np.median(heights_m[:, column_count // 8 : column_count // 2 + 1], axis=1)
    section_m = section_m[section_m > 0][1:-1]
    if not len(section_m) or section_m.mean() >= _MAX_CURVED_MEAN_TO_PEAK_RATIO * section_m.max():
        return False
    occupied_m = heights_m[heights_m > 0]
    return bool(np.mean(occupied_m < _LOW_CELL_HEIGHT_FRACTION * occupied_m.max()) < _MAX_LOW_CELL_FRACTION)


def _complete_section(x: float, heights_m: Array, width_m: float, axis_height_m: float | None) -> Array:
    """Return (n, 3) points around one cross-section.

    Its top is mirrored about `axis_height_m`, or extruded to the table if that is None.
    """
    is_occupied = heights_m > 0
    if not is_occupied.any():
        return np.empty((0, 3))
    y = _compute_cell_centres(width_m, len(heights_m))[is_occupied]
    z = heights_m[is_occupied]
    rim_z = z[[0, -1]]
    if axis_height_m is not None:
        z = np.maximum(z, axis_height_m)
        rim_z = np.where(rim_z > _MIN_FLAT_RIM_HEIGHT_FRACTION * z.max(), rim_z, axis_height_m)
    half_cell_m = width_m / len(heights_m) / 2
    y = np.append(y, (y[0] - half_cell_m, y[-1] + half_cell_m))
    z = np.append(z, rim_z)
    bottom_z = np.zeros_like(z) if axis_height_m is None else 2 * axis_height_m - z
    return np.stack([np.full(2 * len(y), x), np.tile(y, 2), np.append(z, bottom_z)], axis=1)


def _complete_by_sections(measurement: Measurement, shape: Shape) -> Array:
    """Return (n, 3) points around the two ends and evenly spaced cross-sections."""
    heights_m = measurement.top_heights
    length_m, width_m, height_m = measurement.size
    column_count = heights_m.shape[1]
    axis_height_m = height_m / 2 if shape in _ROUND_SHAPES or _has_round_section(heights_m) else None
    end_column_count = max(2, round(_END_DEPTH_M / length_m * column_count))
    sections = [
        (-length_m / 2, heights_m[:, :end_column_count].max(axis=1)),
        (length_m / 2, heights_m[:, -end_column_count:].max(axis=1)),
    ]
    centres_m = _compute_cell_centres(length_m, column_count)
    for columns in np.array_split(np.arange(column_count), min(_SECTION_COUNT, column_count)):
        # The upper median is always a reading, and never halfway between one and the table.
        sections.append(
            (centres_m[columns].mean(), np.sort(heights_m[:, columns], axis=1)[:, len(columns) // 2])
        )
    return np.concatenate(
        [_complete_section(x, section_m, width_m, axis_height_m) for x, section_m in sections]
    )


def _revolve_disc(heights_m: Array, diameter_m: float) -> Array:
    """Return a disc's radial profile revolved about its axis, since a noisy rim would rock and veer."""
    radii = np.hypot(
        _compute_cell_centres(2, heights_m.shape[1]), _compute_cell_centres(2, heights_m.shape[0])[:, None]
    )
    # The three rings and the base share the hull's vertices.
    angles_rad = (np.arange(MAX_HULL_VERTEX_COUNT // 4) + 0.5) * 8 * np.pi / MAX_HULL_VERTEX_COUNT
    circle = np.stack([np.cos(angles_rad), np.sin(angles_rad)], axis=1) * diameter_m / 2
    rings = [np.insert(circle, 2, 0, axis=1)]
    for ring_radius, (inner_radius, outer_radius) in _DISC_RINGS:
        annulus_m = heights_m[(radii >= inner_radius) & (radii < outer_radius) & (heights_m > 0)]
        ring_height_m = float(np.median(annulus_m)) if len(annulus_m) else 0.0
        rings.append(np.insert(circle * ring_radius, 2, ring_height_m, axis=1))
    return np.concatenate(rings)


def complete_shape(measurement: Measurement, shape: Shape) -> Array:
    """Return (n, 3) object-frame points whose convex hull is the object, at exactly its measured size."""
    if measurement.is_disc:
        points = _revolve_disc(measurement.top_heights, measurement.size[0])
    else:
        points = _complete_by_sections(measurement, shape)
    return ((points - points.min(axis=0)) / np.ptp(points, axis=0) - 0.5) * measurement.size
