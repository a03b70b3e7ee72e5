"""Emulated cells in lockstep, so that times are the controller's own and hold under any load."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest

from upend.client import Client
from upend.emulator.control import emulate
from upend.errors import UpendError
from upend.hardware.station import Station
from upend.hardware.trial import RealTrial
from upend.skills.bundle import Bundle
from upend.skills.repertoire import bundled

HOME_CONFIGURATION = (0.2, 0.0, 0.25, np.pi / 4, 0.0, 0.0)
KEY_ENVIRONMENT = {"UPEND_API_KEY": "operator-key", "UPEND_VIEWER_KEY": "viewer-key"}
FAULT_POLICY_NAMES = ("Sideways", "Pressing", "Quitting", "Raising", "NotFinite")
CELL_PATH = "/v1/cells/emulated"


class StationHarness:
    """An emulated cell's `control`, and a `station` on it."""

    def __init__(self, control, station):
        self.control, self.station, self.bundle = control, station, Bundle.load()

    def prepare_trial(self, policy, subject="box", seed=0, gripper=HOME_CONFIGURATION, **trial):
        """Reset the cell and return a trial. An upper-case `policy` is one of `fault_policies`."""
        control, station, task = self.control, self.station, trial.get("task", "pivot")
        control.resume()
        station.stop()
        control.place(subject, seed, task, tagged=trial.get("tracker") != "markerless")
        control.clear()
        # A capture waits for the arm to finish braking, after which it may be jogged.
        with suppress(UpendError):
            station.capture()
        control.jog(HOME_CONFIGURATION)
        features = self.bundle.features(station.capture().measurement)
        control.jog(gripper)
        station.enable()
        if policy.isupper():
            return RealTrial(partial(resolve_name, f"fault_policies:{policy}"), features, **trial)
        return RealTrial(
            partial(bundled, policy, "scripted" if task == "retrieve" else None), features, **trial
        )

    def run_with_interruption(self, interrupt):
        """Move at full speed along the wall, and call `interrupt` while the clock is paused.

        Return the cell's time at the interruption, and the trial's result.
        """
        trial = self.prepare_trial("SIDEWAYS")
        self.control.resume(until_y=0.04)
        with ThreadPoolExecutor() as pool:
            future = pool.submit(self.station.run, trial)
            onset = self.control.await_pause()
            # 35 mm/s at the Assista's pace of 3.4. The speed of a policy step is inverse to the pace.
            assert self.control.truth()["speed"] > 0.035 * 3.4 / self.control.config.compliance.pace
            interrupt()
            self.control.resume()
        return onset, future.result()


class ServedCellHarness:
    """An emulated cell's `control`, the `server` that has it, and a `client` of that."""

    def __init__(self, control, server):
        self.control, self.server = control, server
        self.client = Client(str(server.base_url), api_key=KEY_ENVIRONMENT["UPEND_API_KEY"], timeout=300)
        server.headers["Authorization"] = f"Bearer {KEY_ENVIRONMENT['UPEND_API_KEY']}"

    @cached_property
    def box(self):
        return self.client.add_object("box", (0.12, 0.08, 0.035), name="by size")

    def reset(self):
        """As an operator does: the box laid down, the arm at home, and the cell enabled."""
        self.client.stop("emulated")
        self.control.clear()
        self.control.resume()
        self.client.enable("emulated")  # it waits for the arm to come to rest
        self.control.place()
        self.client.stop("emulated")
        self.wait_until_stationary()
        self.control.jog(HOME_CONFIGURATION)
        self.client.enable("emulated")

    def wait_until_stationary(self):
        """A capture waits for the arm's process to finish braking."""
        self.server.post(f"{CELL_PATH}/capture", json={"roi": [0, 0, 1, 1]})

    def start_trial(self, policy, **options):
        return self.client.start_trial(self.box, cell="emulated", policy=policy, **options)

    def start_evaluation(self, *policies, trials=1):
        return self.client.start_evaluation(
            [self.box], cell="emulated", policies=policies, trials_per_object=trials
        )

    def wait_until(self, **state):
        return self.server.wait_until(CELL_PATH, lambda cell: state.items() <= cell.items())

    def run_until_moving(self, begin):
        """`begin` starts `sideways`. Returns its result, and the time at which the clock pauses."""
        self.control.resume(until_y=0.04)
        return begin(), self.control.await_pause()

    @contextmanager
    def assert_stationary(self):
        start_time = self.control.truth()["time"]
        yield
        self.wait_until_stationary()
        assert self.control.history(start_time + 1e-6)["speed"].max() < 1e-4


@pytest.fixture(scope="session")
def serve_cell(run_server):
    """Return a context manager that serves an emulated cell and yields a `ServedCellHarness`."""

    @contextmanager
    def start(control, data_directory, *import_directories):
        policies = ",".join(f"{name.lower()}=fault_policies:{name}" for name in FAULT_POLICY_NAMES)
        import_path = os.pathsep.join(map(str, (Path(__file__).parent, *import_directories)))
        env = KEY_ENVIRONMENT | {"PYTHONPATH": import_path, "UPEND_POLICY": policies}
        with run_server(data_directory, "--cell", control.path, "--workers", "1", env=env) as server:
            served_cell = ServedCellHarness(control, server)
            with served_cell.client:
                yield served_cell

    return start


@pytest.fixture(scope="session")
def shared_served_cell(serve_cell, tmp_path_factory):
    path = tmp_path_factory.mktemp("cell") / "cell.toml"
    with emulate(path, "--lockstep") as control:
        control.path = path
        with serve_cell(control, tmp_path_factory.mktemp("data")) as served_cell:
            yield served_cell


@pytest.fixture
def served_cell(shared_served_cell):
    shared_served_cell.reset()
    return shared_served_cell


@pytest.fixture(scope="session")
def run_emulator(tmp_path_factory):
    """Return a context manager that runs the emulator and yields its control, with the file's `path`."""

    @contextmanager
    def start(*flags, lockstep=True):
        path = tmp_path_factory.mktemp("cell") / "cell.toml"
        with (
            emulate(path, *("--lockstep", "--patience-s", 4) * lockstep, *flags) as control,
            pytest.MonkeyPatch.context() as patch,
        ):
            patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
            control.path = path
            yield control

    return start


@pytest.fixture(scope="session")
def connect_station():
    """Return a context manager that connects to an emulated cell and yields a `StationHarness`."""

    @contextmanager
    def connect(control, config=None):
        with Station(config or control.config) as station, station.beating():
            yield StationHarness(control, station)

    return connect


@pytest.fixture(scope="session")
def measure_braking_delay():
    """Seconds from `onset` to the first target of a ramp that took a moving arm to rest for good."""

    def measure_delay(control, onset):
        truth = control.history(onset - 0.05)
        speed, limits = truth["speed"], control.config.limits
        max_speed_change_m_s = limits.acceleration_m_s2 * control.config.arm.cycle_s
        assert speed[-20:].max() < 1e-4, "the arm is still moving"
        ramp_start_index = np.flatnonzero(speed > 1e-4)[-1] + 1
        while speed[ramp_start_index - 2] - speed[ramp_start_index - 1] > 0.9 * max_speed_change_m_s:
            ramp_start_index -= 1
        assert speed[ramp_start_index - 1] > 0.003, "the arm had stopped by itself"
        assert np.abs(np.diff(speed)).max() < 1.05 * max_speed_change_m_s
        assert control.truth()["alarm"] is None
        seconds = truth["time"][ramp_start_index] - onset
        assert seconds > -1e-9
        return round(seconds, 6)

    return measure_delay
