"""The geometric check of a camera's view of a pivot."""

import pytest

from upend.perception.tracking.poses import compute_look_at_pose, transform_to_pose
from upend.perception.tracking.rig import D435_COLOUR_INTRINSICS, Rig
from upend.perception.tracking.visibility import check_visibility


@pytest.mark.parametrize("size_m", [(0.12, 0.08, 0.035), (0.185, 0.15, 0.025), (0.06, 0.04, 0.01)])
def test_recommended_camera_passes_at_every_angle(size_m):
    problems = [
        (sample.rise_deg, sample.problem)
        for sample in check_visibility(Rig(), D435_COLOUR_INTRINSICS, size_m)
    ]
    assert problems == [(rise_deg, None) for rise_deg in range(0, 91, 10)]


@pytest.mark.parametrize(
    ("camera_position", "target", "rise_deg", "expected_text"),
    [
        pytest.param((0.1, -0.01, 0.5), (0.1, 0, 0), 0, "out of sight", id="overhead"),
        pytest.param((0.5, 0, 0.4), (0.05, 0, 0), 40, "of the object shows", id="behind the gripper"),
        pytest.param((0.18, -0.3, 0.31), (0.17, -0.15, 0), 90, "of the object shows", id="aimed short"),
        pytest.param((-0.1, -0.3, 0.3), (0.1, 0, 0), 0, "of the object shows", id="behind the wall"),
        pytest.param((0.1, -0.4, 0.1), (0.1, 0, 0.05), 0, "too low", id="low"),
        pytest.param((0.2, -0.6, 0.74), (0.1, 0, 0), 0, "pixels", id="far"),
    ],
)
def test_misplaced_camera_is_reported_with_cause(camera_position, target, rise_deg, expected_text):
    samples = check_visibility(
        Rig(transform_to_pose(compute_look_at_pose(camera_position, target))), D435_COLOUR_INTRINSICS
    )
    assert expected_text in samples[rise_deg // 10].problem
