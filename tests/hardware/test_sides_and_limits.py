"""Pivots on any side, under a cell file that raises the force limit."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest

from upend.emulator.ground_truth import is_ground_truth_success
from upend.emulator.object_placement import DEFAULT_BOX
from upend.errors import UpendError
from upend.geometry.hull import simplify_hull
from upend.geometry.true_shape import TrueShape
from upend.hardware.config import update_config_file
from upend.hardware.control.messages import StepCommand
from upend.hardware.policy_process.facing_side import ObjectTwin, TwinSide
from upend.perception.tracking.convex import make_box_vertices
from upend.perception.tracking.poses import pose_to_transform, transform_points
from upend.service.objects.upload_tasks import measure_solid
from upend.task.compliance import PIVOT_PITCH_RANGE_RAD
from upend.task.objects import Solid
from upend.task.sides import turn_solid

FILE_FORCE_N = 80
MAX_COMMANDED_FORCE_N = 30
HEAVY_BOX = Solid("box", (0.14, 0.09, 0.045), 1.4)


def create_tabbed_pack(tab_height_m):
    """Return a 100 x 70 x 35 mm pack with a 30 mm tab on the table at its +x end."""
    parts_m = [
        make_box_vertices(np.array([0.1, 0.07, 0.035])) + np.array([-0.015, 0, 0]),
        make_box_vertices(np.array([0.03, 0.05, tab_height_m]))
        + np.array([0.05, 0, (tab_height_m - 0.035) / 2]),
    ]
    vertices = simplify_hull(np.concatenate(parts_m))
    return Solid("box", (0.13, 0.07, 0.035), 0.15, vertices, true_shape=TrueShape.from_parts(parts_m))


@pytest.fixture(scope="module")
def harness(run_emulator, connect_station):
    with run_emulator() as control, pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parent)
        config = update_config_file(control.path, {"limits": {"force_n": FILE_FORCE_N}})
        with connect_station(control, config) as harness:
            yield harness


def prepare_twin_trial(harness, policy, solid, yaw_rad=0.0, **options):
    """Place `solid` turned by `yaw_rad`, and return a trial with its twin."""
    measured = measure_solid(solid)
    sides = tuple(
        TwinSide(side, harness.bundle.features(measurement), f"the face at yaw {side.yaw_rad:.1f}")
        for side, measurement in zip(measured.sides, measured.side_measurements, strict=True)
    )
    trial = harness.prepare_trial(policy, turn_solid(solid, yaw_rad), tracker="markerless", **options)
    return replace(
        trial, twin=ObjectTwin(solid, sides), features=harness.bundle.features(measured.measurement)
    )


def test_heavy_box_is_stood_up_within_the_file_limit(harness):
    trial = prepare_twin_trial(harness, "adaptive", HEAVY_BOX)
    start_time = harness.control.truth()["time"]
    outcome = harness.station.run(trial)
    assert outcome.limits.force_n == pytest.approx(28)
    assert (outcome.result.failure_reason, outcome.fault) == (None, None)
    assert is_ground_truth_success(harness.control, outcome, HEAVY_BOX)
    assert np.linalg.norm(harness.control.history(start_time)["force"], axis=1).max() < FILE_FORCE_N


@pytest.mark.parametrize(("mass_kg", "force_n"), [(0.2, 10), (2, MAX_COMMANDED_FORCE_N)])
def test_pressing_force_follows_mass_up_to_the_file_limit(harness, mass_kg, force_n):
    trial = prepare_twin_trial(harness, "PRESSING", replace(HEAVY_BOX, mass=mass_kg), steps=12)
    frames = harness.station.run(trial).result.frames
    assert frames["force_n"][10:13, 0] == pytest.approx(force_n, abs=1)
    assert frames["observation"][10:13, 14] == pytest.approx(1, abs=0.1)


def test_state_force_is_scaled_by_the_force_limit(harness):
    frames = harness.station.run(prepare_twin_trial(harness, "PRESSING", HEAVY_BOX, steps=6)).result.frames
    assert np.abs(frames["force_n"]).max() > 10
    assert frames["observation"][:, 14:] == pytest.approx((frames["force_n"] / 28).clip(-1, 1), abs=1e-5)


def test_control_process_clamps_an_excessive_force_limit(harness):
    harness.prepare_trial("PRESSING", "box", gripper=(0.03, 0.15, 0.03, 1.2, 0, 0))
    command = StepCommand((-1, 0, 0, 0), PIVOT_PITCH_RANGE_RAD, force_limit_n=1000)
    force_n = harness.station.run_job(
        partial(resolve_name("fault_policies:repeat_step"), command=command, step_count=12)
    )
    assert force_n[0] == pytest.approx(MAX_COMMANDED_FORCE_N, abs=1)


def test_box_is_stood_up_on_its_long_side(harness):
    outcome = harness.station.run(prepare_twin_trial(harness, "adaptive", DEFAULT_BOX, np.pi / 2))
    assert (outcome.result.failure_reason, outcome.side) == (None, 2)
    assert is_ground_truth_success(harness.control, outcome, turn_solid(DEFAULT_BOX, np.pi / 2))


def test_policy_gets_the_facing_side_and_force_limit_without_a_twin(harness):
    trial = harness.prepare_trial("FEATURE_ECHO", turn_solid(DEFAULT_BOX, np.pi / 2), force_limit_n=25)
    frames = harness.station.run(trial).result.frames
    assert frames["action"][1, :3] == pytest.approx((0.08, 0.12, 0.25), abs=0.005)
    assert frames["observation"][0, 3] > np.cos(np.radians(50) / 2)


@pytest.mark.parametrize(("tab_height_m", "yaw_rad"), [(0.008, 0), (0.008, np.pi / 2), (0.001, 0)])
def test_pose_is_in_the_frame_of_the_facing_side(harness, tab_height_m, yaw_rad):
    trial = prepare_twin_trial(harness, "FEATURE_ECHO", create_tabbed_pack(tab_height_m), yaw_rad)
    true_pose = harness.control.history(harness.control.truth()["time"] - 0.01)["object_pose"][-1]
    outcome = harness.station.run(trial)
    assert trial.twin.sides[outcome.side].side.yaw_rad == pytest.approx(yaw_rad)
    pose = outcome.result.frames["observation"][0, :7]
    assert pose[:3] == pytest.approx(true_pose[:3], abs=0.005)
    assert pose[3:] == pytest.approx(true_pose[3:], abs=0.03)


def test_occluded_tab_leaves_the_pose_at_the_visible_centre(harness):
    trial = prepare_twin_trial(harness, "FEATURE_ECHO", create_tabbed_pack(0.008), -np.pi / 2)
    true_pose = harness.control.history(harness.control.truth()["time"] - 0.01)["object_pose"][-1]
    outcome = harness.station.run(trial)
    assert abs(trial.twin.sides[outcome.side].side.yaw_rad) == pytest.approx(np.pi / 2)
    body_centre_m = transform_points(pose_to_transform(true_pose), np.array([0, -0.015, 0]))
    assert outcome.result.frames["observation"][0, :3] == pytest.approx(body_centre_m, abs=0.005)


def test_object_taller_than_transit_clearance_is_rejected(harness):
    trial = prepare_twin_trial(harness, "PRESSING", Solid("box", (0.22, 0.09, 0.04), 0.3))
    with pytest.raises(UpendError, match=r"raise poses.home_m to 0.2[67]") as error:
        harness.station.run(trial)
    assert error.value.code == "too_tall"


def test_requested_side_is_accepted_if_an_identical_one_faces_the_wall(harness):
    trial = prepare_twin_trial(harness, "FEATURE_ECHO", DEFAULT_BOX)
    assert harness.station.run(replace(trial, side=1)).side == 1


@pytest.mark.parametrize(
    ("solid", "yaw_rad", "side", "message"),
    [
        (create_tabbed_pack(0.008), np.pi, None, "cannot stand on the face"),
        (create_tabbed_pack(0.008), np.pi, 0, r"Turn side 0, .*: 1[5-8]\d degrees"),
        (DEFAULT_BOX, 0, 2, "names side 2"),
    ],
)
def test_wrong_side_is_rejected_without_motion(harness, solid, yaw_rad, side, message):
    trial = replace(prepare_twin_trial(harness, "PRESSING", solid, yaw_rad), side=side)
    start_time = harness.control.truth()["time"]
    with pytest.raises(UpendError, match=message) as error:
        harness.station.run(trial)
    assert error.value.code == "wrong_side"
    assert harness.station.state.enabled
    assert np.ptp(harness.control.history(start_time)["gripper"][:, :3], axis=0).max() < 0.003
