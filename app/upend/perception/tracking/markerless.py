"""The `markerless` tracker, which registers a model built from the first frame to each later depth image."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from upend.common.arrays import Array
from upend.errors import InvalidInputError
from upend.perception.measurement.result import Measurement, PixelBox
from upend.perception.segmentation.selection import check_roi
from upend.perception.tracking.capture import fit_table, is_camera_too_low, measure_cell_object
from upend.perception.tracking.fit_score import build_free_space_constraints, compute_fit_score
from upend.perception.tracking.frame import CameraFrame
from upend.perception.tracking.gripper import GripperGeometry
from upend.perception.tracking.point_cloud import ForegroundCloud, compute_box_window, extract_foreground
from upend.perception.tracking.poses import (
    from_increment,
    invert_transform,
    make_transform,
    matrix_to_rotation_vector,
    pose_to_transform,
    rotation_vector_to_matrix,
    to_increment,
    transform_points,
    transform_to_pose,
)
from upend.perception.tracking.registration import RegistrationData, register_model
from upend.perception.tracking.rig import Hand, Rig
from upend.perception.tracking.shape import ObjectModel
from upend.perception.tracking.shape_estimation import fit_object_model
from upend.perception.tracking.surface_patch import SurfacePatch
from upend.perception.tracking.track import Track

MIN_VISIBLE_CONFIDENCE = 0.55
"""The lowest confidence at which a frame counts as showing the object."""
_SEARCH_CONFIDENCE_RATIO = 0.9
"""A confidence below this fraction of its moving average triggers a search."""
_CONFIDENCE_SMOOTHING = 0.2
"""The weight of the newest frame in that moving average."""
_CONFIDENCE_TOLERANCE = 0.03
"""Confidences that differ by less are treated as equal."""

_TRACKING_POINT_COUNT = 450
_TRACKING_MARGIN_M = 0.025
"""How far outside the predicted bounding box points are collected."""
_MAX_PREDICTION_ERROR_M = 0.01
"""The usual upper bound on the distance between the predicted and the true pose."""
_MAX_PREDICTION_HORIZON_S = 0.1
_VELOCITY_GAIN = 0.5
"""The fraction of the last velocity that the prediction extrapolates."""

_SEARCH_POINT_COUNT = 120
_MIN_SEARCH_POINT_COUNT = 20
_SEARCH_MARGIN_M = 0.12
_SEARCH_PITCHES_DEG = (0, -35, 35, 75)
_ROTATION_PENALTY_PER_RAD = 0.1
"""Breaks ties toward the last orientation, because a symmetric object fits several poses equally well."""

_MODELLING_POINT_COUNT = 3 * _TRACKING_POINT_COUNT
_MODELLING_PADDING_M = 0.01
_MIN_NOISE_M = 0.0003
_MAX_NOISE_M = 0.005
"""An object whose points lie farther than this from its model is rejected."""
_STEREO_WARP_FRACTION = 0.003
"""How much stereo depth of one surface differs between two views, as a fraction of the depth."""

_CONTACT_DISTANCE_M = 0.003
_MAX_UNSUPPORTED_CLEARANCE_M = 0.02
"""An untouched object this near the table rests on it: the end that it stands on may have been unmodelled."""
_MIN_GRASP_WIDTH_M = 0.004
"""Fingers farther apart than this may be holding the object."""


@dataclass(frozen=True, eq=False)
class PoseEstimate:
    """A pose fitted to one frame, with the data that it was fitted to."""

    object_to_camera: Array
    data: RegistrationData
    confidence: float
    tag_ids: tuple[int, ...] = ()
    """The tags that agree with the pose."""

    @property
    def is_visible(self) -> bool:
        """Whether the confidence is high enough for the frame to count as showing the object."""
        return self.confidence >= MIN_VISIBLE_CONFIDENCE


class MarkerlessTracker:
    """A depth-only `Tracker`. Poses are kept in the camera frame and reported in the cell frame."""

    model: ObjectModel

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._camera_to_cell = pose_to_transform(rig.camera)
        self._measurement: Measurement | None = None

    @property
    def measurement(self) -> Measurement:
        """The object as measured in the first frame."""
        if self._measurement is None:
            raise InvalidInputError(
                "not_measured",
                "`measurement` is unavailable until `start` has measured an object from above.",
            )
        return self._measurement

    def start(self, frame: CameraFrame, hand: Hand | None, roi: PixelBox | None = None) -> Track:
        """Build a model of the object in `frame`, and reset all tracking state. See `Tracker.start`."""
        gripper = self._build_gripper(hand)
        self._measurement = None
        if roi is not None and not self._rig.has_wall and is_camera_too_low(self._rig):
            self._initialize_patch_model(frame, roi, gripper)
        else:
            self._initialize_solid_model(frame, measure_cell_object(frame, self._rig, hand, roi), gripper)
        self._velocity = np.zeros(6)
        self._last_frame_time_s = self._last_visible_time_s = frame.time
        self._object_to_gripper: Array | None = None

        cloud = self._extract_cloud(frame, self._object_to_camera, _TRACKING_MARGIN_M, gripper)
        data = self._build_data(cloud, _TRACKING_POINT_COUNT)
        estimate = self._score_pose(frame, self._object_to_camera, data)
        if not estimate.is_visible or self._noise_m > _MAX_NOISE_M:
            raise InvalidInputError(
                "untrackable_shape",
                f"No solid model fits the object's depth: confidence is {estimate.confidence:.2f} (minimum "
                f"{MIN_VISIBLE_CONFIDENCE}) and error is {self._noise_m * 1000:.1f} mm (maximum "
                f"{_MAX_NOISE_M * 1000:.0f} mm). Use one matt, rigid object without deep hollows.",
            )
        self._mean_confidence = estimate.confidence
        return self._finish_frame(self._process_first_frame(frame, estimate), frame, gripper)

    def update(self, frame: CameraFrame, hand: Hand | None) -> Track:
        """Estimate the object's pose in the next frame. See `Tracker.update`."""
        gripper = self._build_gripper(hand)
        elapsed_s = frame.time - self._last_frame_time_s
        if not elapsed_s >= 0:
            # The camera's clock may restart, and the time since the object was visible must never decrease.
            self._last_visible_time_s += elapsed_s
            elapsed_s = 0.0
        if self._object_to_gripper is not None and gripper is not None:
            # A grasped object moves with the fingers, even if this frame does not show it.
            predicted_pose = (
                invert_transform(self._camera_to_cell) @ gripper.gripper_to_cell @ self._object_to_gripper
            )
            self._object_to_camera = predicted_pose
        else:
            increment = self._velocity * min(elapsed_s, _MAX_PREDICTION_HORIZON_S) * _VELOCITY_GAIN
            predicted_pose = self._object_to_camera @ from_increment(increment)

        estimate = self._estimate_pose(frame, predicted_pose, gripper)
        self._velocity = np.zeros(6)
        if estimate.is_visible:
            if self._last_visible_time_s == self._last_frame_time_s and elapsed_s > 0:
                motion = invert_transform(self._object_to_camera) @ estimate.object_to_camera
                self._velocity = to_increment(motion) / elapsed_s
            self._object_to_camera = estimate.object_to_camera
            self._last_visible_time_s = frame.time
            self._mean_confidence += _CONFIDENCE_SMOOTHING * (estimate.confidence - self._mean_confidence)
        self._last_frame_time_s = frame.time
        return self._finish_frame(estimate, frame, gripper)

    def _initialize_solid_model(
        self, frame: CameraFrame, measurement: Measurement, gripper: GripperGeometry | None
    ) -> None:
        """Set the model, pose, table and noise level from a measurement of the whole object."""
        measured_pose, size_m = measurement.object_to_camera, np.array(measurement.size)
        assert measured_pose is not None
        window = compute_box_window(frame, measured_pose, size_m + 2 * _TRACKING_MARGIN_M)
        cloud = extract_foreground(frame, window, self._rig, fit_table(frame, self._rig), gripper)
        self._table = cloud.table
        self._noise_m = max(cloud.table.noise_m, _MIN_NOISE_M)
        cloud = cloud.crop_to_box(measured_pose, size_m + _MODELLING_PADDING_M)
        data = self._build_data(cloud, _MODELLING_POINT_COUNT)
        fit = fit_object_model(measurement, measured_pose, data, wall_normal=self._camera_to_cell[0, :3])
        self.model, self._object_to_camera = fit.model, fit.object_to_camera
        self._noise_m = max(self._noise_m, fit.error_m)
        self._measurement = measurement

    def _initialize_patch_model(
        self, frame: CameraFrame, roi: PixelBox, gripper: GripperGeometry | None
    ) -> None:
        """Set the model, pose, table and noise level from the surface visible inside `roi`."""
        height, width = frame.depth.shape
        check_roi(roi, width, height)
        window = np.s_[max(roi[1], 0) : min(roi[3], height), max(roi[0], 0) : min(roi[2], width)]
        self._table = fit_table(frame, self._rig)
        cloud = extract_foreground(frame, window, self._rig, self._table, gripper)
        self.model, self._object_to_camera = SurfacePatch.from_depth_points(cloud.points, self._table)
        self._noise_m = _STEREO_WARP_FRACTION * self._object_to_camera[2, 3]

    def _build_gripper(self, hand: Hand | None) -> GripperGeometry | None:
        """Return the gripper's geometry, or None if `hand` is absent or not finite."""
        if hand is None or not np.isfinite([*hand.pose, hand.width]).all():
            return None
        return GripperGeometry(self._rig, hand)

    def _process_first_frame(self, frame: CameraFrame, estimate: PoseEstimate) -> PoseEstimate:
        """Return the estimate to report for the first frame. Subclasses initialize their own state here."""
        return estimate

    def _estimate_pose(
        self, frame: CameraFrame, predicted_pose: Array, gripper: GripperGeometry | None
    ) -> PoseEstimate:
        """Fit the model near `predicted_pose`, and search more widely if the fit is worse than usual."""
        cloud = self._extract_cloud(frame, predicted_pose, _TRACKING_MARGIN_M, gripper)
        data = self._build_data(cloud, _TRACKING_POINT_COUNT)
        estimate = self._fit_pose(frame, predicted_pose, data, _MAX_PREDICTION_ERROR_M)
        # While the object is hidden, the plane fitted as the table may be the occluder.
        if estimate.is_visible:
            self._table = cloud.table
        required_confidence = _SEARCH_CONFIDENCE_RATIO * self._mean_confidence
        if estimate.is_visible and estimate.confidence >= required_confidence:
            return estimate
        candidate = self._search_pose(frame, gripper)
        # An occluder must not be mistaken for the object, so a jump requires the usual confidence.
        if (
            candidate is not None
            and candidate.confidence >= required_confidence
            and candidate.confidence > estimate.confidence + _CONFIDENCE_TOLERANCE
        ):
            return candidate
        return estimate

    def _search_pose(self, frame: CameraFrame, gripper: GripperGeometry | None) -> PoseEstimate | None:
        """Fit several poses coarsely and refine the best. Return None if too few points are near."""
        cloud = self._extract_cloud(frame, self._object_to_camera, _SEARCH_MARGIN_M, gripper)
        if len(cloud.points) < _MIN_SEARCH_POINT_COUNT:
            return None
        sparse_data = self._build_data(cloud, _SEARCH_POINT_COUNT)
        candidates = []
        for initial_pose in self._generate_search_poses(cloud.points):
            candidates.append(self._fit_pose(frame, initial_pose, sparse_data, _TRACKING_MARGIN_M))
            if candidates[-1].confidence >= self._mean_confidence - _CONFIDENCE_TOLERANCE:
                break

        def score_candidate(candidate: PoseEstimate) -> float:
            rotation_rad = self._compute_rotation_angle(candidate.object_to_camera)
            return candidate.confidence - _ROTATION_PENALTY_PER_RAD * rotation_rad

        best_pose = max(candidates, key=score_candidate).object_to_camera
        cloud = self._extract_cloud(frame, best_pose, _TRACKING_MARGIN_M, gripper)
        data = self._build_data(cloud, _TRACKING_POINT_COUNT)
        return self._fit_pose(frame, best_pose, data, _MAX_PREDICTION_ERROR_M)

    def _generate_search_poses(self, points: Array) -> Iterator[Array]:
        """Yield (4, 4) initial poses for an object that moved too far for local registration.

        After the last pose come poses centred on the (n, 3) `points`: the last orientation at several
        pitches, then the points' principal axes.
        """
        yield self._object_to_camera
        last_rotation = self._object_to_camera[:3, :3]
        centre = np.median(points, axis=0)
        # The points lie on the near surface, so the object's centre is farther along the viewing ray.
        centre = centre * (1 + self.model.size_m.min() / 3 / np.linalg.norm(centre))
        for pitch_rad in np.radians(_SEARCH_PITCHES_DEG):
            yield make_transform(
                rotation_vector_to_matrix(pitch_rad * self._camera_to_cell[1, :3]) @ last_rotation, centre
            )
        z_axis, _, x_axis = np.linalg.eigh(np.cov(points.T))[1].T
        z_axis = z_axis if z_axis @ last_rotation[:, 2] > 0 else -z_axis
        for sign in (1, -1):
            yield make_transform(
                np.stack([sign * x_axis, np.cross(z_axis, sign * x_axis), z_axis], axis=1), centre
            )

    def _compute_rotation_angle(self, object_to_camera: Array) -> float:
        """Return the angle in radians between the last orientation and that of `object_to_camera`."""
        relative_rotation = self._object_to_camera[:3, :3].T @ object_to_camera[:3, :3]
        return float(np.linalg.norm(matrix_to_rotation_vector(relative_rotation)))

    def _extract_cloud(
        self, frame: CameraFrame, object_to_camera: Array, margin_m: float, gripper: GripperGeometry | None
    ) -> ForegroundCloud:
        """Return the foreground within `margin_m` of the posed model's bounding box."""
        size_m = self.model.size_m + 2 * margin_m
        window = compute_box_window(frame, object_to_camera, size_m)
        cloud = extract_foreground(frame, window, self._rig, self._table, gripper)
        return cloud.crop_to_box(object_to_camera, size_m)

    def _build_data(self, cloud: ForegroundCloud, point_count: int) -> RegistrationData:
        """Subsample `cloud` into the input of a registration."""
        table_plane = np.append(cloud.table.normal, cloud.table.distance_m)
        return RegistrationData(cloud.sample_points(point_count), self._noise_m, table_plane)

    def _fit_pose(
        self, frame: CameraFrame, initial_pose: Array, data: RegistrationData, max_initial_error_m: float
    ) -> PoseEstimate:
        """Register the model, then move it out of observed free space if that raises the confidence."""
        pose = register_model(self.model, initial_pose, data, max_initial_error_m)
        score = compute_fit_score(self.model, pose, frame, data)
        estimate = PoseEstimate(pose, data, score.confidence)
        if not estimate.is_visible:
            return estimate
        constraints = build_free_space_constraints(score.violating_points, pose, data)
        if constraints is None:
            return estimate
        pose = register_model(self.model, pose, replace(data, constraints=constraints), max_initial_error_m)
        constrained = self._score_pose(frame, pose, data)
        return constrained if constrained.confidence > estimate.confidence else estimate

    def _score_pose(
        self, frame: CameraFrame, object_to_camera: Array, data: RegistrationData
    ) -> PoseEstimate:
        """Attach a confidence to `object_to_camera`, without refining it."""
        confidence = compute_fit_score(self.model, object_to_camera, frame, data).confidence
        return PoseEstimate(object_to_camera, data, confidence)

    def _is_touching(self, object_to_cell: Array, gripper: GripperGeometry) -> bool:
        """Return whether the gripper is within the contact distance of the posed model."""
        gripper_points = transform_points(invert_transform(object_to_cell), gripper.sample_contact_points())
        is_near = (np.abs(gripper_points) < self.model.size_m / 2 + _CONTACT_DISTANCE_M).all(axis=1)
        distances = np.append(
            self.model.compute_distances(gripper_points[is_near]),
            gripper.compute_distances(transform_points(object_to_cell, self.model.vertices)),
        )
        return bool(distances.min() < _CONTACT_DISTANCE_M)

    def _finish_frame(
        self, estimate: PoseEstimate, frame: CameraFrame, gripper: GripperGeometry | None
    ) -> Track:
        """Evaluate contacts at the current pose, record any grasp for the next prediction, and report."""
        object_to_cell = self._camera_to_cell @ self._object_to_camera
        is_touched = gripper is not None and self._is_touching(object_to_cell, gripper)
        clearance_m = self._table.compute_heights(
            transform_points(self._object_to_camera, self.model.vertices)
        ).min()
        max_clearance_m = _CONTACT_DISTANCE_M + self._noise_m if is_touched else _MAX_UNSUPPORTED_CLEARANCE_M
        is_on_table = bool(clearance_m < max_clearance_m)
        self._object_to_gripper = None
        if gripper is not None and is_touched and gripper.width_m > _MIN_GRASP_WIDTH_M and not is_on_table:
            self._object_to_gripper = invert_transform(gripper.gripper_to_cell) @ object_to_cell
        is_visible = self._last_visible_time_s == frame.time and estimate.is_visible
        return Track(
            pose=transform_to_pose(object_to_cell),
            time=frame.time,
            confidence=estimate.confidence if is_visible else 0.0,
            unseen=frame.time - self._last_visible_time_s,
            on_table=is_on_table,
            touched=is_touched,
            tags=estimate.tag_ids if is_visible else (),
        )
