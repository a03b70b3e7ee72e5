"""The concavities that a depth image shows in an object's hull, as a mesh."""

import numpy as np

from upend.common.arrays import Array
from upend.geometry.hull import compute_mass_properties

_MIN_CONCAVITY_DEPTH_M = 0.004
_MIN_CONCAVITY_WIDTH_M = 0.008
"""Anything shallower or narrower may be sensor noise, or a ragged edge."""
_MIN_CORE_DEPTH_M = 0.006
"""A concavity is this deep somewhere, over that width. A plain carton's top can read as nearly so bowed."""
_FLAT_TOLERANCE_M = 1e-5
_MIN_SIDE_NORMAL_Z = -0.1
"""A facet whose normal points further down is part of the underside."""


def _compute_hull_envelopes(facets: Array, x_m: Array, y_m: Array) -> tuple[Array, Array]:
    """Return the lowest and highest z of a hull over a grid. Off its footprint the lowest is the greater."""
    lower_m, upper_m = np.full((len(y_m), len(x_m)), -np.inf), np.full((len(y_m), len(x_m)), np.inf)
    for normal_x, normal_y, normal_z, offset_m in facets:
        # A vertical facet counts as a very steep roof.
        z_m = -(normal_x * x_m + normal_y * y_m[:, None] + offset_m) / (
            normal_z if abs(normal_z) > 1e-9 else 1e-9
        )
        if normal_z < -1e-9:
            np.maximum(lower_m, z_m, out=lower_m)
        else:
            np.minimum(upper_m, z_m, out=upper_m)
    return lower_m, upper_m


def _compute_surface_depths(facets: Array, x_m: Array, y_m: Array, z_m: Array) -> Array:
    """Return how far each point of a grid is inside a hull's top and sides, along their normals."""
    depths_m = np.full(z_m.shape, np.inf)
    for normal_x, normal_y, normal_z, offset_m in facets[facets[:, 2] > _MIN_SIDE_NORMAL_Z]:
        np.minimum(
            depths_m, -(normal_x * x_m + normal_y * y_m[:, None] + normal_z * z_m + offset_m), out=depths_m
        )
    return depths_m


def _triangulate_heights(x_m: Array, y_m: Array, z_m: Array, base_z_m: float, size_m: Array) -> Array:
    """Return (k, 3, 3) upward triangles through the cell centres, closed down to `base_z_m` at the outline.

    They interpolate, since the risers of a staircase would read as surfaces that no convex part follows.
    """
    node_x_m, node_y_m = (
        np.pad(centres_m, 2, constant_values=(-extent_m / 2, extent_m / 2))
        for centres_m, extent_m in ((x_m, size_m[0]), (y_m, size_m[1]))
    )
    node_z_m = np.pad(np.pad(z_m, 1, "edge"), 1, constant_values=base_z_m)
    nodes_m = np.stack([*np.meshgrid(node_x_m, node_y_m), node_z_m], axis=-1)
    corners_m = [nodes_m[:-1, :-1], nodes_m[:-1, 1:], nodes_m[1:, 1:], nodes_m[1:, :-1]]
    quads_m = np.stack(corners_m, axis=2).reshape(-1, 4, 3)
    triangles_m = np.concatenate([quads_m[:, [0, 1, 2]], quads_m[:, [0, 2, 3]]])
    return triangles_m[(triangles_m[..., 2] > base_z_m).any(axis=1)]


def carve_hull(hull_vertices_m: Array, top_heights_m: Array) -> Array | None:
    """Return closed (k, 3, 3) triangles for a hull less its concavities, or None if none was seen.

    Args:
        hull_vertices_m: (n, 3), centred on their bounding box.
        top_heights_m: Heights above the table, or 0 off the object, on cells that tile that box. Columns
            run along x. A hull whose underside is not flat is carved from below in the mirror image.
    """
    from scipy import ndimage

    size_m = np.ptp(hull_vertices_m, axis=0)
    cell_counts = np.array(top_heights_m.shape[::-1])
    x_edges_m, y_edges_m = (np.linspace(-0.5, 0.5, cell_counts[axis] + 1) * size_m[axis] for axis in (0, 1))
    x_m, y_m = ((edges_m[:-1] + edges_m[1:]) / 2 for edges_m in (x_edges_m, y_edges_m))
    facets = compute_mass_properties(hull_vertices_m).facets
    lower_m, upper_m = _compute_hull_envelopes(facets, x_m, y_m)
    is_in_hull, table_z_m = lower_m < upper_m, -size_m[2] / 2
    is_mirrored = lower_m[is_in_hull].mean() > table_z_m + _FLAT_TOLERANCE_M
    base_z_m = 0.0 if is_mirrored else table_z_m

    seen_z_m = np.maximum(ndimage.median_filter(top_heights_m, 3) + table_z_m, base_z_m, dtype=float)
    hull_z_m = np.where(is_in_hull, np.maximum(upper_m, base_z_m), base_z_m)
    window = np.ceil(_MIN_CONCAVITY_WIDTH_M * cell_counts / size_m[:2]).astype(int)[::-1] | 1
    is_concave = ndimage.binary_opening(hull_z_m - seen_z_m > _MIN_CONCAVITY_DEPTH_M, np.ones(window))
    # Beside a steep side, a ragged edge is far below the hull, yet close to it.
    is_deep = _compute_surface_depths(facets, x_m, y_m, seen_z_m) > _MIN_CORE_DEPTH_M
    is_concave = ndimage.binary_propagation(
        ndimage.binary_erosion(is_deep & is_concave, np.ones(window)), mask=is_concave
    )
    if not is_concave.any():
        return None
    is_carved = ndimage.maximum_filter(is_concave, window)
    top_z_m = np.where(is_carved, np.minimum(seen_z_m, hull_z_m), hull_z_m)
    top_triangles_m = _triangulate_heights(x_m, y_m, top_z_m, base_z_m, size_m)
    bottom_triangles_m = top_triangles_m[:, ::-1].copy()
    bottom_triangles_m[..., 2] = -bottom_triangles_m[..., 2] if is_mirrored else base_z_m
    return np.concatenate([top_triangles_m, bottom_triangles_m])
