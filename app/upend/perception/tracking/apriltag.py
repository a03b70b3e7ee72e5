"""The `apriltag` tracker, which solves for one pose from tag corners and depth points together.

A tag's own pose is never reported. Its corners only constrain a pose that starts from the previous frame and
the depth, so the planar pose ambiguity cannot flip an object that the depth shows. While no tag is visible,
as when a thin box has turned its top to the wall, depth alone determines the pose.
"""

from dataclasses import replace

import numpy as np

from upend.common.arrays import Array
from upend.errors import InvalidInputError
from upend.geometry.rotations import normalize_vectors
from upend.perception.tracking.curved_tags import detect_wrapped_tags
from upend.perception.tracking.frame import CameraFrame
from upend.perception.tracking.gripper import GripperGeometry
from upend.perception.tracking.markerless import MarkerlessTracker, PoseEstimate
from upend.perception.tracking.point_cloud import compute_box_window, count_pixels
from upend.perception.tracking.poses import (
    compute_cross_products,
    fit_rigid_transform,
    invert_transform,
    transform_points,
)
from upend.perception.tracking.registration import PointToPlaneConstraints, register_model
from upend.perception.tracking.rig import Rig
from upend.perception.tracking.tags import TagDetection, detect_tags, get_detector

_CORNER_WEIGHT = 6.0
"""Relative to a depth point: a corner is accurate to 0.25 mm, and a depth point to well over 0.5 mm."""
_MAX_CORNER_RESIDUAL_M = 0.0015
"""A tag agrees with a pose if all its corner residuals are smaller."""
_MIN_TAGGED_CONFIDENCE = 0.7
"""The confidence floor of a pose that a tag agrees with."""
_MAX_CONFIDENCE_DROP = 0.1
"""Tags that lower the depth's confidence by more are ignored, so that a loose tag cannot drag the pose."""

_DETECTION_MARGIN_M = 0.004
_TARGET_WINDOW_PIXELS = 50_000
"""A smaller view of the object is upscaled toward this area."""
_MAX_UPSCALE = 2
_BOX_VERTEX_COUNT = 8
_MAX_WRAPPED_ASPECT_RATIO = 3
"""Width over height. Tags on a flatter cross-section are not unrolled."""

_MIN_ANCHOR_CONFIDENCE = 0.85
"""The confidence that a pose needs before a new tag is anchored to the model with it."""
_MAX_ANCHOR_DISTANCE_M = 0.004
"""A tag farther than this from the model's surface, plus noise, is not on the object."""
_MIN_ANCHOR_INCIDENCE_COSINE = 0.5
"""Bounds how far a corner slides along a grazing viewing ray."""

_RECOVERY_MARGIN_M = 0.03
_RECOVERY_POINT_COUNT = 300
_CORNER_SIGMA_M = 0.0001
_ROTATION_SIGMA_RAD = np.radians(6)
"""The typical rotation between two frames."""
_MAX_ROTATION_SIGMAS = 3


class TagTracker(MarkerlessTracker):
    """A `Tracker` that adds tag corners to the markerless tracker's registration."""

    def __init__(self, rig: Rig) -> None:
        super().__init__(rig)
        get_detector()  # Report a missing `robot` extra now, not at the first frame.
        self._anchored_corners: dict[int, Array] = {}
        """By tag id, the (4, 3) corners in the object frame."""

    def _process_first_frame(self, frame: CameraFrame, estimate: PoseEstimate) -> PoseEstimate:
        """Anchor the visible tags, or raise `no_tag` if there are none."""
        self._anchored_corners = {}
        pose = estimate.object_to_camera
        self._anchor_new_tags(frame, pose, self._detect_object_tags(frame, pose))
        if not self._anchored_corners:
            raise InvalidInputError(
                "no_tag",
                "No tag listed in the cell file's [tags] was detected on the object. Attach the largest that "
                "fits to the side that faces the camera, or use tracker='markerless'.",
            )
        return replace(estimate, tag_ids=tuple(self._anchored_corners))

    def _estimate_pose(
        self, frame: CameraFrame, predicted_pose: Array, gripper: GripperGeometry | None
    ) -> PoseEstimate:
        """Refine the depth-only estimate with tags, or recover the pose from them if the depth fails."""
        estimate = super()._estimate_pose(frame, predicted_pose, gripper)
        if estimate.is_visible:
            detections = self._detect_object_tags(frame, estimate.object_to_camera)
        else:
            estimate = replace(estimate, object_to_camera=predicted_pose)
            nearby_detections = self._detect_object_tags(frame, predicted_pose, _RECOVERY_MARGIN_M)
            detections = self._select_anchored(nearby_detections or detect_tags(frame.colour))
        if anchored := self._select_anchored(detections):
            refined = self._refine_with_tags(frame, estimate, anchored) if estimate.is_visible else None
            estimate = refined or self._solve_from_tags(frame, estimate, anchored, gripper) or estimate
        if estimate.confidence >= _MIN_ANCHOR_CONFIDENCE:
            self._anchor_new_tags(frame, estimate.object_to_camera, detections)
        return estimate

    def _detect_object_tags(
        self, frame: CameraFrame, object_to_camera: Array, margin_m: float = _DETECTION_MARGIN_M
    ) -> list[TagDetection]:
        """Detect the rig's tags within `margin_m` of the posed model, at most once for each id."""
        window = compute_box_window(frame, object_to_camera, self.model.size_m + 2 * margin_m)
        upscale = round(np.sqrt(_TARGET_WINDOW_PIXELS / max(count_pixels(window), 1)))
        detections = detect_tags(frame.colour, window, float(np.clip(upscale, 1, _MAX_UPSCALE)))
        _, width, height = self.model.size_m
        is_curved = len(self.model.vertices) > _BOX_VERTEX_COUNT and self.model.symmetry_axis != 2
        if is_curved and width < _MAX_WRAPPED_ASPECT_RATIO * height:
            detections += detect_wrapped_tags(frame, object_to_camera, self.model.size_m)
        return list({tag.id: tag for tag in detections if tag.id in self._rig.tags.sizes_m}.values())

    def _select_anchored(self, detections: list[TagDetection]) -> list[TagDetection]:
        return [tag for tag in detections if tag.id in self._anchored_corners]

    def _anchor_new_tags(
        self, frame: CameraFrame, object_to_camera: Array, detections: list[TagDetection]
    ) -> None:
        """Record the object-frame corners of each new tag that lies on the model's surface."""
        camera_to_object = invert_transform(object_to_camera)
        camera_position = camera_to_object[:3, 3]
        for tag in detections:
            if tag.id in self._anchored_corners:
                continue
            hypotheses = tag.compute_corner_hypotheses(self._rig.tags.sizes_m[tag.id], frame)
            if not hypotheses:
                continue
            corners = min(
                (transform_points(camera_to_object, hypothesis) for hypothesis in hypotheses),
                key=lambda points: np.abs(self.model.compute_distances(points)).max(),
            )
            distances, normals = self.model.find_correspondences(corners, camera_position)
            if np.abs(distances).max() < _MAX_ANCHOR_DISTANCE_M + 2 * self._noise_m:
                # A wrapped tag's corners are off its mean plane, so slide them along rays to the surface.
                rays = normalize_vectors(corners - camera_position)
                slopes = np.minimum((rays * normals).sum(axis=1), -_MIN_ANCHOR_INCIDENCE_COSINE)
                self._anchored_corners[tag.id] = corners - rays * (distances / slopes)[:, None]

    def _build_corner_constraints(
        self, frame: CameraFrame, tags: list[TagDetection]
    ) -> PointToPlaneConstraints:
        """Constrain each anchored corner to its viewing ray. The order is (2 planes, tag, 4 corners)."""
        rays = normalize_vectors(
            frame.intrinsics.compute_rays(*np.concatenate([tag.corners for tag in tags]).T)
        )
        first_normals = normalize_vectors(compute_cross_products(rays, np.array([[0.0, 1, 0]])))
        normals = np.concatenate([first_normals, compute_cross_products(rays, first_normals)])
        points = np.concatenate([self._anchored_corners[tag.id] for tag in tags] * 2)
        return PointToPlaneConstraints(points, normals, _CORNER_WEIGHT)

    def _refine_with_tags(
        self, frame: CameraFrame, estimate: PoseEstimate, tags: list[TagDetection]
    ) -> PoseEstimate | None:
        """Register to depth and corners together. Return None if no tag agrees, or the depth disagrees."""
        constraints = self._build_corner_constraints(frame, tags)
        max_initial_error_m = 3 * float(
            np.abs(constraints.compute_residuals(estimate.object_to_camera)).max()
        )
        data = replace(estimate.data, constraints=constraints)
        pose = register_model(self.model, estimate.object_to_camera, data, max_initial_error_m)
        tag_residuals = np.abs(constraints.compute_residuals(pose)).reshape(2, -1, 4).max(axis=(0, 2))
        inlier_ids = tuple(
            tag.id
            for tag, residual in zip(tags, tag_residuals, strict=True)
            if residual < _MAX_CORNER_RESIDUAL_M
        )
        confidence = self._score_pose(frame, pose, estimate.data).confidence
        if not inlier_ids or (
            estimate.is_visible and confidence < estimate.confidence - _MAX_CONFIDENCE_DROP
        ):
            return None
        return PoseEstimate(pose, estimate.data, max(confidence, _MIN_TAGGED_CONFIDENCE), inlier_ids)

    def _solve_from_tags(
        self,
        frame: CameraFrame,
        estimate: PoseEstimate,
        tags: list[TagDetection],
        gripper: GripperGeometry | None,
    ) -> PoseEstimate | None:
        """Refine from `estimate` and from each pose of the largest tag. Return the likeliest result, if any.

        Without depth a tag has two poses, which coincide when it faces the camera. Proximity to the last pose
        alone could follow the wrong one from there, so corner residuals decide whenever they tell them apart.
        """
        largest_tag = max(tags, key=lambda tag: self._rig.tags.sizes_m[tag.id])
        initial_estimates = [estimate]
        for corners in largest_tag.compute_corner_hypotheses(self._rig.tags.sizes_m[largest_tag.id], frame):
            pose = fit_rigid_transform(self._anchored_corners[largest_tag.id], corners)
            cloud = self._extract_cloud(frame, pose, _RECOVERY_MARGIN_M, gripper)
            data = self._build_data(cloud, _RECOVERY_POINT_COUNT)
            initial_estimates.append(PoseEstimate(pose, data, estimate.confidence))
        constraints = self._build_corner_constraints(frame, tags)

        def compute_cost(candidate: PoseEstimate) -> float:
            """Return the truncated chi-squared cost of the corner residuals and of the rotation."""
            residuals = np.abs(constraints.compute_residuals(candidate.object_to_camera))
            corner_sigmas = np.minimum(residuals, _MAX_CORNER_RESIDUAL_M) / _CORNER_SIGMA_M
            rotation_sigmas = self._compute_rotation_angle(candidate.object_to_camera) / _ROTATION_SIGMA_RAD
            return float(corner_sigmas @ corner_sigmas + min(rotation_sigmas, _MAX_ROTATION_SIGMAS) ** 2)

        candidates = (self._refine_with_tags(frame, initial, tags) for initial in initial_estimates)
        return min(filter(None, candidates), key=compute_cost, default=None)
