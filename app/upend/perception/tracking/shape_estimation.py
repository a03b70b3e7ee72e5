"""Selection of a complete object model from the partial view in the first frame."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from upend.common.arrays import Array
from upend.errors import InvalidInputError
from upend.geometry.hull import simplify_hull
from upend.perception.measurement.completion import complete_shape
from upend.perception.measurement.result import Measurement
from upend.perception.tracking.convex import ConvexPolytope, make_box_vertices, make_prism_vertices
from upend.perception.tracking.poses import (
    invert_transform,
    make_transform,
    rotation_vector_to_matrix,
    transform_points,
)
from upend.perception.tracking.registration import RegistrationData, register_model
from upend.perception.tracking.shape import ConvexUnion

_MAX_VERTEX_COUNT = 90
_PRIMITIVE_PREFERENCE = 1.12
"""A box, disc or rod wins unless its error is larger by this factor, because its hidden faces are exact."""
_MIN_GIRTH_STEP_FRACTION = 0.12
"""A change of girth between adjacent sections at which a two-piece model is also tried."""
_END_SECTION_COUNT = 3
"""Girth changes this near either end are ignored."""
_DISC_ASPECT_TOLERANCE = 0.1
"""A disc is tried if length and width differ by less than this fraction of the length."""
_ROD_ASPECT_TOLERANCE = 0.15
"""A rod is tried if width and height differ by less than this fraction of the height, plus the margin."""
_ROD_ASPECT_MARGIN_M = 0.002
_BASE_RESIDUAL_CAP_M = 0.002
_SQUARE_TOLERANCE_M = 0.004
"""If length and width are this close, the length is the side that points away from the wall."""


class _Candidate(NamedTuple):
    """A model to try, and the factor by which its error is divided when candidates are ranked."""

    model: ConvexUnion
    preference: float = 1


class ModelFit(NamedTuple):
    """A model, its (4, 4) pose, and the RMS distance of the depth points from it."""

    model: ConvexUnion
    object_to_camera: Array
    error_m: float


def _make_box(size_m: Array, centre_x_m: float = 0.0) -> ConvexPolytope:
    return ConvexPolytope.from_points(make_box_vertices(size_m) + np.array([centre_x_m, 0, 0]))


def _make_rod(size_m: Array, centre_x_m: float = 0.0) -> ConvexPolytope:
    return ConvexPolytope.from_points(
        make_prism_vertices(size_m[[1, 2, 0]])[:, [2, 0, 1]] + np.array([centre_x_m, 0, 0])
    )


def _generate_section_candidates(points: Array) -> Iterator[_Candidate]:
    """Yield models of (n, 3) points that lie in cross-sections along x.

    The first is their convex hull. If the girth has a step, as on a peg or a flask, two-piece models follow.
    """
    yield _Candidate(ConvexUnion((ConvexPolytope.from_points(simplify_hull(points, _MAX_VERTEX_COUNT)),)))
    section_xs, section_indices = np.unique(points[:, 0], return_inverse=True)
    section_sizes = np.array(
        [np.ptp(points[section_indices == i, 1:], axis=0) for i in range(len(section_xs))]
    )
    girths = section_sizes.sum(axis=1)
    girth_steps = np.abs(np.diff(girths))[_END_SECTION_COUNT:-_END_SECTION_COUNT]
    if not len(girth_steps) or girth_steps.max() < _MIN_GIRTH_STEP_FRACTION * girths.max():
        return
    split_index = _END_SECTION_COUNT + 1 + int(girth_steps.argmax())
    split_x = section_xs[split_index - 1 : split_index + 1].mean()
    points = points.copy()
    points[(section_indices == split_index - 1) | (section_indices == split_index), 0] = split_x
    halves = points[section_indices < split_index], points[section_indices >= split_index]
    try:
        hulls = [simplify_hull(half, _MAX_VERTEX_COUNT // 2) for half in halves]
    except InvalidInputError:
        return  # Mirroring the top flattens a part that is below half the height, such as a hang tab.
    yield _Candidate(ConvexUnion(tuple(map(ConvexPolytope.from_points, hulls))))

    # Coaxial primitives also correct the heading: the minimum-area rectangle of a stepped outline is skewed.
    x_ranges = pairwise((section_xs[0], split_x, section_xs[-1]))
    primitives_by_half = [
        [
            make_piece(np.append(end_x - start_x, np.median(sizes, axis=0)), (start_x + end_x) / 2)
            for make_piece in (_make_box, _make_rod)
        ]
        for sizes, (start_x, end_x) in zip(np.split(section_sizes, [split_index]), x_ranges, strict=True)
    ]
    for pieces in product(*primitives_by_half):
        yield _Candidate(ConvexUnion(pieces), _PRIMITIVE_PREFERENCE)


def _generate_candidates(measurement: Measurement) -> Iterator[_Candidate]:
    """Yield every model that is plausible for `measurement`, in its object frame."""
    length, width, height = size_m = np.array(measurement.size)
    if length - width < _DISC_ASPECT_TOLERANCE * length:
        disc = ConvexPolytope.from_points(
            make_prism_vertices(np.array([(length + width) / 2] * 2 + [height]))
        )
        yield _Candidate(ConvexUnion((disc,), symmetry_axis=2), _PRIMITIVE_PREFERENCE)
    if measurement.is_disc:
        yield _Candidate(
            ConvexUnion((ConvexPolytope.from_points(complete_shape(measurement, "circle")),), symmetry_axis=2)
        )
        return
    yield _Candidate(ConvexUnion((_make_box(size_m),)), _PRIMITIVE_PREFERENCE)
    if abs(width - height) < _ROD_ASPECT_TOLERANCE * height + _ROD_ASPECT_MARGIN_M:
        rod = _make_rod(np.array([length, height, height]))
        yield _Candidate(ConvexUnion((rod,), symmetry_axis=0), _PRIMITIVE_PREFERENCE)
    # The underside is hidden, so try both a mirror image of the top and the depth pipeline's estimate.
    mirrored_points, estimated_points = (
        complete_shape(measurement, "cylinder"),
        complete_shape(measurement, "box"),
    )
    yield from _generate_section_candidates(mirrored_points)
    if not np.array_equal(mirrored_points, estimated_points):
        yield from _generate_section_candidates(estimated_points)


def _fit_candidate(model: ConvexUnion, initial_pose: Array, data: RegistrationData) -> ModelFit:
    """Register `model` and compute its RMS error, with residuals capped so that outliers do not dominate."""
    object_to_camera = register_model(model, initial_pose, data, max_initial_error_m=0)
    camera_to_object = invert_transform(object_to_camera)
    distances, _ = model.find_correspondences(
        transform_points(camera_to_object, data.points), camera_to_object[:3, 3]
    )
    residuals = np.minimum(np.abs(distances), _BASE_RESIDUAL_CAP_M + 4 * data.noise_m)
    return ModelFit(model, object_to_camera, float(np.sqrt(np.mean(residuals**2))))


def _rotate_object_frame(fit: ModelFit, wall_normal: Array) -> ModelFit:
    """Rotate the object frame about z so that x is the length direction nearest to `wall_normal`."""
    model = fit.model
    x, y, _ = wall_normal @ fit.object_to_camera[:3, :3]
    yaw_rad = np.arctan2(y, x)
    if model.symmetry_axis == 2:
        rotation = rotation_vector_to_matrix((0, 0, yaw_rad))
    else:
        yaw_step_rad = np.pi / 2 if model.size_m[0] - model.size_m[1] < _SQUARE_TOLERANCE_M else np.pi
        rotation = rotation_vector_to_matrix((0, 0, yaw_step_rad * round(yaw_rad / yaw_step_rad)))
        pieces = (
            ConvexPolytope(piece.vertices @ rotation, piece.normals @ rotation, piece.offsets)
            for piece in model.pieces
        )
        model = replace(model, pieces=tuple(pieces))
    return ModelFit(model, fit.object_to_camera @ make_transform(rotation, (0, 0, 0)), fit.error_m)


def fit_object_model(
    measurement: Measurement, object_to_camera: Array, data: RegistrationData, wall_normal: Array
) -> ModelFit:
    """Fit every candidate model to the depth points and return the best.

    Args:
        measurement: The object's measured top surface and size.
        object_to_camera: The measurement's (4, 4) pose.
        data: Depth points on the object.
        wall_normal: (3,) direction away from the wall in the camera frame. The model's x is turned toward it.
    """
    scored_fits = []
    for model, preference in _generate_candidates(measurement):
        fit = _fit_candidate(model, object_to_camera, data)
        scored_fits.append((fit.error_m / preference, fit))
    _, best_fit = min(scored_fits, key=lambda scored_fit: scored_fit[0])
    return _rotate_object_frame(best_fit, wall_normal)
