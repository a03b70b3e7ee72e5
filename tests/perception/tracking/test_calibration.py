"""Calibration of the camera, table and wall from rendered views of the gripper's tag."""

import numpy as np
import pytest

from upend.errors import InvalidInputError
from upend.geometry.rotations import normalize_vectors
from upend.perception.tracking.calibration import CALIBRATION_CONFIGURATIONS, calibrate_cell
from upend.perception.tracking.poses import (
    compute_look_at_pose,
    invert_transform,
    make_transform,
    matrix_to_rotation_vector,
    pose_to_transform,
    rotation_vector_to_matrix,
    transform_to_pose,
)
from upend.perception.tracking.rig import D435_COLOUR_INTRINSICS, Hand, Rig, TagSpec
from upend.perception.tracking.trackers import make_tracker
from upend.perception.tracking.visibility import check_visibility


def render_views(scene, configurations=CALIBRATION_CONFIGURATIONS):
    """Clear the table and render the gripper at each (x, y, z, pitch)."""
    scene.remove_object()
    views = []
    for configuration in configurations:
        scene.set_gripper_pose(*configuration)
        views.append(scene.render_view())
    return views


def transform_hands(views, transform):
    """Return `views` as an arm would report them if its frame were off by `transform`."""
    return [
        (frame, Hand(transform_to_pose(transform @ pose_to_transform(hand.pose)))) for frame, hand in views
    ]


def compute_pose_errors(actual, expected):
    """Return the distance in millimetres and the angle in degrees between two (7,) poses."""
    difference = invert_transform(pose_to_transform(actual)) @ pose_to_transform(expected)
    angle_rad = np.linalg.norm(matrix_to_rotation_vector(difference[:3, :3]))
    return np.linalg.norm(difference[:3, 3]) * 1000, np.degrees(angle_rad)


def assert_rejected(views, expected_code):
    with pytest.raises(InvalidInputError) as caught:
        calibrate_cell(views, Rig())
    assert caught.value.code == expected_code


@pytest.fixture(scope="module")
def views(make_scene):
    """The standard calibration views, from the recommended camera."""
    return render_views(make_scene())


@pytest.mark.parametrize("seed", range(4))
def test_calibration_recovers_camera_displaced_by_30_mm_and_5_degrees(make_scene, seed):
    axis, direction = normalize_vectors(np.random.default_rng(seed).normal(size=(2, 3)))
    true_pose = transform_to_pose(
        pose_to_transform(Rig().camera)
        @ make_transform(rotation_vector_to_matrix(axis * np.radians(5)), direction * 0.03)
    )
    # The tag is also 4 mm from its configured position.
    scene = make_scene(rig=Rig(true_pose, TagSpec(gripper_position_m=(0.003, -0.03, 0.1025))))
    result = calibrate_cell(render_views(scene), Rig())
    for pose in (result.camera_pose, result.camera_pose_in_cell):
        error_mm, error_deg = compute_pose_errors(pose, true_pose)
        assert error_mm < 2
        assert error_deg < 0.3
    assert result.wall_height_m == pytest.approx(0.1, abs=0.006)
    assert 0 < max(result.camera_residual_m, result.table_residual_m, result.wall_residual_m) < 0.001


def test_calibration_recovers_displaced_table_and_wall(views):
    cell_to_nominal = make_transform(rotation_vector_to_matrix((0.01, -0.015, 0.04)), (0.02, 0, -0.012))
    result = calibrate_cell(transform_hands(views, cell_to_nominal), Rig())
    assert max(compute_pose_errors(result.cell_pose, transform_to_pose(cell_to_nominal))) < 1.5
    assert max(compute_pose_errors(result.camera_pose_in_cell, Rig().camera)) < 1.5


def test_calibration_rejects_too_few_views(views):
    assert_rejected(views[:3], "gripper_tag_unseen")


def test_calibration_rejects_frames_paired_with_wrong_gripper_poses(views):
    frames, hands = zip(*views, strict=True)
    assert_rejected(list(zip(frames, hands[1:] + hands[:1], strict=True)), "views_disagree")


def test_calibration_rejects_collinear_views(make_scene):
    configurations = [(x, -0.05, 0.06, 1.0) for x in (0.06, 0.1, 0.14, 0.18)]
    assert_rejected(render_views(make_scene(), configurations), "poor_views")


def test_calibration_rejects_wall_far_from_nominal_origin(views):
    assert_rejected(transform_hands(views, make_transform(np.eye(3), (0.2, 0, 0))), "no_wall")


def test_camera_on_positive_y_side_is_supported(make_scene):
    rig = Rig(
        transform_to_pose(compute_look_at_pose((0.18, 0.3, 0.31), (0.17, 0, -0.02))),
        TagSpec(gripper_position_m=(0, 0.03, 0.1)),
    )
    scene = make_scene(rig=rig)
    assert not any(sample.problem for sample in check_visibility(rig, D435_COLOUR_INTRINSICS))
    assert max(scene.compute_errors(make_tracker("apriltag", rig).start(*scene.render_view()))) < 1
    assert max(compute_pose_errors(calibrate_cell(render_views(scene), rig).camera_pose, rig.camera)) < 2
