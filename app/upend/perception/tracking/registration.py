"""Robust Gauss-Newton registration of an object model to depth points and tag corners.

Each iteration solves for a (6,) increment in the object frame: a rotation vector, then a translation.
Weights are relative to that of one inlier depth point.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from upend.common.arrays import Array
from upend.perception.tracking.poses import (
    compute_cross_products,
    from_increment,
    invert_transform,
    make_transform,
    matrix_to_rotation_vector,
    rotation_vector_to_matrix,
    to_increment,
    transform_points,
)
from upend.perception.tracking.shape import ObjectModel

_MAX_ITERATIONS = 14
_CONVERGENCE_TOLERANCE_M = 0.00015
"""Iteration ends at a step that moves no model point farther than this."""
_PRIOR_WEIGHT = 0.02
"""The weight of the initial pose, which fixes the degrees of freedom that no measurement constrains."""
_TABLE_WEIGHT = 10.0
_MIN_KERNEL_SCALE_IN_SIGMAS = 4
_KERNEL_SCALE_IN_STEPS = 6
"""The kernel stays this many steps wide, so distant points keep their weight while they move the model."""


@dataclass(frozen=True, eq=False)
class PointToPlaneConstraints:
    """Constraints that put model points on, or behind, planes in the camera frame.

    A tag corner gives two: the planes whose intersection is its viewing ray.
    """

    points: Array
    """(n, 3) in the object frame."""
    normals: Array
    """(n, 3) in the camera frame."""
    weight: float
    """The weight of each constraint."""
    max_offsets: Array | None = None
    """(n,) plane offsets of inequality constraints. If None, points must lie on planes through the camera."""

    def compute_residuals(self, object_to_camera: Array) -> Array:
        """Return the (n,) residuals in metres; 0 for a satisfied inequality."""
        offsets = (transform_points(object_to_camera, self.points) * self.normals).sum(axis=1)
        return offsets if self.max_offsets is None else np.maximum(offsets - self.max_offsets, 0)


@dataclass(frozen=True, eq=False)
class RegistrationData:
    """The measurements of one frame, in the camera frame."""

    points: Array
    """(n, 3) depth points."""
    noise_m: float
    """The typical distance of the object's depth points from its model."""
    table_plane: Array
    """(4,) normal and offset: `table_plane @ (*point, 1)` is a point's height above the table."""
    constraints: PointToPlaneConstraints | None = None


class _CostTerm(NamedTuple):
    """One block of the weighted least-squares problem, with shapes (n, 6), (n,) and (n,)."""

    jacobian: Array
    residuals: Array
    weights: Array


def _compute_robust_weights(residuals: Array, kernel_scale_m: float) -> Array:
    """Return the Geman-McClure weight of each residual."""
    return 1 / (1 + (residuals / kernel_scale_m) ** 2) ** 2


def _build_cost_terms(
    model: ObjectModel, object_to_camera: Array, data: RegistrationData, kernel_scale_m: float
) -> list[_CostTerm]:
    """Linearize the depth, table-penetration and point-to-plane costs at `object_to_camera`."""
    # Noise on the facets of a round model would spin it about its axis, so only tags may change that angle.
    is_observable = np.arange(6) != model.symmetry_axis
    camera_to_object = invert_transform(object_to_camera)
    points = transform_points(camera_to_object, data.points)
    residuals, normals = model.find_correspondences(points, camera_to_object[:3, 3])
    jacobian = -np.hstack([compute_cross_products(points, normals), normals]) * is_observable
    terms = [_CostTerm(jacobian, residuals, _compute_robust_weights(residuals, kernel_scale_m))]

    table_plane = data.table_plane @ object_to_camera
    heights = model.vertices @ table_plane[:3] + table_plane[3] + data.noise_m
    if heights.min() < 0:
        lowest_vertex = model.vertices[[heights.argmin()]]
        moment = compute_cross_products(lowest_vertex, table_plane[None, :3])
        jacobian = np.append(moment, table_plane[:3])[None] * is_observable
        terms.append(_CostTerm(jacobian, heights.min(keepdims=True), np.array([_TABLE_WEIGHT])))

    if (constraints := data.constraints) is not None:
        normals = constraints.normals @ object_to_camera[:3, :3]
        residuals = constraints.compute_residuals(object_to_camera)
        jacobian = np.hstack([compute_cross_products(constraints.points, normals), normals])
        if constraints.max_offsets is not None:
            jacobian = jacobian * is_observable
        weights = constraints.weight * _compute_robust_weights(residuals, kernel_scale_m) * (residuals != 0)
        terms.append(_CostTerm(jacobian, residuals, weights))
    return terms


def register_model(
    model: ObjectModel, initial_pose: Array, data: RegistrationData, max_initial_error_m: float
) -> Array:
    """Estimate the (4, 4) object-to-camera transform at which `model` best explains `data`.

    Args:
        model: The object's geometry.
        initial_pose: The (4, 4) object-to-camera transform to start from.
        data: The frame's measurements.
        max_initial_error_m: Roughly how far `initial_pose` may be off. The robust kernel starts at this
            scale and shrinks toward the noise.
    """
    object_to_camera = initial_pose
    radius_m = float(np.linalg.norm(model.size_m)) / 2
    prior_weights = _PRIOR_WEIGHT * np.repeat([radius_m**2, 1], 3)
    min_kernel_scale_m = _MIN_KERNEL_SCALE_IN_SIGMAS * data.noise_m
    kernel_scale_m = max(max_initial_error_m, min_kernel_scale_m)
    for _ in range(_MAX_ITERATIONS):
        hessian = np.diag(prior_weights)
        descent = prior_weights * to_increment(invert_transform(object_to_camera) @ initial_pose)
        for jacobian, residuals, weights in _build_cost_terms(model, object_to_camera, data, kernel_scale_m):
            weighted_transpose = jacobian.T * weights
            hessian = hessian + weighted_transpose @ jacobian
            descent = descent - weighted_transpose @ residuals
        step = np.linalg.solve(hessian, descent)
        step_length_m = float(np.linalg.norm(step[:3]) * radius_m + np.linalg.norm(step[3:]))
        # The linearization is local, so a step moves no point by more than half the model's radius.
        step *= min(1, radius_m / 2 / max(step_length_m, 1e-12))
        object_to_camera = object_to_camera @ from_increment(step)
        if step_length_m < _CONVERGENCE_TOLERANCE_M and kernel_scale_m == min_kernel_scale_m:
            break
        annealed_scale_m = max(kernel_scale_m / 2, _KERNEL_SCALE_IN_STEPS * step_length_m)
        kernel_scale_m = max(min_kernel_scale_m, min(kernel_scale_m, annealed_scale_m))
    # The round trip through a rotation vector restores orthonormality.
    return make_transform(
        rotation_vector_to_matrix(matrix_to_rotation_vector(object_to_camera[:3, :3])),
        object_to_camera[:3, 3],
    )
