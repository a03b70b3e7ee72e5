"""The pivot task's reward, tilt and action limits, against scipy."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from upend.task import compliance
from upend.task.goal import compute_tilt
from upend.task.reward import compute_rotation_reward

UPRIGHT = Rotation.from_euler("y", -90, degrees=True)
FALSE = np.array(False)
TRUE = np.array(True)


def to_quaternion(rotation):
    return rotation.as_quat(scalar_first=True)


def test_reward_is_right_angle_minus_geodesic_distance():
    rotations = Rotation.random(100, rng=0)
    distances_rad = (UPRIGHT * rotations.inv()).magnitude()
    assert compute_rotation_reward(to_quaternion(rotations), FALSE, FALSE) == pytest.approx(
        np.pi / 2 - distances_rad
    )


@pytest.mark.parametrize(("axis", "is_disc", "is_rod"), [("z", TRUE, FALSE), ("x", FALSE, TRUE)])
def test_symmetric_object_is_rewarded_for_nearest_equivalent_goal(axis, is_disc, is_rod):
    symmetry_rotations = Rotation.from_euler(axis, np.linspace(0, 2 * np.pi, 2000)[:, None])
    for rotation in Rotation.random(10, rng=0):
        best_reward = compute_rotation_reward(
            to_quaternion(rotation * symmetry_rotations), FALSE, FALSE
        ).max()
        assert compute_rotation_reward(
            to_quaternion(rotation * symmetry_rotations), is_disc, is_rod
        ) == pytest.approx(best_reward, abs=1e-3)


def test_tilt_ignores_yaw_and_disc_roll():
    leaning = Rotation.from_euler("yz", [-82, 130], degrees=True)
    rolled = leaning * Rotation.from_euler("z", 2.0)
    up = np.array([[1.0, 0, 0]])
    assert np.degrees(compute_tilt(to_quaternion(leaning), up, FALSE)) == pytest.approx(8)
    assert np.degrees(compute_tilt(to_quaternion(rolled), up, TRUE)) == pytest.approx(8)
    assert np.degrees(compute_tilt(to_quaternion(UPRIGHT.inv()), up, FALSE)) == pytest.approx(180)


def test_target_is_clipped_to_action_limits():
    gripper_state = np.array([[0.1, 0, 0.02, np.radians(84), 0.06]])
    assert compliance.compute_target(gripper_state, np.full((1, 5), 7.0))[0] == pytest.approx(
        [0.125, 0.025, 0.045, np.radians(85), 0.068]
    )
