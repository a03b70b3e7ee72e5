"""Twins: a user's own object, from a depth image or a mesh, as a `Solid` to rehearse on."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import cv2
import numpy as np

from upend.common.arrays import Array
from upend.geometry.decomposition import SURFACE_TOLERANCE_M, create_convex_shape, create_true_shape
from upend.geometry.height_field import carve_hull
from upend.geometry.hull import (
    MassProperties,
    centre_vertices,
    clip_to_hull,
    compute_mass_properties,
    simplify_hull,
)
from upend.geometry.rotations import normalize_vectors
from upend.geometry.true_shape import TrueShape
from upend.perception.io.mesh import Mesh
from upend.perception.io.mesh_files import read_mesh
from upend.perception.measurement.completion import complete_shape
from upend.perception.measurement.footprint import compute_footprint_axes, compute_roundness
from upend.perception.measurement.result import Measurement
from upend.sim.stability import find_resting_up
from upend.task.objects import Shape, Solid

_HALF_TURN = (-1, -1, 1)
_MIN_DISC_ROUNDNESS = 0.92
_MIN_DISC_VOLUME_FRACTION = 0.75
_MAX_CYLINDER_SECTION_FRACTION = 0.88
_SEEN_TOLERANCE_M = 0.003
"""For a surface from depth. A closer fit would spend parts on sensor noise."""
_MATCH_DIRECTIONS = normalize_vectors(np.random.default_rng(0).standard_normal((200, 3))).T
_MATCH_FACET_COUNT = 32


@dataclass(frozen=True)
class Twin:
    solid: Solid
    can_stand: bool


class _Placement(NamedTuple):
    """A hull in a candidate object frame, and the rigid transform that took it there."""

    vertices: Array
    rotation: Array
    translation_m: Array

    def turn_around(self) -> Self:
        return type(self)(
            self.vertices * _HALF_TURN, np.diag(_HALF_TURN) @ self.rotation, self.translation_m * _HALF_TURN
        )

    def transform_points(self, points_m: Array) -> Array:
        return points_m @ self.rotation.T + self.translation_m


def _list_lying_normals(hull: MassProperties, centre_of_mass_m: Array) -> Array:
    """Return the (k, 3) inward normals of the facets, the one that puts the centre of mass lowest first."""
    heights_m = -(hull.facets[:, :3] @ centre_of_mass_m + hull.facets[:, 3])
    return -hull.facets[np.argsort(heights_m, kind="stable"), :3]


def _lay_hull(vertices: Array, z_axis: Array) -> _Placement:
    """Turn `z_axis` upward and the footprint's long side along x."""
    x_axis = np.cross(z_axis, np.eye(3)[np.abs(z_axis).argmin()])
    x_axis /= np.linalg.norm(x_axis)
    rotation = np.stack([x_axis, np.cross(z_axis, x_axis), z_axis])
    lying = centre_vertices(vertices @ rotation.T)
    footprint_axes = compute_footprint_axes(lying)
    lying[:, :2], rotation[:2] = lying[:, :2] @ footprint_axes.T, footprint_axes @ rotation[:2]
    lying = centre_vertices(lying)
    return _Placement(lying, rotation, lying[0] - rotation @ vertices[0])


def rotate_to_stable_pose(vertices: Array) -> Array:
    """Return hull vertices in the object frame, lying on the facet nearest the centroid."""
    hull = compute_mass_properties(vertices)
    return _lay_hull(vertices, _list_lying_normals(hull, hull.centroid_m)[0]).vertices


def _find_stable_placement(hull_vertices: Array, centre_of_mass_m: Array) -> _Placement:
    """Lay the hull with the centre of mass as low as it can rest, and in the -x half."""
    z_axis = _list_lying_normals(compute_mass_properties(hull_vertices), centre_of_mass_m)[0]
    placement = _lay_hull(hull_vertices, z_axis)
    return placement.turn_around() if placement.transform_points(centre_of_mass_m)[0] > 0 else placement


def lay_mesh(mesh: Mesh) -> tuple[Array, Array]:
    """Return the (k, 3, 3) triangles and the hull vertices in the object frame, in the most stable pose."""
    hull_vertices = simplify_hull(mesh.vertices)
    centre_of_mass_m = create_convex_shape(mesh.vertices[mesh.faces], hull_vertices).centre_of_mass_m
    placement = _find_stable_placement(hull_vertices, centre_of_mass_m)
    return placement.transform_points(mesh.vertices)[mesh.faces], placement.vertices


def classify_shape(vertices: Array) -> Shape:
    """Return the nearest class of a hull in the object frame. Only a true disc is a circle."""
    length_m, width_m, height_m = np.ptp(vertices, axis=0)
    disc_fraction = compute_mass_properties(vertices).volume_m3 / (np.pi / 4 * length_m * width_m * height_m)
    if compute_roundness(vertices) > _MIN_DISC_ROUNDNESS and disc_fraction > _MIN_DISC_VOLUME_FRACTION:
        return "circle"
    section_m2 = cv2.contourArea(cv2.convexHull(vertices[:, 1:].astype(np.float32)))
    has_round_section = section_m2 < _MAX_CYLINDER_SECTION_FRACTION * width_m * height_m
    return "cylinder" if has_round_section and width_m < 2 * height_m else "box"


def _create_twin(
    vertices: Array, shape: Shape, mass_kg: float | None, true_shape: TrueShape | None = None
) -> Twin:
    """Keep the -x end toward the wall, unless only the other end stands."""
    length_m, width_m, height_m = np.ptp(vertices, axis=0).tolist()
    solid = Solid(shape, (length_m, width_m, height_m), mass_kg, vertices, true_shape=true_shape)
    turned_shape = true_shape and true_shape.transform(np.diag(_HALF_TURN))
    for candidate in (solid, replace(solid, vertices=vertices * _HALF_TURN, true_shape=turned_shape)):
        if (up := find_resting_up(candidate)) is not None:
            x, y, z = up.tolist()
            return Twin(candidate if candidate.is_disc else replace(candidate, up=(x, y, z)), can_stand=True)
    return Twin(solid, can_stand=False)


def create_twin_from_points(points: Array, mass_kg: float | None = None) -> Twin:
    """Take (n, 3) points in metres, in any pose. If both ends stand, the heavier goes toward the wall."""
    vertices = rotate_to_stable_pose(simplify_hull(np.asarray(points, float)))
    if compute_mass_properties(vertices).centroid_m[0] > 0:
        vertices = vertices * _HALF_TURN
    return _create_twin(vertices, classify_shape(vertices), mass_kg)


def create_twin_from_geometry(mesh: Mesh, mass_kg: float | None = None) -> Twin:
    """Take a mesh in metres, in any pose. One without faces is a point cloud, and its twin is its hull."""
    if not len(mesh.faces):
        return create_twin_from_points(mesh.vertices, mass_kg)
    triangles_m, vertices = lay_mesh(mesh)
    return _create_twin(vertices, classify_shape(vertices), mass_kg, create_true_shape(triangles_m, vertices))


def create_twin_from_shape(true_shape: TrueShape, mass_kg: float | None = None) -> Twin:
    """Take convex parts in any pose. The twin of a single part is its hull, with no true shape."""
    if len(true_shape.parts_m) == 1:
        return create_twin_from_points(true_shape.parts_m[0], mass_kg)
    hull_vertices = simplify_hull(np.concatenate(true_shape.parts_m))
    vertices, rotation, translation_m = _find_stable_placement(hull_vertices, true_shape.centre_of_mass_m)
    return _create_twin(
        vertices, classify_shape(vertices), mass_kg, true_shape.transform(rotation, translation_m)
    )


def create_twin_from_mesh(data: bytes, filename: str, unit: str | None, mass_kg: float | None) -> Twin:
    return create_twin_from_geometry(read_mesh(data, filename, unit), mass_kg)


def _create_seen_shape(vertices: Array, top_heights_m: Array) -> TrueShape | None:
    """Return the hull of `vertices` less the concavities in `top_heights_m`, or None if it has none."""
    if (triangles_m := carve_hull(vertices, top_heights_m)) is None:
        return None
    true_shape, hull = (
        create_true_shape(triangles_m, vertices, _SEEN_TOLERANCE_M),
        compute_mass_properties(vertices),
    )
    # The corners of the cells stick out of a sloping hull.
    return replace(true_shape, parts_m=tuple(clip_to_hull(part_m, hull) for part_m in true_shape.parts_m))


def create_twin_from_measurement(measurement: Measurement, shape: Shape, mass_kg: float | None) -> Twin:
    """Complete the object as it lay in the image. `shape` is the encoder's class, unless a disc."""
    vertices = centre_vertices(simplify_hull(complete_shape(measurement, shape)))
    non_disc_shape = "box" if shape == "circle" else shape
    true_shape = _create_seen_shape(vertices, measurement.top_heights)
    return _create_twin(vertices, "circle" if measurement.is_disc else non_disc_shape, mass_kg, true_shape)


def _compute_mismatch_m(vertices: Array, other_vertices: Array) -> float:
    """Return the largest difference between the support distances of two hulls, to the micrometre."""
    supports_m = (vertices @ _MATCH_DIRECTIONS).max(axis=0)
    other_supports_m = (other_vertices @ _MATCH_DIRECTIONS).max(axis=0)
    return round(float(np.abs(supports_m - other_supports_m).max()), 6)


def _find_matching_placement(vertices: Array, candidates: Iterable[_Placement]) -> _Placement | None:
    """Return the candidate whose hull best matches that of `vertices`, or None if none is close."""
    best = min(candidates, key=lambda placement: _compute_mismatch_m(vertices, placement.vertices))
    return best if _compute_mismatch_m(vertices, best.vertices) <= SURFACE_TOLERANCE_M else None


def find_twin_yaw(vertices: Array, measurement: Measurement, shape: Shape) -> float:
    """Return the yaw of a twin's frame in that of its `measurement`: pi if it was turned around, else 0."""
    seen = centre_vertices(simplify_hull(complete_shape(measurement, shape)))
    is_turned = _compute_mismatch_m(vertices, seen * _HALF_TURN) < _compute_mismatch_m(vertices, seen)
    return np.pi if is_turned else 0.0


def restore_shape_from_mesh(
    vertices: Array, data: bytes, filename: str, unit: str | None
) -> TrueShape | None:
    """Return the true shape of a mesh file, in the frame of the hull `vertices` that were stored for it.

    Returns None for a point cloud, or if the file no longer reads as that hull.
    """
    mesh = read_mesh(data, filename, unit)
    if not len(mesh.faces):
        return None
    hull_vertices = simplify_hull(mesh.vertices)
    hull = compute_mass_properties(hull_vertices)
    # Rounding decides between facets that are equally near the centroid, so several are tried.
    normals = _list_lying_normals(hull, hull.centroid_m)[:_MATCH_FACET_COUNT]
    placements = [_lay_hull(hull_vertices, z_axis) for z_axis in normals]
    placement = _find_matching_placement(vertices, placements + [each.turn_around() for each in placements])
    if placement is None:
        return None
    return create_true_shape(placement.transform_points(mesh.vertices)[mesh.faces], vertices)


def restore_shape_from_measurement(
    vertices: Array, measurement: Measurement, shape: Shape
) -> TrueShape | None:
    """Return the seen shape, in the frame of the hull `vertices` that were stored for the same image.

    Returns None for a convex object, or if the image no longer measures as that hull.
    """
    seen = _Placement(centre_vertices(complete_shape(measurement, shape)), np.eye(3), np.zeros(3))
    if (placement := _find_matching_placement(vertices, (seen, seen.turn_around()))) is None:
        return None
    top_heights_m = measurement.top_heights
    return _create_seen_shape(vertices, top_heights_m if placement is seen else top_heights_m[::-1, ::-1])
