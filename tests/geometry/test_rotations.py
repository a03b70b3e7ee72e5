"""Quaternion arithmetic, against scipy."""

import pytest
from scipy.spatial.transform import Rotation

from upend.geometry.rotations import compute_axes, multiply_quaternions, rotation_vector_to_quaternion


def test_quaternion_product_matches_scipy():
    first, second = (Rotation.random(100, rng=seed) for seed in (0, 1))
    product = multiply_quaternions(
        first.as_quat(scalar_first=True), rotation_vector_to_quaternion(second.as_rotvec())
    )
    assert compute_axes(product) == pytest.approx((first * second).as_matrix().transpose(0, 2, 1))
