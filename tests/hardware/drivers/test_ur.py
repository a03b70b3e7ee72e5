"""ur_rtde's pitfalls, on its stand-in."""

import inspect
import re
from importlib import import_module
from importlib.util import find_spec

import pytest

from upend.emulator import rtde
from upend.errors import UpendError


@pytest.fixture(scope="module")
def harness(run_emulator, connect_station):
    with run_emulator("--arm", "ur5e") as control, connect_station(control) as harness:
        yield harness


@pytest.mark.parametrize("name", ["RTDEControlInterface", "RTDEReceiveInterface"])
def test_emulated_interface_matches_library_signatures(skip_unless_available, name):
    skip_unless_available(find_spec(module := f"rtde_{name[4:11].lower()}"), "ur_rtde")
    library_class = getattr(import_module(module), name)
    for method, function in inspect.getmembers(getattr(rtde, name), inspect.isfunction):
        if not method.startswith("_"):
            signature = getattr(library_class, method).__doc__.split("\n")[0]
            assert len(re.findall(r"\w: ", signature)) == len(inspect.signature(function).parameters), (
                signature
            )


@pytest.mark.parametrize(("fault", "max_delay_s"), [("over_force", 0.008), ("silent_arm", 0.1)])
def test_fault_brakes_in_time(harness, measure_braking_delay, fault, max_delay_s):
    onset, outcome = harness.run_with_interruption(lambda: harness.control.inject(fault))
    assert measure_braking_delay(harness.control, onset) <= max_delay_s
    assert outcome.fault.reason == fault


def test_protective_stop_blocks_enable(harness):
    _, outcome = harness.run_with_interruption(lambda: harness.control.inject("arm_alarm"))
    assert outcome.fault.reason == "arm_fault"
    with pytest.raises(UpendError, match="protective stop"):
        harness.station.enable()


def test_target_after_watchdog_timeout_moves_nothing(harness):
    def stall():
        harness.control.advance(0.15 + harness.control.config.emulated.patience_s)
        assert harness.control.truth()["alarm"] == "timeout"

    onset, outcome = harness.run_with_interruption(stall)
    assert outcome.fault.reason == "arm_fault"
    assert not harness.control.history(onset + 0.004)["speed"].any()


def test_command_resent_after_dropped_link_moves_nothing(run_emulator, connect_station):
    """In real time: the call blocks for 3 s, and the watchdog has ended the script by then."""
    flags = ("--arm", "ur5e", "--fault", "dropped_link", "--fault-after-s", 0.2, "--patience-s", 1)
    with run_emulator(*flags, lockstep=False) as control, connect_station(control) as harness:
        control.jog((0.3, 0, 0.25, 0.8, 0, 0))
        harness.station.enable()
        with pytest.raises(UpendError, match="stalled"):
            harness.station.park()
        assert control.truth()["alarm"] == "timeout"
        assert 0.28 < control.truth()["encoders"][0] < 0.295


@pytest.mark.parametrize(
    ("fault", "reason"), [("gripper_fault", "gripper_fault"), ("safeguard_stop", "arm_fault")]
)
def test_faulted_device_cannot_be_enabled(harness, fault, reason):
    harness.prepare_trial("SIDEWAYS")
    harness.station.stop()
    harness.control.inject(fault)
    with pytest.raises(UpendError) as rejection:
        harness.station.enable()
    assert (rejection.value.code, harness.station.state.enabled) == (reason, False)
    harness.control.clear()
    harness.station.enable()
    assert harness.station.state.enabled
