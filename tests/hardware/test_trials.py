"""Whole trials, over sockets and from rendered images, on cells that `calibrate` has corrected."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from upend.emulator.config import EmulatorConfig
from upend.emulator.ground_truth import is_ground_truth_success
from upend.emulator.object_placement import DEFAULT_BOX
from upend.errors import UpendError
from upend.hardware.check import run_checks
from upend.hardware.config import load, update_config_file
from upend.hardware.station import Station
from upend.hardware.transforms import CellTransforms
from upend.perception.tracking.poses import invert_transform, matrix_to_rotation_vector, pose_to_transform

UPEND = Path(sys.executable).with_name("upend")


def compute_camera_error(config, truth):
    """Millimetres and degrees, in the robot's base frame."""
    one, other = (
        CellTransforms(c.frame, c.tool).cell_to_base @ pose_to_transform(c.camera.pose)
        for c in (config, truth)
    )
    error = invert_transform(one) @ other
    return np.linalg.norm(error[:3, 3]) * 1000, np.degrees(
        np.linalg.norm(matrix_to_rotation_vector(error[:3, :3]))
    )


@pytest.fixture(scope="module", params=["assista", "ur5e"])
def harness(request, run_emulator, connect_station):
    """The cell file starts with the camera 30 mm and 5 degrees off, and the wall 10 mm."""
    truth = EmulatorConfig(arm=request.param).build_cell_config()
    with run_emulator("--arm", request.param, "--camera-error", 0.03, 5) as control:
        assert compute_camera_error(control.config, truth) == pytest.approx((30, 5), abs=0.01)
        wall = np.add(truth.frame.position_m, (0.01, 0, -0.005)).tolist()
        miscalibrated_config = update_config_file(control.path, {"frame": {"position_m": wall}})
        assert [
            check_result.name for check_result in run_checks(miscalibrated_config) if not check_result.ok
        ] == ["calibration"]
        assert (control.truth()["cycles"], control.truth()["scripts"]) == (0, 0), "check took control"

        command = [UPEND, "cell", "calibrate", control.path, "--move"]
        assert "Residuals" in subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        config = load(control.path)
        assert np.less(compute_camera_error(config, truth), (2, 0.3)).all()
        assert config.frame.position_m == pytest.approx(truth.frame.position_m, abs=0.0015)
        assert not control.history(0)["touched"].any()
        assert [check_result for check_result in run_checks(config) if not check_result.ok] == []
        with connect_station(control, config) as harness:
            yield harness


def is_at_home(harness):
    return np.allclose(
        harness.control.truth()["encoders"][:3], harness.control.config.poses.home_m, atol=0.003
    )


def test_cell_starts_disabled(harness):
    assert harness.station.state.fault.reason == "not_enabled"
    with pytest.raises(UpendError, match="Enable the cell"):
        harness.station.park()


def test_second_station_is_rejected(harness):
    with pytest.raises(UpendError, match="Another Upend process"):
        Station(harness.station.config)


def test_pivot_approaches_from_between_object_and_wall(harness):
    tracker = "markerless" if harness.control.config.arm.kind == "assista" else "apriltag"
    trial = harness.prepare_trial(
        "adaptive", seed=4, gripper=(0.022, 0, 0.01, 0.1, 0.03, -0.1), tracker=tracker
    )
    start_time, frames = harness.control.truth()["time"], []
    outcome = harness.station.run(trial, frames.append)

    approach = harness.control.history(start_time, outcome.camera_time)
    assert np.abs(approach["force"]).max() == 0
    assert (outcome.result.success, outcome.fault, outcome.touched) == (True, None, True)
    assert is_ground_truth_success(harness.control, outcome, DEFAULT_BOX)
    assert [frame["skill"] for frame in frames[-18:]] == [b"withdraw"] * 8 + [b"hold"] * 10
    assert frames[-1]["t"] - frames[-11]["t"] == pytest.approx(1, abs=0.08)
    assert np.array_equal([frame["action"] for frame in frames], outcome.result.frames["action"])
    assert harness.station.state.enabled
    assert is_at_home(harness)


def interrupt_placement(harness, trial, interrupt):
    """The outcome of a `retrieve` in which something happens on the way to the taught pose."""
    harness.control.resume(until_y=0.13)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(harness.station.run, trial)
        while not harness.control.truth()["paused"]:
            assert not wait([future], timeout=0.05).done, "the trial ended before it carried anything"
        interrupt()
        harness.control.resume()
    return future.result()


def test_retrieved_object_survives_a_stop_and_is_placed(harness):
    station, trial = harness.station, harness.prepare_trial("adaptive", seed=3, task="retrieve")
    outcome = interrupt_placement(harness, trial, station.stop)
    assert (outcome.result.failure_reason, outcome.fault.reason) == (None, "stopped")
    assert is_ground_truth_success(harness.control, outcome, DEFAULT_BOX, "retrieve")

    station.enable()
    with pytest.raises(UpendError, match="Park the cell"):
        station.run(trial)
    station.park()
    end = harness.control.history(harness.control.truth()["time"] - 0.5)
    assert end["object_pose"][-1, :2] == pytest.approx(harness.control.config.poses.place_m[:2], abs=0.08)
    assert end["on_table"].any()
    assert not end["touched"].any()
    assert is_at_home(harness)


def test_dropped_object_disables_the_cell(harness):
    station, trial = harness.station, harness.prepare_trial("adaptive", seed=3, task="retrieve")
    outcome = interrupt_placement(harness, trial, lambda: harness.control.place("none"))
    assert outcome.fault.reason == "dropped_object"
    assert not station.state.enabled


def test_rejected_trial_moves_nothing(harness):
    station, control = harness.station, harness.control
    trial = harness.prepare_trial("scripted")
    start_time = control.truth()["time"]
    with pytest.raises(UpendError, match="Capture it again"):
        station.run(replace(trial, features=replace(trial.features, size_m=(0.06, 0.04, 0.01))))
    control.place("none")
    with pytest.raises(UpendError):
        station.run(trial)
    assert station.state.enabled
    assert np.ptp(control.history(start_time)["gripper"][:, :3], axis=0).max() < 0.003


def test_enable_is_rejected_outside_the_workspace(harness):
    station = harness.station
    with pytest.raises(UpendError, match="Jog them into the workspace"):
        harness.prepare_trial("scripted", gripper=(0.2, 0.3, 0.25, 0.8, 0, 0))
    assert station.state.fault.reason == "outside_workspace"
