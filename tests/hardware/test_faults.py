"""Each fault ramps the emulated arm to rest in time, with no alarm, and disables the cell for its reason."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from upend.errors import UpendError
from upend.hardware.policy_process.robot import Robot
from upend.hardware.station import CANCELLED_FAULT

CYCLE_S = 0.0035


@pytest.fixture(scope="module")
def harness(run_emulator, connect_station):
    with run_emulator() as control, connect_station(control) as harness:
        yield harness


@pytest.mark.parametrize(
    ("fault", "reason", "max_delay_s"),
    [
        ("over_force", "over_force", 2 * CYCLE_S),
        ("saturated_force", "force_fault", 2 * CYCLE_S),
        ("stale_force", "stale_force", 0.1),
        ("frozen_force", "stale_force", 0.1),
        ("silent_arm", "silent_arm", 0.1),
        ("gripper_fault", "gripper_fault", 0.15),
        ("covered", "lost_pose", 0.6),
        ("silent_camera", "lost_pose", 0.6),
    ],
)
def test_device_fault_brakes_in_time(harness, measure_braking_delay, fault, reason, max_delay_s):
    onset, outcome = harness.run_with_interruption(lambda: harness.control.inject(fault))
    assert measure_braking_delay(harness.control, onset) <= max_delay_s
    assert (
        outcome.result.failure_reason == outcome.fault.reason == harness.station.state.fault.reason == reason
    )


@pytest.mark.parametrize("stop_arguments", [(), (CANCELLED_FAULT,)], ids=["stop", "cancel"])
def test_stop_brakes_in_time_and_motion_does_not_resume(harness, measure_braking_delay, stop_arguments):
    station, rejection_codes = harness.station, []

    def stop_station():
        for request in (station.park, station.capture, station.enable):
            with pytest.raises(UpendError) as rejection:
                request()
            rejection_codes.append(rejection.value.code)
        assert station.picture().startswith(b"\xff\xd8")
        station.stop(*stop_arguments)
        assert not station.state.enabled

    onset, outcome = harness.run_with_interruption(stop_station)
    assert measure_braking_delay(harness.control, onset) <= 2 * CYCLE_S
    assert outcome.fault.reason == ("cancelled" if stop_arguments else "stopped")
    assert not outcome.touched
    assert rejection_codes == ["cell_busy"] * 3
    with pytest.raises(UpendError, match="Enable the cell"):
        station.park()
    station.enable()
    assert harness.control.history(onset + 0.1)["speed"].max() < 1e-4


def test_half_second_occlusion_is_bridged(run_emulator, connect_station):
    with (
        run_emulator("--frame-period-s", 0.03) as control,
        connect_station(control) as harness,
        ThreadPoolExecutor() as pool,
    ):
        trial = harness.prepare_trial("NOT_FINITE")
        control.resume(until_y=0.01)
        running = pool.submit(harness.station.run, trial)
        control.await_pause()
        control.resume(until_time=control.inject("covered") + 0.5)
        control.await_pause()
        control.clear()
        control.resume()
        assert running.result().fault.reason == "invalid_action", "the pose was lost before the policy's end"


def test_stalled_control_process_resumes_disabled(run_emulator, connect_station):
    """In real time, and on a controller whose own timeout was left off."""
    with (
        run_emulator("--timeout-cycles", -1, "--patience-s", 1, lockstep=False) as control,
        connect_station(control) as harness,
    ):
        harness.station.enable()
        harness.station.processes.control_process.send_signal(signal.SIGSTOP)
        time.sleep(2.4)
        harness.station.processes.control_process.send_signal(signal.SIGCONT)
        with pytest.raises(UpendError):
            harness.station.park()
        assert harness.station.state.fault.reason == "arm_stalled"


def test_non_finite_action_brakes_immediately(harness, measure_braking_delay):
    outcome = harness.station.run(harness.prepare_trial("NOT_FINITE"))
    assert (
        measure_braking_delay(harness.control, outcome.camera_time + outcome.result.frames["t"][-1].item())
        <= 2 * CYCLE_S
    )
    assert outcome.result.failure_reason == harness.station.state.fault.reason == "invalid_action"


def test_policy_exception_brakes_the_arm(harness, measure_braking_delay):
    trial = harness.prepare_trial("RAISING")
    start_time = harness.control.truth()["time"]
    assert "ZeroDivisionError" in harness.station.run(trial).fault.detail
    measure_braking_delay(harness.control, start_time)
    assert harness.station.state.fault.reason == "policy_error"


def test_frame_callback_exception_cancels_the_trial(harness):
    def raise_disk_full(frame):
        raise OSError("full")

    with pytest.raises(OSError, match="full"):
        harness.station.run(harness.prepare_trial("SIDEWAYS"), raise_disk_full)
    assert harness.station.state.fault.reason == "cancelled"


def test_killed_policy_process_brakes_the_arm_and_is_restarted(harness, measure_braking_delay):
    def kill_policy_process():
        harness.station.processes.policy_process.kill()
        harness.station.processes.policy_process.wait()

    onset, outcome = harness.run_with_interruption(kill_policy_process)
    assert outcome.fault.reason == "pilot_dead"
    harness.station.processes.control_process.wait(60)
    assert measure_braking_delay(harness.control, onset) <= 2 * CYCLE_S
    harness.station.enable()
    assert harness.station.state.enabled


def test_controller_times_out_on_a_hung_control_process(harness):
    control, arm = harness.control, harness.station.processes.control_process

    def suspend_control_process():
        arm.send_signal(signal.SIGSTOP)
        control.advance(0.5)
        assert control.truth()["alarm"] == "timeout"
        time.sleep(0.2)
        arm.send_signal(signal.SIGCONT)

    onset, outcome = harness.run_with_interruption(suspend_control_process)
    assert outcome.fault.reason == "silent_arm"
    assert not control.history(onset + CYCLE_S)["speed"].any()
    with pytest.raises(UpendError, match="does not answer"):
        harness.station.enable()


def test_workspace_and_speed_limits_bound_a_policy(harness):
    trial, limits = harness.prepare_trial("FLEEING", steps=24), harness.control.config.limits
    start_time = harness.control.truth()["time"]
    assert harness.station.run(trial).fault is None
    truth = harness.control.history(start_time + CYCLE_S)
    assert truth["speed"].max() == pytest.approx(limits.speed_m_s, rel=0.002)
    assert truth["gripper"][:, 1:3].max(axis=0) == pytest.approx(limits.workspace_max_m[1:], abs=3e-4)
    assert harness.control.truth()["alarm"] is None


def test_collision_stops_a_move_below_the_force_limit(harness):
    low_configuration = (0.01, 0.2, 0.03, 0.8, 0, 0)
    harness.prepare_trial("SIDEWAYS", gripper=low_configuration)
    start_time = harness.control.truth()["time"]
    with pytest.raises(UpendError, match="collided"):
        harness.station.run_job(partial(Robot.move_through, waypoints=[(-0.02, *low_configuration[1:])]))
    assert 8 < harness.control.history(start_time)["force"].max() < 30
    assert harness.station.state.fault.reason == "collision"


def test_arm_stopped_in_contact_yields_and_parks(harness):
    station, control = harness.station, harness.control

    def stop_once_pressing(frame):
        if frame["force_n"][0] > 8:
            station.stop()

    outcome = station.run(harness.prepare_trial("PRESSING"), stop_once_pressing)
    assert outcome.touched
    assert outcome.result.failure_reason == "stopped"
    station.enable()
    station.park()
    assert np.allclose(control.truth()["encoders"][:3], control.config.poses.home_m, atol=2e-4)
