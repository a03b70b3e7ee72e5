"""A policy's own faults are failures that count in its rate."""

import pytest

SOURCE = """
import os
from pathlib import Path
import numpy as np

class Weighted:
    def start(self, features):
        return np.loadtxt(Path(__file__).with_name("weights.txt"))

    def act(self, memory, observation):
        return memory, True, memory

class Raising:
    def start(self, features):
        return 0

    def act(self, step, observation):
        return (0, 0, 0.1, 0) if step < 3 else self.fail(), False, step + 1

    def fail(self):
        raise RuntimeError("lost it")

class Malformed(Raising):
    def fail(self):
        return (0, 0)

class Exiting(Raising):
    def fail(self):
        os._exit(7)
"""


@pytest.fixture(scope="module")
def plugin_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plugins")
    (directory / "faulty.py").write_text(SOURCE)
    (directory / "weights.txt").write_text("0 0 0 0")
    return directory


@pytest.fixture(scope="module")
def faulty_server(run_server, plugin_directory, tmp_path_factory):
    policies = ",".join(f"{name.lower()}=faulty:{name}" for name in ("Raising", "Malformed", "Exiting"))
    env = {"PYTHONPATH": plugin_directory, "UPEND_POLICY": policies}
    with run_server(tmp_path_factory.mktemp("data"), "--workers", "1", env=env) as started:
        yield started


@pytest.mark.parametrize(
    ("policy", "message"),
    [("raising", "RuntimeError: lost it"), ("malformed", "not shape (2,)"), ("exiting", "status 7")],
)
def test_policy_fault_is_a_failure_with_its_message_and_frames(faulty_server, policy, message):
    trial = faulty_server.run_trial(faulty_server.add_object(), policy=policy, seed=0)
    assert (trial["status"], trial["success"], trial["failure_reason"]) == ("finished", False, "policy_error")
    assert message in trial["error"]
    frames = faulty_server.request_json("GET", f"/v1/trials/{trial['id']}/trajectory")["frames"]
    assert (trial["steps"], frames[-1]["t"]) == (3, pytest.approx(0.3))


def test_policy_faults_count_in_the_rate(faulty_server):
    evaluation = faulty_server.run_evaluation([faulty_server.add_object()], 3, policies=["raising"])
    [row] = faulty_server.list_items("/v1/success-rates", evaluation_id=evaluation["id"])
    assert (row["trials"], row["rate"], row["excluded"]) == (3, 0, 0)


def test_policy_fault_in_a_chain_names_its_stage(faulty_server):
    trial = faulty_server.run_trial(faulty_server.add_object(), policy="raising", task="retrieve", seed=0)
    assert (trial["failure_reason"], trial["error"]) == ("pivot:policy_error", "RuntimeError: lost it")


def test_changed_weights_start_a_new_row(start_server, plugin_directory):
    for weights in ("0 0 0 0", "0 0 1 0"):
        (plugin_directory / "weights.txt").write_text(weights)
        server = start_server("--policy", "mine=faulty:Weighted", env={"PYTHONPATH": plugin_directory})
        [box] = server.list_items("/v1/objects") or [server.add_object()]
        server.run_trial(box, policy="mine", seed=1)
        rows = server.list_items("/v1/success-rates")
        server.process.terminate()
        server.process.wait()
    assert [row["trials"] for row in rows] == [1, 1]
