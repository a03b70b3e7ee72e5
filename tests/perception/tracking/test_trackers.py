"""Both trackers on rendered frames."""

import importlib.util
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from tests.support.paths import ROOT
from upend.emulator.camera.renderer import Renderer
from upend.errors import InvalidInputError
from upend.geometry.rotations import compute_axes
from upend.perception.tracking.poses import make_transform, pose_to_transform, transform_to_pose
from upend.perception.tracking.rig import Hand, Rig, TagSpec
from upend.perception.tracking.track import TRACKER_NAMES, Track, Tracker
from upend.perception.tracking.trackers import make_tracker, measure_cell_object
from upend.task.grippers import WSG32
from upend.task.irregular import create_bottle
from upend.task.objects import Solid

for_each_tracker = pytest.mark.parametrize("tracker_name", TRACKER_NAMES)


@pytest.fixture(scope="module")
def run_tracked_trial(bundle):
    """`run_tracked_trial(solid, tracker_name, task)` runs the benchmark's closed-loop trial with seed 0."""
    spec = importlib.util.spec_from_file_location("tracking_benchmark", ROOT / "benchmarks" / "tracking.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return lambda solid, tracker_name, task: module.run_tracked_trial(solid, tracker_name, 0, bundle, task)


def start_tracker(scene, tracker_name) -> tuple[Tracker, Track]:
    tracker = make_tracker(tracker_name, scene.rig)
    return tracker, tracker.start(*scene.render_view())


def render_without_depth(scene):
    frame, hand = scene.render_view()
    return replace(frame, depth=np.zeros_like(frame.depth)), hand


def assert_start_rejected(scene, expected_code, tracker_name="markerless", rig=None, is_covered=False):
    with pytest.raises(InvalidInputError) as caught:
        make_tracker(tracker_name, rig or scene.rig).start(*scene.render_view(is_covered))
    assert caught.value.code == expected_code


@for_each_tracker
@pytest.mark.parametrize(
    "solid",
    [
        pytest.param(Solid("box", (0.18, 0.14, 0.03), 0.3), id="large box"),
        pytest.param(Solid("box", (0.064, 0.036, 0.01), 0.02), id="thin box"),
        pytest.param(Solid("cylinder", (0.063, 0.016, 0.016), 0.02), id="rod"),
        pytest.param(Solid("circle", (0.13, 0.13, 0.018), 0.15), id="disc"),
        pytest.param(Solid("peg", (0.07, 0.023, 0.023), 0.04), id="peg"),
        pytest.param(create_bottle((0.16, 0.07, 0.04), 0.3), id="bottle"),
    ],
)
def test_closed_loop_pivot_succeeds_and_is_scored_correctly(run_tracked_trial, solid, tracker_name):
    result = run_tracked_trial(solid, tracker_name, "pivot")
    assert (result.failure, result.is_scored_correctly) == ("", True)
    assert max(result.position_errors_m) < 0.005
    assert max(result.axis_errors_deg) < 2.5
    assert any(result.has_tag) == (tracker_name == "apriltag")


@for_each_tracker
def test_tracker_follows_box_through_retrieval(run_tracked_trial, tracker_name):
    result = run_tracked_trial(Solid("box", (0.165, 0.11, 0.034), 0.25), tracker_name, "retrieve")
    assert result.position_errors_m[-1] < 0.005
    assert max(result.position_errors_m) < 0.015
    assert max(result.axis_errors_deg) < 2


@for_each_tracker
@pytest.mark.parametrize(("yaw_deg", "expected_yaw_deg"), [(25, 25), (205, 25), (-60, -60)])
def test_object_frame_is_centred_with_x_along_length_away_from_wall(
    make_scene, tracker_name, yaw_deg, expected_yaw_deg
):
    scene = make_scene(Solid("peg", (0.12, 0.035, 0.035)))
    scene.set_object_pose(0.13, -0.03, yaw_deg)
    tracker, track = start_tracker(scene, tracker_name)
    yaw_rad = np.radians(expected_yaw_deg)
    expected_x_and_z = np.array([[np.cos(yaw_rad), np.sin(yaw_rad), 0], [0, 0, 1]])
    assert compute_axes(track.pose[3:])[[0, 2]] == pytest.approx(expected_x_and_z, abs=0.03)
    assert track.pose[:3] == pytest.approx(scene.object_pose[:3], abs=0.002)
    assert tracker.measurement.size == pytest.approx(scene.solid.size, abs=0.003)


@for_each_tracker
def test_tracker_reports_loss_after_half_a_second_of_occlusion(make_scene, tracker_name):
    scene = make_scene()
    tracker, first = start_tracker(scene, tracker_name)
    tracks = [tracker.update(*scene.render_view(is_covered=True)) for _ in range(7)]
    assert [track.unseen for track in tracks] == pytest.approx(np.arange(1, 8) / 10)
    # The fifth frame is exactly at the limit, where rounding decides.
    assert [track.lost for track in tracks[:4] + tracks[5:]] == [False] * 4 + [True] * 2
    assert all(track.confidence == 0 and np.allclose(track.pose, first.pose) for track in tracks)


@for_each_tracker
def test_tracker_recovers_object_that_moved_while_lost(make_scene, tracker_name):
    scene = make_scene()
    tracker, _ = start_tracker(scene, tracker_name)
    scene.time_s += 0.6
    assert tracker.update(*scene.render_view(is_covered=True)).lost
    scene.set_object_pose(0.065, 0.02, yaw_deg=10, rise_deg=50)
    track = tracker.update(*scene.render_view())
    assert (track.lost, track.unseen) == (False, 0)
    assert track.confidence > 0.9
    assert max(scene.compute_errors(track)) < 1.5


@for_each_tracker
def test_tracker_does_not_match_gripper_or_table_after_object_is_removed(make_scene, tracker_name):
    scene = make_scene(Solid("box", (0.065, 0.028, 0.011)))
    tracker, _ = start_tracker(scene, tracker_name)
    scene.remove_object()
    scene.set_gripper_pose(0.08, 0, 0.012, pitch_rad=1.4)
    assert [tracker.update(*scene.render_view()).confidence for _ in range(6)] == [0] * 6
    assert tracker.update(*scene.render_view()).lost


@for_each_tracker
def test_contact_flags_follow_standing_touching_and_lifting(make_scene, tracker_name):
    scene = make_scene()
    tracker, track = start_tracker(scene, tracker_name)
    for rise_deg in range(15, 91, 15):
        scene.set_object_pose(0.1 - rise_deg / 1200, rise_deg=rise_deg)
        track = tracker.update(*scene.render_view())
    assert (track.on_table, track.touched) == (True, False)
    for gap_m, expected_touched in ((0.008, False), (0, True)):
        scene.set_gripper_pose(0.04 + gap_m, 0, 0.09, pitch_rad=np.pi / 2)
        assert tracker.update(*scene.render_view()).touched == expected_touched
    scene.set_object_pose(0.025, rise_deg=90, lift_m=0.008)
    assert not tracker.update(*scene.render_view()).on_table


@for_each_tracker
def test_occluded_grasped_object_moves_with_gripper(make_scene, tracker_name):
    scene = make_scene()
    tracker, _ = start_tracker(scene, tracker_name)
    for step in range(1, 10):
        rise_deg, lift_m = min(90, 15 * step), 0.01 * max(0, step - 6)
        scene.set_object_pose(rise_deg=rise_deg, lift_m=lift_m)
        if rise_deg == 90:
            scene.set_gripper_pose(0.1, 0, 0.085 + lift_m, pitch_rad=0, width_m=0.03)
        track = tracker.update(*scene.render_view(is_covered=step > 7))
    assert track.unseen == pytest.approx(0.2)
    assert max(scene.compute_errors(track)) < 3


@for_each_tracker
def test_corrupt_frames_give_finite_pose_with_zero_confidence_until_valid_frame(make_scene, tracker_name):
    scene = make_scene()
    tracker, _ = start_tracker(scene, tracker_name)
    frame, hand = scene.render_view()
    speckle = np.random.default_rng(0).uniform(0.2, 0.6, frame.depth.shape).astype(np.float32)
    for depth in (speckle, frame.depth * np.nan, frame.depth * 0 + 0.3, frame.depth[:4, :4]):
        black = np.zeros((*depth.shape, 3), np.uint8)
        track = tracker.update(replace(frame, depth=depth, colour=black), hand)
        assert track.confidence == 0
        assert np.isfinite(track.pose).all()
    assert max(scene.compute_errors(tracker.update(*scene.render_view()))) < 1


@for_each_tracker
def test_clock_restart_does_not_reset_occlusion_time(make_scene, tracker_name):
    scene = make_scene()
    tracker, _ = start_tracker(scene, tracker_name)
    frame, hand = scene.render_view(is_covered=True)
    tracker.update(replace(frame, time=frame.time + 0.1), hand)
    assert tracker.update(replace(frame, time=0.0), hand).unseen == pytest.approx(0.2)


@for_each_tracker
def test_non_finite_gripper_pose_is_ignored(make_scene, tracker_name):
    scene = make_scene()
    tracker, _ = start_tracker(scene, tracker_name)
    frame, hand = scene.render_view()
    track = tracker.update(frame, Hand(hand.pose * np.nan))
    assert track.unseen == 0
    assert max(scene.compute_errors(track)) < 1


def test_tag_pose_does_not_flip_when_passing_face_on_without_depth(make_scene):
    scene = make_scene(Solid("box", (0.065, 0.035, 0.011)))
    tracker, _ = start_tracker(scene, "apriltag")
    # The two tags on top face the camera at a roll of 45 degrees.
    for roll_deg in range(0, 70, 3):
        scene.set_object_pose(0.1 + min(roll_deg, 40) / 500, roll_deg=roll_deg, lift_m=roll_deg / 3000)
        track = tracker.update(*render_without_depth(scene))
        assert track.tags
        assert track.unseen == 0
        # Face-on, tags this small are uncertain by a few degrees. A flip would be twice the tilt from there.
        assert max(scene.compute_errors(track)) < (7 if abs(roll_deg - 45) < 10 else 3)


def test_tag_recovers_displaced_object_without_depth(make_scene):
    scene = make_scene()
    tracker, _ = start_tracker(scene, "apriltag")
    scene.set_object_pose(0.28, -0.05, yaw_deg=30)
    assert max(scene.compute_errors(tracker.update(*render_without_depth(scene)))) < 4


def test_displaced_tag_is_rejected_as_outlier(make_scene):
    scene = make_scene()
    tracker, first = start_tracker(scene, "apriltag")
    renderer: Renderer = scene.renderer
    decal = renderer.stickers[scene.model.body("object").id][0]
    decal.tag_to_body[0, 3] += 0.008
    track = tracker.update(*scene.render_view())
    assert set(first.tags) - set(track.tags) == {decal.id}
    assert max(scene.compute_errors(track)) < 1


def test_start_rejects_object_without_tags(make_scene):
    assert_start_rejected(make_scene(has_tags=False), "no_tag", "apriltag")


def test_start_rejects_object_with_only_unlisted_tags(make_scene):
    assert_start_rejected(make_scene(), "no_tag", "apriltag", Rig(tags=TagSpec(sizes_m={300: 0.02})))


def test_start_rejects_covered_camera(make_scene):
    assert_start_rejected(make_scene(), "no_table", is_covered=True)


def test_start_rejects_camera_pose_that_is_20_mm_off(make_scene):
    rig = Rig(transform_to_pose(make_transform(np.eye(3), (0, 0, 0.02)) @ pose_to_transform(Rig().camera)))
    assert_start_rejected(make_scene(), "no_table", rig=rig)


def test_start_rejects_object_occluded_by_gripper(make_scene):
    scene = make_scene()
    scene.set_gripper_pose(0.12, -0.05, 0.03)
    assert_start_rejected(scene, "no_whole_object")


def test_start_rejects_table_with_only_gripper(make_scene):
    scene = make_scene()
    scene.set_gripper_pose(0.12, -0.05, 0.03)
    scene.remove_object()
    assert_start_rejected(scene, "no_object")


def test_capture_measures_object_between_wall_and_gripper(make_scene):
    scene = make_scene()
    scene.set_object_pose(0.055)
    scene.set_gripper_pose(0.13, 0, 0.012)
    frame, hand = scene.render_view()
    assert measure_cell_object(frame, scene.rig, hand).size == pytest.approx(scene.solid.size, abs=0.003)


def test_default_gripper_body_size_matches_simulator():
    assert Rig().body_size == WSG32.body_size_m


def test_only_apriltag_and_realsense_require_robot_extra():
    script = """
import sys
sys.modules.update(pupil_apriltags=None, pyrealsense2=None)
from upend.errors import UpendError
from upend.hardware.cameras.realsense import RealSenseCamera
from upend.perception.tracking.rig import Rig
from upend.perception.tracking.trackers import make_tracker
make_tracker("markerless", Rig())
for construct in (lambda: make_tracker("apriltag", Rig()), RealSenseCamera):
    try:
        construct()
    except UpendError as error:
        print(error)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert process.stdout.count("pip install 'upend-robotics[robot]'") == 2
