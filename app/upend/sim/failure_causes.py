"""The physical cause of a simulated trial's failure, from its trajectory and its true initial state."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from upend.common.arrays import Array
from upend.common.enums import FailureCause
from upend.geometry.parts import HullPart
from upend.geometry.rotations import compute_axes, norm
from upend.skills.rollout import POLICY_ERROR, TrajectoryArrays, TrialResult
from upend.task.episode import EpisodeBatch
from upend.task.goal import MAX_STANDING_LEAN_RAD, MAX_UPRIGHT_TILT_RAD
from upend.task.initial_state import InitialState
from upend.task.objects import Solid, compute_half_extents
from upend.task.pivot import MIN_FALLEN_TILT_RAD, PivotEpisodeBatch
from upend.task.retrieval import RetrievalEpisodeBatch

_CAUSES_BY_REASON = {
    POLICY_ERROR: FailureCause.POLICY_FAULT,
    "invalid_action": FailureCause.POLICY_FAULT,
    "unstable": FailureCause.UNSTABLE_SIMULATION,
    "over_force": FailureCause.IMPACT,
    "over_wall": FailureCause.OVER_WALL,
}
_RELEASE_STAGES = (b"withdraw", b"hold")
_GRAVITY_M_PER_S2 = 9.81

_UPRIGHT_TILT_DEG = np.degrees(MAX_UPRIGHT_TILT_RAD)
_STANDING_TILT_DEG = np.degrees(MAX_STANDING_LEAN_RAD)
_FALLEN_TILT_DEG = np.degrees(MIN_FALLEN_TILT_RAD)
_MIN_LIFT_DEG = 15.0
"""A rise below this is rocking or a bounce. A fall of this much from the peak is a drop."""
_MIN_SIDEWAYS_ANGLE_RAD = np.radians(35)
_MIN_SIDEWAYS_TURN_RAD = np.radians(5)
_MAX_ROD_ASPECT_RATIO = 1.2
_MIN_SIDEWAYS_TRAVEL_M = 0.02
_MAX_WALL_GAP_M = 0.01

_RECENT_STEP_COUNT = 5
"""The steps at the end of the policy's control over which progress and force are measured."""
_RELEASE_FRAME_COUNT = 3
"""A policy decides to release on an earlier observation, and takes one more action."""
_MIN_RECENT_RISE_DEG = 2.0
_MIN_RECENT_ADVANCE_M = 0.005
_MIN_CONTACT_FORCE_N = 0.1
_MIN_JAM_FORCE_FRACTION = 0.25
_MAX_JAM_ROTATION_DEG = 5.0

_MAX_LOAD_RATIO = 0.6
"""The rest of the gripper's capacity goes to friction at the wall and to the arm's damper."""
_MIN_SLIP_DISTANCE_M = 0.005

_PROBE_SPACING_M = 0.001
_MAX_STRIP_FRACTION = 0.4
_MAX_CONTACT_DISTANCE_M = 0.01
"""How far a surface may be from the middle of the fingertip and still be the one that it touches."""
_MAX_FACE_SLOPE_RAD = np.radians(30)
"""From vertical. On a face that slopes more, pressing uses most of the friction cone and leaves no lift."""
_MIN_FACE_HEIGHT_M = 0.005
"""About the thickness of a finger."""


@dataclass(frozen=True)
class _Motion:
    """The true state in each frame of one object's attempt, up to the policy's last action."""

    tilt_deg: Array
    force_n: Array
    """The magnitude of the wrist force."""
    object_pose: Array
    object_axes: Array
    """(n, 3, 3), with the object's axes as rows."""
    fingertip_m: Array
    """(n, 3) in the world frame."""

    @classmethod
    def from_frames(cls, frames: TrajectoryArrays, max_step_count: int) -> Self:
        # Only the last round of a repeated task has failed, and it had `max_step_count` steps.
        indices = np.flatnonzero(~np.isin(frames["skill"], _RELEASE_STAGES))[-max_step_count - 1 :]
        if indices[0] > 0:
            indices = indices[1:]
        object_pose = frames["object_pose"][indices].astype(float)
        return cls(
            tilt_deg=frames["tilt_deg"][indices],
            force_n=norm(frames["force_n"][indices]),
            object_pose=object_pose,
            object_axes=compute_axes(object_pose[:, 3:]),
            fingertip_m=frames["gripper_pose"][indices, :3],
        )

    @property
    def rise_deg(self) -> Array:
        return self.tilt_deg[0] - self.tilt_deg

    @property
    def is_in_contact(self) -> Array:
        return self.force_n > _MIN_CONTACT_FORCE_N

    @property
    def fingertip_offset_m(self) -> Array:
        """(n, 3) from the object's centre, along the world axes."""
        return self.fingertip_m - self.object_pose[:, :3]


def _compute_recent_change(values: Array) -> float:
    recent_values = values[-_RECENT_STEP_COUNT - 1 :]
    return float(recent_values[-1] - recent_values[0])


def _compute_half_extents(motion: _Motion, solid: Solid) -> Array:
    return compute_half_extents(motion.object_pose[:, 3:], np.array([solid.size]), np.array([solid.is_disc]))


def _compute_load_ratio(initial_state: InitialState) -> float:
    """Return the force needed to start moving the object, as a fraction of what the gripper can apply.

    It is the larger of two ratios: sliding against the table's friction, and raising the far end. The lift
    balances the moments of the weight and of the table's friction about the near end's lower edge, and is
    carried by the finger's friction.
    """
    solid, force_limit_n = initial_state.solid, initial_state.conditions.limits.force_n
    length_m, _, height_m = solid.size
    weight_n = initial_state.mass_kg * _GRAVITY_M_PER_S2
    far_end_share = 0.5 + (solid.centre_of_mass_m[0] + initial_state.mass_shift_m) / length_m
    sliding_force_n = initial_state.table_friction * weight_n
    lift_n = far_end_share * weight_n + (1 - far_end_share) * sliding_force_n * height_m / length_m
    max_lift_n = force_limit_n * np.clip(initial_state.finger_friction, 1e-6, 1)
    return float(max(sliding_force_n / force_limit_n, lift_n / max_lift_n))


def _probe_far_end(part: HullPart, origins_m: Array) -> tuple[Array, Array]:
    """Cast a ray along -x through each of (n, 2) (y, z) `origins_m`.

    Returns:
        The x at which each ray enters `part`, or -inf if it misses, and the z component of the normal there.
    """
    from scipy.spatial import ConvexHull

    planes = ConvexHull(part.vertices_m, qhull_options="QJ").equations
    normal_x = np.where(np.abs(planes[:, 0]) < 1e-9, 1e-9, planes[:, 0])
    crossings_m = -(origins_m @ planes[:, 1:3].T + planes[:, 3]) / normal_x
    entries_m = np.where(normal_x > 0, crossings_m, np.inf)
    entry_m, exit_m = entries_m.min(axis=1), np.where(normal_x < 0, crossings_m, -np.inf).max(axis=1)
    return np.where(entry_m >= exit_m, entry_m, -np.inf), planes[entries_m.argmin(axis=1), 2]


def _measure_face_height_m(solid: Solid, contact_m: Array) -> float:
    """Return the height of the steep surface around `contact_m`, an (x, y) point of the object frame."""
    length_m, width_m, height_m = solid.size
    if solid.vertices is None:
        return height_m
    levels_m = np.arange(_PROBE_SPACING_M / 2, height_m, _PROBE_SPACING_M) - height_m / 2
    strip_m = np.clip(contact_m[1], -_MAX_STRIP_FRACTION * width_m, _MAX_STRIP_FRACTION * width_m)
    origins_m = np.column_stack([np.full(len(levels_m), strip_m), levels_m])
    hits = np.array([_probe_far_end(part, origins_m) for part in solid.parts if isinstance(part, HullPart)])
    surface_x_m, normal_z = hits[hits[:, 0].argmax(axis=0), :, np.arange(len(levels_m))].T
    contact_x_m = np.clip(surface_x_m.max(), -length_m / 2, contact_m[0])
    is_near_contact = np.abs(surface_x_m - contact_x_m) < _MAX_CONTACT_DISTANCE_M
    return float(np.sum(is_near_contact & (normal_z < np.sin(_MAX_FACE_SLOPE_RAD))) * _PROBE_SPACING_M)


def _lacks_surface(motion: _Motion, solid: Solid) -> bool:
    """Test the far end where the fingertip first pressed, or its tip if the fingertip passed untouched."""
    fingertip_m = np.einsum("nij,nj->ni", motion.object_axes, motion.fingertip_offset_m)
    if solid.is_disc:  # its x axis may point anywhere, and its rim is the same all round
        fingertip_m[:, 0], fingertip_m[:, 1] = np.hypot(*fingertip_m[:, :2].T), 0
    half_size_m = np.divide(solid.size, 2)
    is_at_object = (np.abs(fingertip_m) < half_size_m + _MAX_CONTACT_DISTANCE_M).all(axis=1)
    if not is_at_object.any():
        return False
    is_pressing = is_at_object & motion.is_in_contact
    if is_pressing.any():
        contact_m = np.median(fingertip_m[is_pressing][:_RECENT_STEP_COUNT, :2], axis=0)
    else:
        contact_m = np.array([half_size_m[0], fingertip_m[is_at_object.argmax(), 1]])
    return _measure_face_height_m(solid, contact_m) < _MIN_FACE_HEIGHT_M


def _has_rolled_away(motion: _Motion, solid: Solid) -> bool:
    """Return whether the object ended turned out of the pivot's plane, or displaced from the fingertip."""
    length_axes, width_axes, height_axes = motion.object_axes[[0, -1]].swapaxes(0, 1)
    _, width_m, height_m = solid.size
    if solid.is_disc:
        sideways_sines = np.abs(height_axes[:, 1])
    else:  # rolling about its length changes nothing for an object with a round or square section
        is_wide = width_m > _MAX_ROD_ASPECT_RATIO * height_m
        sideways_sines = np.maximum(np.abs(length_axes[:, 1]), np.abs(width_axes[:, 2]) * is_wide)
    initial_angle_rad, final_angle_rad = np.arcsin(sideways_sines.clip(max=1))
    is_sideways = final_angle_rad > _MIN_SIDEWAYS_ANGLE_RAD
    if abs(motion.object_pose[-1, 1] - motion.object_pose[0, 1]) < _MIN_SIDEWAYS_TRAVEL_M:
        # A trial may start with more yaw than `_MIN_SIDEWAYS_ANGLE_RAD`.
        return bool(is_sideways and final_angle_rad - initial_angle_rad > _MIN_SIDEWAYS_TURN_RAD)
    half_width_m = _compute_half_extents(motion, solid)[-1, 1]
    return bool(is_sideways or abs(motion.fingertip_offset_m[-1, 1]) > half_width_m)


def _has_slid_off(motion: _Motion, solid: Solid) -> bool:
    """Return whether the fingertip pressed on the far end, and then passed its top edge or a side edge."""
    offset_m, extents_m = motion.fingertip_offset_m, _compute_half_extents(motion, solid)
    is_within_outline = (np.abs(offset_m[:, 1:]) < extents_m[:, 1:]).all(axis=1)
    has_pressed = np.logical_or.accumulate(motion.is_in_contact & is_within_outline)
    has_advanced = offset_m[:, 0] < extents_m[:, 0] - _MIN_SLIP_DISTANCE_M
    is_clear = (np.abs(offset_m[:, 1:]) > extents_m[:, 1:] + _MIN_SLIP_DISTANCE_M).any(axis=1)
    return bool((has_pressed & ~is_within_outline & (has_advanced | is_clear)).any())


def _is_still_rising(motion: _Motion) -> bool:
    """Return whether the object is rising above every earlier attempt, or the first approach is under way."""
    rise_deg = motion.rise_deg
    if _compute_recent_change(rise_deg) > _MIN_RECENT_RISE_DEG:
        return bool(rise_deg[-1] > rise_deg.max() - _MIN_RECENT_RISE_DEG)
    fingertip_x_m = motion.fingertip_m[:, 0]
    return bool(
        _compute_recent_change(fingertip_x_m) < -_MIN_RECENT_ADVANCE_M
        and fingertip_x_m[-1] == fingertip_x_m.min()
        and rise_deg.max() < _MIN_RECENT_RISE_DEG
        and motion.fingertip_offset_m[-1, 0] > 0
        and abs(motion.fingertip_offset_m[-1, 2]) < motion.object_pose[-1, 2] + _MIN_SLIP_DISTANCE_M
    )


def _is_jammed(motion: _Motion, force_limit_n: float) -> bool:
    is_stalled = abs(_compute_recent_change(motion.tilt_deg)) < _MAX_JAM_ROTATION_DEG
    recent_force_n = np.median(motion.force_n[-_RECENT_STEP_COUNT:])
    return bool(is_stalled and recent_force_n > _MIN_JAM_FORCE_FRACTION * force_limit_n)


def _classify_incomplete_pivot(
    motion: _Motion, initial_state: InitialState, has_timed_out: bool
) -> FailureCause:
    """Return the cause for an object that the policy did not bring near upright."""
    solid, rise_deg = initial_state.solid, motion.rise_deg
    was_lifted = rise_deg.max() > _MIN_LIFT_DEG
    is_progressing = _is_still_rising(motion)
    if is_progressing and was_lifted:
        return FailureCause.STILL_RISING if has_timed_out else FailureCause.GAVE_UP
    if not was_lifted and motion.is_in_contact.any() and _compute_load_ratio(initial_state) > _MAX_LOAD_RATIO:
        return FailureCause.TOO_HEAVY
    if _has_rolled_away(motion, solid):
        return FailureCause.ROLLED_AWAY
    if not was_lifted and _lacks_surface(motion, solid):
        return FailureCause.NO_SURFACE
    if is_progressing:
        return FailureCause.STILL_RISING if has_timed_out else FailureCause.GAVE_UP
    was_dropped = (np.maximum.accumulate(rise_deg) - rise_deg).max() > _MIN_LIFT_DEG
    if was_dropped or (not was_lifted and _has_slid_off(motion, solid)):
        return FailureCause.FINGER_SLIPPED
    if _is_jammed(motion, initial_state.conditions.limits.force_n):
        return FailureCause.JAMMED
    return FailureCause.GAVE_UP


def _classify_pivot(result: TrialResult, motion: _Motion, initial_state: InitialState) -> FailureCause:
    has_timed_out = result.steps >= initial_state.conditions.limits.step_count
    final_pose = result.frames["object_pose"][-1]
    if final_pose[0] < 0:
        return FailureCause.OVER_WALL
    # A disc can pass through upright between two frames, and land on its other face.
    has_flipped = initial_state.solid.is_disc and compute_axes(final_pose[3:])[2, 2] < 0
    was_upright = result.frames["tilt_deg"].min() <= _UPRIGHT_TILT_DEG or has_flipped
    if has_timed_out and not was_upright and _is_still_rising(motion):
        return _classify_incomplete_pivot(motion, initial_state, has_timed_out)
    if result.final_tilt_deg <= (_FALLEN_TILT_DEG if was_upright else _STANDING_TILT_DEG):
        return FailureCause.LEFT_LEANING
    was_released_standing = motion.tilt_deg[-_RELEASE_FRAME_COUNT:].min() <= _STANDING_TILT_DEG
    if was_upright or (was_released_standing and not has_timed_out):
        return FailureCause.TOPPLED_ON_RELEASE
    return _classify_incomplete_pivot(motion, initial_state, has_timed_out)


def _classify_retrieval(motion: _Motion, initial_state: InitialState) -> FailureCause:
    """Return the cause for a chain that timed out, from the furthest stage that the object reached."""
    wall_gap_m, _, clearance_m = (
        motion.object_pose[:, :3] - _compute_half_extents(motion, initial_state.solid)
    ).T
    if motion.tilt_deg[-1] <= _UPRIGHT_TILT_DEG or clearance_m.max() > _MAX_WALL_GAP_M:
        return FailureCause.GRASP_FAILED
    if motion.tilt_deg.min() <= _UPRIGHT_TILT_DEG:
        return FailureCause.TOPPLED_ON_RELEASE
    if wall_gap_m.min() > _MAX_WALL_GAP_M:
        is_too_heavy = motion.is_in_contact.any() and _compute_load_ratio(initial_state) > 1
        return FailureCause.TOO_HEAVY if is_too_heavy else FailureCause.PUSH_FAILED
    return _classify_incomplete_pivot(motion, initial_state, has_timed_out=True)


def classify_failure(
    result: TrialResult, initial_state: InitialState, episodes: EpisodeBatch
) -> FailureCause | None:
    """Return why `result`, a trial of `episodes`, failed. `initial_state` is that of its last round.

    Returns:
        None on success, and where a plugin's task failed by a rule of its own, whose goal is unknown here.
    """
    if result.failure_reason is None:
        return None
    if cause := _CAUSES_BY_REASON.get(result.failure_reason.rpartition(":")[2]):
        return cause
    motion = _Motion.from_frames(result.frames, initial_state.conditions.limits.step_count)
    if isinstance(episodes, RetrievalEpisodeBatch):
        return _classify_retrieval(motion, initial_state)
    if isinstance(episodes, PivotEpisodeBatch):
        return _classify_pivot(result, motion, initial_state)
    return None
