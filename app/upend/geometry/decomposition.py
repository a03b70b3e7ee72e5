"""Approximate convex decomposition of a triangle mesh, which may be open, noisy or self-intersecting.

Space is cut by planes into cells, and a part is the hull of what lies in its cell. The part that deviates
from the mesh over the greatest area is cut next, until the parts are close enough. Flat faces stay exact,
and parts neither overlap nor leave the mesh's hull.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from upend.common.arrays import Array
from upend.geometry.surface import SampledSurface, compute_area_vectors, sample_triangles
from upend.geometry.true_shape import TrueShape, compute_signed_volumes, triangulate_hull

if TYPE_CHECKING:
    from scipy.spatial import ConvexHull

SURFACE_TOLERANCE_M = 0.002
MAX_PART_COUNT = 64
_MAX_ERROR_FRACTION = 0.025
"""Of the touchable area. The task allows 5%, and the rest is a margin for sampling error and narrow gaps."""
_NEGLIGIBLE_ERROR_FRACTION = 0.005
_MAX_PART_VERTEX_COUNT = 96
_MIN_PART_THICKNESS_M = 0.0005
_VERTEX_DECIMALS = 6
_HULL_SAMPLE_COUNT = 800
_INTERIOR_SAMPLE_COUNT = 8000
_MAX_DEPTH_SAMPLE_COUNT = 3000
_CUT_SAMPLE_COUNT = 300
_CUT_ANCHOR_COUNT = 3
_CUT_CLEARANCE_M = 1e-4
"""A cut along a flat face runs this far outside it, so that the whole face stays with the solid behind it."""
_MIN_FACET_COSINE = 0.5
_MAX_CLOSURE_ERROR = 0.05
_VOLUME_FRACTION_RANGE = (0.001, 1.25)
"""Of the hull's volume. Outside it, a mesh's faces cancel or repeat each other."""


class _Plane(NamedTuple):
    normal: Array
    offset_m: float

    def compute_heights(self, points_m: Array) -> Array:
        return points_m @ self.normal - self.offset_m


@dataclass(frozen=True, eq=False)
class _Cell:
    """The share of the mesh in one convex region, and the part that stands for it."""

    triangles_m: Array
    interior_points_m: Array
    sample_indices: Array
    """Into the touchable samples of the `SampledSurface`."""
    vertices_m: Array
    probe_indices: Array
    """A random subset of `sample_indices`."""
    probe_depths_m: Array
    """How far each probe is buried in the part."""
    error_area_m2: float


def compute_enclosed_volume(triangles_m: Array) -> float:
    """Return the signed volume inside (k, 3, 3) `triangles_m`, or 0 if they have more than small holes.

    By the divergence theorem, a closed surface's normals integrate to zero, and their outer products with
    position to the volume times the identity.
    """
    triangles_m = triangles_m - triangles_m.mean(axis=(0, 1))
    area_vectors_m2, centres_m = compute_area_vectors(triangles_m), triangles_m.mean(axis=1)
    volume_m3 = float(compute_signed_volumes(triangles_m).sum())
    moment_error_m3 = np.abs(centres_m.T @ area_vectors_m2 - volume_m3 * np.eye(3)).max()
    flux_error_m3 = np.abs(centres_m @ area_vectors_m2.sum(axis=0)).max()
    return volume_m3 if max(moment_error_m3, flux_error_m3) < _MAX_CLOSURE_ERROR * abs(volume_m3) else 0.0


def _split_triangles(triangles_m: Array, plane: _Plane) -> tuple[Array, Array]:
    """Return the triangles below `plane` and those above it. One that it crosses becomes three."""
    heights_m = plane.compute_heights(triangles_m.reshape(-1, 3)).reshape(-1, 3)
    is_above = heights_m > 0
    above_counts = is_above.sum(axis=1)
    crossed = np.flatnonzero(above_counts % 3)
    is_tip_above = above_counts[crossed] == 1
    # The tip is the corner that is alone on its side.
    corners = ((is_above[crossed] == is_tip_above[:, None]).argmax(axis=1)[:, None] + np.arange(3)) % 3
    tip, first, second = triangles_m[crossed[:, None], corners].transpose(1, 0, 2)
    tip_m, first_m, second_m = heights_m[crossed[:, None], corners].T[..., None]
    first_cut = tip + (first - tip) * tip_m / (tip_m - first_m)
    second_cut = tip + (second - tip) * tip_m / (tip_m - second_m)
    pieces = [(tip, first_cut, second_cut), (first_cut, first, second), (first_cut, second, second_cut)]
    pieces_m = np.concatenate([np.stack(piece, axis=1) for piece in pieces])
    is_piece_above = np.concatenate([is_tip_above, ~is_tip_above, ~is_tip_above])
    return (
        np.concatenate([triangles_m[above_counts == 0], pieces_m[~is_piece_above]]),
        np.concatenate([triangles_m[above_counts == 3], pieces_m[is_piece_above]]),
    )


def _compute_hull(points_m: Array, options: str | None = None) -> ConvexHull:
    # Imported on first use, since it takes 0.3 s of the server's start.
    from scipy.spatial import ConvexHull

    return ConvexHull(points_m, qhull_options=options)


def _compute_part_hull(points_m: Array) -> ConvexHull:
    """Return a hull of few vertices. Points that are flat or collinear are first given a thickness."""
    centred_m = points_m - points_m.mean(axis=0)
    for axis in np.linalg.eigh(centred_m.T @ centred_m)[1].T:
        if np.ptp(centred_m @ axis) < _MIN_PART_THICKNESS_M:
            offset_m = axis * _MIN_PART_THICKNESS_M / 2
            points_m = np.concatenate([points_m - offset_m, points_m + offset_m])
    # Joggling (QJ), which is seeded, keeps Qhull from failing on the many coplanar points of a cut.
    return _compute_hull(points_m, f"QJ Q9 TA{_MAX_PART_VERTEX_COUNT - 4}")


def _compute_depths(facets: Array, points_m: Array, normals: Array) -> Array:
    """Return the distance from each surface point to the nearest of (k, 4) `facets` that faces the same way.

    Other facets are ignored: they may be cuts, with another part behind them.
    """
    depths_m = -(points_m @ facets[:, :3].T + facets[:, 3])
    return np.abs(depths_m.min(axis=1, where=normals @ facets[:, :3].T > _MIN_FACET_COSINE, initial=1.0))


class _Decomposer:
    def __init__(self, triangles_m: Array, is_closed: bool, tolerance_m: float) -> None:
        self._triangles_m = triangles_m
        self._tolerance_m = tolerance_m
        self._rng = np.random.default_rng(0)
        self._surface = SampledSurface(triangles_m, is_closed, self._rng)
        self._points_m, self._normals = self._surface.touchable_points_m, self._surface.touchable_normals

    def find_parts(self, hull_vertices_m: Array) -> list[Array]:
        area_m2 = len(self._points_m) * self._surface.sample_area_m2
        interior_points_m = self._sample_interior(hull_vertices_m)
        sample_indices = self._rng.permutation(len(self._points_m))
        cells = [
            self._create_cell(
                self._triangles_m, interior_points_m, sample_indices, _compute_hull(hull_vertices_m)
            )
        ]
        history = [(cells[0].error_area_m2 / area_m2, [hull_vertices_m])]
        for _ in range(MAX_PART_COUNT - 1):
            if history[-1][0] <= _MAX_ERROR_FRACTION:
                return history[-1][1]
            worst_cell = max(cells, key=lambda cell: cell.error_area_m2)
            cells.remove(worst_cell)
            cells += self._split_cell(worst_cell)
            history.append(
                (sum(cell.error_area_m2 for cell in cells) / area_m2, [cell.vertices_m for cell in cells])
            )
        # The mesh is too intricate or too noisy. Drop the last cuts, if they gained next to nothing.
        max_error = min(error for error, _ in history) + _NEGLIGIBLE_ERROR_FRACTION
        return next(parts_m for error, parts_m in history if error <= max_error)

    def _sample_interior(self, hull_vertices_m: Array) -> Array:
        """Return points inside the solid. Without them a part could be thin enough to pierce."""
        points_m = self._rng.uniform(
            hull_vertices_m.min(0), hull_vertices_m.max(0), (_INTERIOR_SAMPLE_COUNT, 3)
        )
        points_m, facets = (
            points_m[self._surface.is_enclosed(points_m)],
            _compute_hull(hull_vertices_m).equations,
        )
        return points_m[(points_m @ facets[:, :3].T + facets[:, 3] < 0).all(axis=1)]

    def _create_cell(
        self, triangles_m: Array, interior_points_m: Array, sample_indices: Array, hull: ConvexHull
    ) -> _Cell:
        """Measure the mesh's area that `hull` buries, and the hull's that spans open space."""
        probe_indices = sample_indices[:_MAX_DEPTH_SAMPLE_COUNT]
        depths_m = _compute_depths(
            hull.equations, self._points_m[probe_indices], self._normals[probe_indices]
        )
        buried_fraction = (depths_m > self._tolerance_m).sum() / max(len(depths_m), 1)
        buried_area_m2 = buried_fraction * len(sample_indices) * self._surface.sample_area_m2
        # Joggling leaves repeated and coplanar points among the vertices.
        vertices_m = np.unique(hull.points[hull.vertices].round(_VERTEX_DECIMALS), axis=0)
        vertices_m = vertices_m[_compute_hull(vertices_m).vertices]
        points_m, normals, area_m2 = sample_triangles(
            triangulate_hull(vertices_m), _HULL_SAMPLE_COUNT, self._rng
        )
        open_area_m2 = self._surface.is_in_open_space(points_m, normals, self._tolerance_m).mean() * area_m2
        error_area_m2 = float(max(buried_area_m2, open_area_m2))
        return _Cell(
            triangles_m, interior_points_m, sample_indices, vertices_m, probe_indices, depths_m, error_area_m2
        )

    def _list_cuts(self, cell: _Cell) -> list[_Plane]:
        """Return planes that halve the cell, and axis-aligned and tangent planes through buried points."""
        centre_m = (cell.vertices_m.min(axis=0) + cell.vertices_m.max(axis=0)) / 2
        planes = [
            _Plane(np.eye(3)[axis], centre_m[axis]) for axis in np.argsort(-np.ptp(cell.vertices_m, axis=0))
        ]
        priorities = cell.probe_depths_m * self._rng.uniform(0.5, 1, len(cell.probe_depths_m))
        for index in cell.probe_indices[np.argsort(-priorities)[:_CUT_ANCHOR_COUNT]]:
            anchor_m = self._points_m[index] + _CUT_CLEARANCE_M * self._normals[index]
            planes += [_Plane(normal, anchor_m @ normal) for normal in (*np.eye(3), self._normals[index])]
        return planes

    def _compute_cut_cost(self, cell: _Cell, plane: _Plane) -> float:
        """Estimate from a few samples how deeply the two new parts would bury the surface."""
        indices = cell.probe_indices[:_CUT_SAMPLE_COUNT]
        probes_m, normals = self._points_m[indices], self._normals[indices]
        points_m = np.concatenate([probes_m, cell.vertices_m])
        heights_m = plane.compute_heights(points_m)
        if min(heights_m.max(), -heights_m.min()) < _MIN_PART_THICKNESS_M:
            return np.inf
        cost = 0.0
        for is_member in (heights_m <= 0, heights_m > 0):
            if (is_probe := is_member[: len(indices)]).sum() > 3:
                facets = _compute_part_hull(points_m[is_member]).equations
                depths_m = _compute_depths(facets, probes_m[is_probe], normals[is_probe])
                cost += np.sqrt((depths_m - self._tolerance_m / 2).clip(0)).sum()
        return cost

    def _split_cell(self, cell: _Cell) -> list[_Cell]:
        plane = min(self._list_cuts(cell), key=lambda plane: self._compute_cut_cost(cell, plane))
        is_interior_above = plane.compute_heights(cell.interior_points_m) > 0
        is_sample_above = plane.compute_heights(self._points_m[cell.sample_indices]) > 0
        cells = []
        for is_above, triangles_m in zip(
            (False, True), _split_triangles(cell.triangles_m, plane), strict=True
        ):
            interior_points_m = cell.interior_points_m[is_interior_above == is_above]
            if len(triangles_m):
                hull = _compute_part_hull(np.concatenate([triangles_m.reshape(-1, 3), interior_points_m]))
                sample_indices = cell.sample_indices[is_sample_above == is_above]
                cells.append(self._create_cell(triangles_m, interior_points_m, sample_indices, hull))
        return cells


def create_convex_shape(triangles_m: Array, hull_vertices_m: Array) -> TrueShape:
    """Return the hull as one part, with the mesh's mass properties, or its own if the mesh is open."""
    hull_triangles_m = triangulate_hull(hull_vertices_m)
    volume_fraction = abs(compute_enclosed_volume(triangles_m)) / compute_enclosed_volume(hull_triangles_m)
    if _VOLUME_FRACTION_RANGE[0] < volume_fraction < _VOLUME_FRACTION_RANGE[1]:
        shape = TrueShape.from_triangles([hull_vertices_m], triangles_m)
        # Shells that are wound against each other can add up to an inertia that no body has.
        smallest, middle, largest = np.linalg.eigvalsh(shape.inertia_m2)
        if smallest + middle > largest:
            return shape
    return TrueShape.from_triangles([hull_vertices_m], hull_triangles_m)


def decompose_mesh(
    triangles_m: Array, hull_vertices_m: Array, tolerance_m: float = SURFACE_TOLERANCE_M
) -> list[Array]:
    """Return the (n, 3) vertices of convex parts that stand for (k, 3, 3) `triangles_m`. It is deterministic.

    Where a probe can touch them, the parts are within `tolerance_m` of the mesh over 95% of its area,
    unless that takes more than `MAX_PART_COUNT` of them. If the mesh's hull, `hull_vertices_m`, is that
    close, it is the only part. Most cuts run along the axes, so a mesh aligned with them needs fewer parts.
    """
    if not compute_area_vectors(triangles_m).any():
        return [hull_vertices_m]
    volume_m3 = compute_enclosed_volume(triangles_m)
    outward_triangles_m = triangles_m[:, ::-1] if volume_m3 < 0 else triangles_m
    return _Decomposer(outward_triangles_m, volume_m3 != 0, tolerance_m).find_parts(hull_vertices_m)


def create_true_shape(
    triangles_m: Array, hull_vertices_m: Array, tolerance_m: float = SURFACE_TOLERANCE_M
) -> TrueShape:
    """Combine the parts of `decompose_mesh` with the mass properties of `create_convex_shape`."""
    parts_m = tuple(decompose_mesh(triangles_m, hull_vertices_m, tolerance_m))
    return replace(create_convex_shape(triangles_m, hull_vertices_m), parts_m=parts_m)
