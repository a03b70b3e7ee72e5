"""Whether an object stands on its -x end, found by releasing it there in simulation."""

from dataclasses import replace

import mujoco
import numpy as np

from upend.common.arrays import Array
from upend.geometry.rotations import compute_axes, multiply_quaternions, rotation_vector_to_quaternion
from upend.sim.solids import TIMESTEP_S, add_hull, create_table_spec
from upend.task.goal import MAX_STANDING_LEAN_RAD, X_AXIS, Goal
from upend.task.objects import Solid

RECOVERY_TILT_RAD = np.radians(2)
"""A standing object recovers from this tilt in each direction. No robot could leave it in a finer balance."""
_MAX_CANDIDATE_FACET_COUNT = 3
_SETTLING_TIME_S = 1.5
_SETTLING_CHECK_COUNT = 10
_MAX_REST_SPEED = 1e-3
"""In m/s and rad/s."""


def _compute_quaternion_to_vertical(direction: Array) -> Array:
    """Return the rotation that turns a unit `direction` of the object frame upward."""
    axis = np.cross(direction, (0, 0, 1))
    return rotation_vector_to_quaternion(axis / np.linalg.norm(axis) * np.arccos(direction[2]))


class SettlingSimulator:
    """An object alone on the table. An "up" is the world's vertical as a unit vector in the object frame."""

    def __init__(self, solid: Solid) -> None:
        spec = create_table_spec()
        body = spec.worldbody.add_body()
        body.add_freejoint()
        add_hull(spec, body, solid)
        self._solid = solid
        self._model = spec.compile()
        self._data = mujoco.MjData(self._model)

    def release_object(self, quaternion: Array) -> Array:
        """Release the object just touching the table, and return its up once it has settled or toppled."""
        solid, up = self._solid, compute_axes(quaternion)[:, 2]
        height_m = np.abs(up) @ solid.size / 2 if solid.vertices is None else -(solid.vertices @ up).min()
        mujoco.mj_resetData(self._model, self._data)
        self._data.qpos = (0, 0, height_m, *quaternion)
        ups = []
        for _ in range(_SETTLING_CHECK_COUNT):
            mujoco.mj_step(
                self._model, self._data, round(_SETTLING_TIME_S / _SETTLING_CHECK_COUNT / TIMESTEP_S)
            )
            ups.append(compute_axes(self._data.qpos[3:])[:, 2])
            is_at_rest = np.abs(self._data.qvel).max() < _MAX_REST_SPEED
            if is_at_rest or self.is_leaning(ups[-1], 2 * MAX_STANDING_LEAN_RAD):
                return ups[-1]
        # It is still rocking, about the pose in which it will rest.
        mean_up = np.mean(ups[_SETTLING_CHECK_COUNT // 2 :], axis=0)
        return mean_up / np.linalg.norm(mean_up)

    def is_leaning(self, up: Array, angle_rad: float = MAX_STANDING_LEAN_RAD) -> bool:
        """Return whether the x axis, or a disc's plane, is over `angle_rad` from vertical."""
        return bool(abs(up[2]) > np.sin(angle_rad) if self._solid.is_disc else up[0] < np.cos(angle_rad))

    def can_recover(self, up: Array) -> bool:
        """Return whether the object still stands after a small tilt from `up` in each of four directions.

        It may settle on a neighbouring facet of the same face, since each of those is upright.
        """
        tilt_axes = np.array([[1.0, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0]])
        resting_quaternion = _compute_quaternion_to_vertical(up)
        return not any(
            self.is_leaning(self.release_object(multiply_quaternions(tilt, resting_quaternion)))
            for tilt in rotation_vector_to_quaternion(RECOVERY_TILT_RAD * tilt_axes)
        )


def _list_candidate_ups(solid: Solid) -> list[Array]:
    """Return the x axis, then the up of each facet of the end on which the hull rests by itself."""
    return [
        X_AXIS,
        *Goal.from_solid(replace(solid, up=(1.0, 0.0, 0.0))).up_directions[
            1 : 1 + _MAX_CANDIDATE_FACET_COUNT
        ],
    ]


def _has_restoring_torque(solid: Solid, up: Array) -> bool:
    """Return whether gravity turns a hull back toward `up` when it is held at each of four small tilts."""
    assert solid.vertices is not None
    offsets_m = solid.vertices - solid.centre_of_mass_m
    horizontal_axes = compute_axes(_compute_quaternion_to_vertical(up))[:, :2].T
    cos, sin = np.cos(RECOVERY_TILT_RAD), np.sin(RECOVERY_TILT_RAD)
    for direction in (*horizontal_axes, *-horizontal_axes):
        contact_m = offsets_m[(offsets_m @ (cos * up + sin * direction)).argmin()]
        # The centre of mass must still be rising as the tilt grows.
        if contact_m @ (cos * direction - sin * up) >= 0:
            return False
    return True


def find_resting_up(solid: Solid, *, is_quasi_static: bool = False) -> Array | None:
    """Return the direction of the object frame that points up while it stands, or None if it cannot stand.

    With `is_quasi_static`, which requires a hull, it is lowered from the tilt instead of being released, so
    that it cannot rock past its rest pose and topple the other way.
    """
    simulator = SettlingSimulator(solid)
    for candidate_up in _list_candidate_ups(solid):
        up = simulator.release_object(_compute_quaternion_to_vertical(candidate_up))
        if simulator.is_leaning(up):
            continue
        if _has_restoring_torque(solid, up) if is_quasi_static else simulator.can_recover(up):
            return up
    return None


def can_stand(solid: Solid) -> bool:
    return find_resting_up(solid) is not None
