"""The side of a tracked object that faces the wall, and the object's frame for a trial on that side."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from upend.common.arrays import Array, Vector
from upend.errors import ConflictError
from upend.perception.measurement.far_end import measure_end_setbacks
from upend.perception.measurement.orientation import orient_measurement
from upend.perception.measurement.result import Measurement
from upend.perception.tracking.poses import make_transform, pose_to_transform, transform_to_pose
from upend.perception.tracking.twin_alignment import (
    TwinAlignment,
    align_twin,
    compute_planar_rotation,
    snap_to_quarter_turn,
)
from upend.skills.features import Features
from upend.task.goal import Goal
from upend.task.objects import Solid
from upend.task.sides import Side, compute_yaw_rotation, orient_solid

_MAX_FACING_YAW_RAD = np.radians(50)
"""The task's starts are yawed by up to 48 degrees."""
_END_PREFERENCE_RAD = 2 * _MAX_FACING_YAW_RAD - np.pi / 2
"""Selects an end instead of the adjacent long side at every yaw up to `_MAX_FACING_YAW_RAD`."""
_SAME_YAW_RAD = np.radians(3)
_MAX_HEADING_CORRECTION_RAD = np.radians(15)
"""The tracker's frame is a quarter turn of the measurement's, with a heading refined by up to this."""
_MIN_ORIGIN_OFFSET_M = 0.004
"""A smaller offset between the twin's centre and the measured one is measurement error."""


@dataclass(frozen=True)
class TwinSide:
    side: Side
    features: Features
    """In the frame of `side`."""
    description: str


@dataclass(frozen=True, eq=False)
class ObjectTwin:
    """The known shape and mass of the object on the table, with its sides in index order."""

    solid: Solid
    sides: tuple[TwinSide, ...]


@dataclass(frozen=True, eq=False)
class FacingSide:
    """An object in the frame whose -x end faces the wall."""

    index: int | None
    """Among the twin's sides. None without a twin."""
    solid: Solid
    """Determines the trial's force and step limits."""
    bounds: Solid
    """The box or disc that contains everything measured, which the approach must clear."""
    features: Features
    goal: Goal
    side_to_tracked: Array
    """The (4, 4) transform from this frame to the one that the tracker reports."""

    def convert_pose(self, tracked_pose: Array) -> Array:
        """Return the (7,) pose of this frame, given the tracker's."""
        return transform_to_pose(pose_to_transform(tracked_pose) @ self.side_to_tracked)


class _Candidate(NamedTuple):
    side_index: int
    alignment: TwinAlignment
    cell_yaw_rad: float
    """Of the side's frame, in [-pi, pi). It is 0 when the side is parallel to the wall and faces it."""


def _wrap_angle(angle_rad: float) -> float:
    return (angle_rad + np.pi) % (2 * np.pi) - np.pi


def _compute_yaw(transform: Array) -> float:
    return float(np.arctan2(transform[1, 0], transform[0, 0]))


def _create_bounds(measurement: Measurement) -> Solid:
    return Solid("circle" if measurement.is_disc else "box", measurement.size)


def _compute_side_origin(twin: ObjectTwin, candidate: _Candidate) -> Array:
    """Return the (2,) centre of the bounding box in the candidate side's axes, in the measurement's frame."""
    alignment, side_yaw_rad = candidate.alignment, twin.sides[candidate.side_index].side.yaw_rad
    if twin.solid.vertices is None:
        return alignment.origin_m
    vertices_m = twin.solid.vertices[:, :2] @ compute_planar_rotation(side_yaw_rad)
    centre_m = (vertices_m.min(axis=0) + vertices_m.max(axis=0)) / 2
    return alignment.origin_m + compute_planar_rotation(alignment.yaw_rad + side_yaw_rad) @ centre_m


def _make_planar_transform(yaw_rad: float, origin_m: Array | Vector = (0.0, 0.0, 0.0)) -> Array:
    return make_transform(compute_yaw_rotation(yaw_rad).T, origin_m)


def _orient_features(features: Features, oriented: Measurement) -> Features:
    """Return `features` with the geometry of `oriented`. The encoder's outputs are kept."""
    return replace(
        features,
        size_m=oriented.size,
        width_profile_m=tuple(oriented.profile[0].tolist()),
        height_profile_m=tuple(oriented.profile[1].tolist()),
        end_setbacks_m=tuple(measure_end_setbacks(oriented).ravel().tolist()),
    )


def _make_wrong_side_error(twin: ObjectTwin, cause: str, candidates: list[_Candidate]) -> ConflictError:
    side_index, _, cell_yaw_rad = min(candidates, key=lambda candidate: abs(candidate.cell_yaw_rad))
    direction = "clockwise" if cell_yaw_rad > 0 else "anticlockwise"
    return ConflictError(
        "wrong_side",
        f"{cause} Turn side {side_index}, {twin.sides[side_index].description}, toward the wall: "
        f"{np.degrees(abs(cell_yaw_rad)):.0f} degrees {direction}, seen from above.",
    )


class SideFinder:
    """Finds the facing side in the first frame of a trial."""

    def __init__(self, measurement: Measurement, camera_pose: Array, tracked_pose: Array) -> None:
        """Take the (7,) poses, in the cell frame, of the camera and of the object as tracked."""
        assert measurement.object_to_camera is not None
        self._measurement = measurement
        self._tracked_cell_yaw_rad = _compute_yaw(pose_to_transform(tracked_pose))
        measured_cell_yaw_rad = _compute_yaw(pose_to_transform(camera_pose) @ measurement.object_to_camera)
        self._tracked_yaw_rad = snap_to_quarter_turn(
            _wrap_angle(self._tracked_cell_yaw_rad - measured_cell_yaw_rad), _MAX_HEADING_CORRECTION_RAD
        )
        """Of the tracker's frame in the measurement's."""

    def find_measured_side(self, features: Features, end_goal: Goal | None) -> FacingSide:
        """Return the face of the measured bounding box that faces the wall, whether or not it can stand.

        `features` are in the measurement's frame. `end_goal`, if given, applies when that face is an end.
        """
        measurement = self._measurement
        is_end = measurement.is_disc or abs(self._tracked_cell_yaw_rad) <= _MAX_FACING_YAW_RAD
        turn_rad = 0.0 if is_end else -np.copysign(np.pi / 2, self._tracked_cell_yaw_rad)
        yaw_rad = _wrap_angle(self._tracked_yaw_rad + turn_rad)
        oriented = orient_measurement(measurement, yaw_rad)
        if abs(yaw_rad) > _SAME_YAW_RAD and not measurement.is_disc:
            features = _orient_features(features, oriented)
        bounds = _create_bounds(oriented)
        return FacingSide(
            index=None,
            solid=bounds,
            bounds=bounds,
            features=features,
            goal=end_goal if end_goal and is_end else Goal.from_solid(bounds),
            side_to_tracked=_make_planar_transform(turn_rad),
        )

    def find_twin_side(self, twin: ObjectTwin, requested_index: int | None) -> FacingSide:
        """Return the side of `twin` that faces the wall.

        Among sides that look the same, that is `requested_index` or else the lowest index.

        Raises:
            ConflictError: `wrong_side`, if no side faces the wall or the requested one does not.
        """
        if twin.solid.is_disc:
            bounds, (twin_side,) = _create_bounds(self._measurement), twin.sides
            return FacingSide(
                0, twin.solid, bounds, twin_side.features, Goal.from_solid(twin.solid), np.eye(4)
            )
        candidates = self._select_candidates(twin, requested_index)
        side_index, alignment, _ = min(candidates, key=lambda each: (each.side_index, abs(each.cell_yaw_rad)))
        twin_side = twin.sides[side_index]
        solid = orient_solid(twin.solid, twin_side.side)
        yaw_rad = alignment.yaw_rad + twin_side.side.yaw_rad
        # Candidates disagree if they place an unseen part at different ends.
        origin_m = np.mean([_compute_side_origin(twin, candidate) for candidate in candidates], axis=0)
        if np.linalg.norm(origin_m) < _MIN_ORIGIN_OFFSET_M:
            origin_m = np.zeros(2)
        tracked_origin_m = np.append(origin_m @ compute_planar_rotation(self._tracked_yaw_rad), 0)
        return FacingSide(
            index=side_index,
            solid=solid,
            bounds=_create_bounds(orient_measurement(self._measurement, yaw_rad, (origin_m[0], origin_m[1]))),
            features=twin_side.features,
            goal=Goal.from_solid(solid),
            side_to_tracked=_make_planar_transform(yaw_rad - self._tracked_yaw_rad, tracked_origin_m),
        )

    def _select_candidates(self, twin: ObjectTwin, requested_index: int | None) -> list[_Candidate]:
        """Return the allowed sides that are nearest to facing the wall. Several may look alike."""
        measured_cell_yaw_rad = self._tracked_cell_yaw_rad - self._tracked_yaw_rad
        candidates = [
            _Candidate(
                index, alignment, _wrap_angle(measured_cell_yaw_rad + alignment.yaw_rad + each.side.yaw_rad)
            )
            for alignment in align_twin(twin.solid, self._measurement)
            for index, each in enumerate(twin.sides)
        ]
        allowed = [each for each in candidates if requested_index in (None, each.side_index)]

        def rank_candidate(candidate: _Candidate) -> float:
            side_yaw_rad = twin.sides[candidate.side_index].side.yaw_rad
            return abs(candidate.cell_yaw_rad) - _END_PREFERENCE_RAD * abs(np.cos(side_yaw_rad))

        if facing := [each for each in allowed if abs(each.cell_yaw_rad) <= _MAX_FACING_YAW_RAD]:
            max_rank = min(map(rank_candidate, facing)) + _SAME_YAW_RAD
            return [each for each in facing if rank_candidate(each) <= max_rank]
        cause = "The object cannot stand on the face that is toward the wall."
        if requested_index is not None:
            cause = f"The request names side {requested_index}, which does not face the wall."
        raise _make_wrong_side_error(twin, cause, allowed)
