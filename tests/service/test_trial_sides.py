"""Sides, limits and failure causes of simulated trials, over HTTP."""

import csv
import io
import json
import math

import pytest
import trimesh

SOURCE = """
import os
import time
from upend.skills.policies.scripted import ScriptedPolicy

def is_crosswise(features):
    return features.size_m[0] < features.size_m[1]

class Crosswise:
    "Logs each start, and stands up only an object that lies with a long edge toward the wall."

    def __init__(self):
        self.policy = ScriptedPolicy()

    def start(self, features):
        with open(os.environ["START_LOG"], "a") as log:
            log.write(".")
        return self.policy.start(features)[None] if is_crosswise(features) else None

    def act(self, memory, observation):
        if memory is None:
            return (0, 0, 0, 0), True, None
        action, done, memory = self.policy.act(memory, observation[None])
        return action[0], bool(done[0]), memory

class Raising:
    def start(self, features):
        if is_crosswise(features):
            self.fail()

    def act(self, memory, observation):
        return (0, 0, 0, 0), True, None

    def fail(self):
        raise RuntimeError("no long edges")

class Hanging(Raising):
    def fail(self):
        time.sleep(3600)
"""


def add_mesh(server):
    mesh = {"mesh": ("box.stl", trimesh.creation.box((120, 80, 35)).export(file_type="stl"))}
    return server.request_json(
        "POST", "/v1/objects/from-mesh", files=mesh, data={"unit": "mm", "mass_kg": 0.1}
    )


@pytest.fixture
def get_scene(server, open_stream):
    def read_scene(trial):
        with open_stream(server, trial["id"]) as messages:
            return next(messages)

    return read_scene


@pytest.fixture
def side_plugin_environment(tmp_path):
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins" / "sided.py").write_text(SOURCE)
    return {"PYTHONPATH": tmp_path / "plugins", "START_LOG": tmp_path / "starts.log"}


def test_best_side_is_rehearsed_once_and_survives_a_restart(
    start_server, open_stream, side_plugin_environment
):
    flags, start_log = (
        ("--policy", "mine=sided:Crosswise", "--workers", "2"),
        side_plugin_environment["START_LOG"],
    )
    server = start_server(*flags, env=side_plugin_environment)
    mesh = add_mesh(server)
    start_log.write_text("")
    evaluation = server.run_evaluation([mesh], 4, wait=0, policies=["mine"], seed=0)
    # Opened during the rehearsal, so the scene must wait for the side.
    with open_stream(server, server.list_items("/v1/trials")[0]["id"]) as messages:
        assert next(messages)["object"]["size_m"] == pytest.approx([0.08, 0.12, 0.035], abs=1e-3)
    server.wait_until(f"/v1/evaluations/{evaluation['id']}", lambda state: state["status"] == "finished")
    [side] = {trial["side"] for trial in server.list_items("/v1/trials")}
    assert mesh["sides"][side]["standing_height_m"] == pytest.approx(0.08, abs=1e-3)
    assert 4 + 24 <= len(start_log.read_text()) <= 4 + 44
    server.process.terminate()
    server.process.wait()
    server = start_server(*flags, env=side_plugin_environment)
    start_log.write_text("")
    assert server.run_trial(mesh, policy="mine", side="best")["side"] == side
    assert start_log.read_text() == "."
    assert len(server.list_items("/v1/trials", side="best")) == 5


@pytest.mark.parametrize(("name", "message"), [("Raising", "no long edges"), ("Hanging", "no answer")])
def test_plugin_fault_in_a_rehearsal_is_a_policy_error(start_server, side_plugin_environment, name, message):
    server = start_server(
        "--policy", f"mine=sided:{name}", env=side_plugin_environment | {"UPEND_WORKER_TIMEOUT_S": 2}
    )
    server.run_trial(server.add_object(), policy="mine")  # A new worker's first job has a longer timeout.
    trial = server.run_trial(server.add_object(), policy="mine", side="best")
    assert (trial["status"], trial["failure_reason"], trial["side"]) == ("finished", "policy_error", 2)
    assert message in trial["error"]


def test_object_from_a_size_defaults_to_its_released_end(server, box):
    trial = server.run_trial(box, policy="idle")
    assert (trial["side"], trial["requested_side"]) == (0, None)


def test_scene_has_the_oriented_object(server, get_scene, box):
    trial = server.run_trial(box, policy="idle", side=2)
    assert get_scene(trial)["object"]["size_m"] == [0.08, 0.12, 0.035]


def test_recorded_side_and_seed_repeat_a_best_side_trial(server):
    rod = server.add_object("cylinder", (0.1, 0.04, 0.04), mass_kg=0.1)
    first = server.run_trial(rod, policy="idle", side="best")
    second = server.run_trial(rod, policy="idle", side=first["side"], seed=first["seed"])
    first_frames, second_frames = (
        server.request_json("GET", f"/v1/trials/{trial['id']}/trajectory")["frames"]
        for trial in (first, second)
    )
    assert first_frames == second_frames


def test_unknown_side_is_rejected_with_the_list_of_sides(assert_rejected, box):
    body = {"object_id": box["id"], "side": 4}
    assert_rejected(
        422, "unknown_side", f"3 ({box['sides'][3]['description']})", "POST", "/v1/trials", json=body
    )


@pytest.mark.parametrize("side", [-1, True, 1.5, "1", "worst"])
def test_malformed_side_is_rejected(assert_rejected, box, side):
    body = {"object_id": box["id"], "side": side}
    assert_rejected(422, "invalid_request", "nor 'best'", "POST", "/v1/trials", json=body)


def test_limits_follow_the_oriented_object(server, get_scene):
    carton = server.add_object(size=(0.37, 0.15, 0.07), mass_kg=1.2)
    on_end, on_edge = (server.run_trial(carton, policy="idle", side=side, seed=0) for side in (0, 2))
    assert (on_end["force_limit_n"], on_end["step_limit"]) == (24, 120)
    assert (on_edge["force_limit_n"], on_edge["step_limit"]) == (24, 60)
    assert get_scene(on_end)["wall"]["height_m"] >= 0.09


def test_overrides_replace_the_limits_and_the_gripper(server, get_scene, box):
    trial = server.run_trial(box, overrides={"force_limit_n": 15, "step_limit": 3, "gripper": "franka-hand"})
    assert (trial["force_limit_n"], trial["step_limit"], trial["steps"]) == (15, 3, 3)
    assert get_scene(trial)["gripper"]["finger_size_m"] == [0.018, 0.009, 0.05]


def test_suite_objects_keep_the_nominal_force_limit(server):
    evaluation = server.run_evaluation("bench", 1, policies=["idle"])
    trials = server.list_items("/v1/trials", evaluation_id=evaluation["id"])
    assert {(trial["side"], trial["force_limit_n"], trial["step_limit"]) for trial in trials} == {(0, 10, 60)}


def test_chain_rejects_an_object_that_only_a_wider_gripper_passes(server, assert_rejected):
    thick_box = server.add_object(size=(0.15, 0.1, 0.07))
    body = {"object_id": thick_box["id"], "task": "retrieve", "overrides": {"gripper": "robotiq-2f85"}}
    assert_rejected(422, "too_thick", "at most 60 mm", "POST", "/v1/trials", json=body)


def test_best_side_of_a_chain_is_one_that_clears_the_wall(server, box):
    trial = server.run_trial(box, task="retrieve", side="best", overrides={"step_limit": 1})
    assert box["sides"][trial["side"]]["standing_height_m"] == 0.12


def test_requested_sides_and_force_limits_get_separate_rows(server, box):
    for fields in ({"side": 0}, {"side": 2}, {"side": 2, "overrides": {"force_limit_n": 20}}):
        server.run_trial(box, policy="idle", seed=0, **fields)
    rows = server.list_items("/v1/success-rates", object_id=box["id"])
    assert sorted((row["side"], row["force_limit_range_n"], row["trials"]) for row in rows) == [
        (0, [10, 10], 1),
        (2, [10, 10], 1),
        (2, [20, 20], 1),
    ]


def test_two_sides_are_compared_on_paired_starts(server, box):
    a, b = (server.run_evaluation([box], 2, policies=["idle"], seed=0, side=side)["id"] for side in (0, 2))
    comparison = server.request_json("GET", "/v1/comparisons", params={"a": a, "b": b})
    assert (comparison["pairs"], comparison["differs_in"]) == (2, ["side"])


def test_every_table_format_counts_failure_causes(server, disc):
    assert server.run_trial(disc, policy="raising")["failure_cause"] == "policy_fault"
    query = {"object_id": disc["id"], "failure_cause": "policy_fault"}
    [row] = server.list_items("/v1/success-rates", **query)
    csv_text, markdown = (
        server.get("/v1/success-rates", params=query | {"format": name}).text for name in ("csv", "markdown")
    )
    assert row["failure_causes"] == {"policy_fault": 1}
    assert next(csv.DictReader(io.StringIO(csv_text)))["failure_causes"] == "policy_fault: 1"
    assert "| policy_fault: 1 |" in markdown


def test_trial_of_simulator_version_2_keeps_its_rules_in_its_scene(server, get_scene, execute_sql):
    carton = server.add_object(size=(0.2, 0.15, 0.07), mass_kg=1.5)
    # The override gives the trial a setup of its own.
    trial = server.run_trial(carton, policy="idle", overrides={"wall_friction": 0.4321})
    stiffness_n_per_m = get_scene(trial)["gripper"]["stiffness_n_per_m"]
    execute_sql(
        "UPDATE setups SET simulator_version = '2+mujoco' "
        "WHERE id = (SELECT setup_id FROM trials WHERE id = ?)",
        trial["id"],
    )
    assert get_scene(trial)["gripper"]["stiffness_n_per_m"] == pytest.approx(stiffness_n_per_m / 3)


def test_default_side_that_is_no_side_is_rejected_with_the_list_of_sides(
    server, assert_rejected, execute_sql
):
    box = server.add_object()
    long_edge = {"yaw_rad": math.pi / 2, "up": [0, 1, 0], "standing_height_m": 0.08}
    execute_sql("UPDATE objects SET sides = ? WHERE id = ?", json.dumps([long_edge]), box["id"])
    assert_rejected(
        422, "cannot_stand", "0 (the 120 x 35 mm", "POST", "/v1/trials", json={"object_id": box["id"]}
    )
