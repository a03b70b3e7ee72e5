"""Captures, trials and evaluations on a served cell."""

import json
import socket
import sqlite3
import tomllib
from contextlib import closing
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import tomlkit
from websockets.sync.client import connect

from tests.support.emulated_cell import CELL_PATH
from upend.errors import ConflictError, UpendError


@pytest.fixture(scope="module")
def pivot_run(shared_served_cell):
    """One capture and one successful trial, with the states that later tests would overwrite."""
    shared_served_cell.reset()
    server = shared_served_cell.server
    assert server.post(f"{CELL_PATH}/enable").json()["state"] == "idle"
    capture_reply = server.post(f"{CELL_PATH}/capture")
    body = {"object_id": capture_reply.json()["id"], "cell": "emulated", "seed": 1}
    trial_reply = server.post("/v1/trials?wait=300", json=body)
    return SimpleNamespace(
        capture_reply=capture_reply,
        trial_reply=trial_reply,
        object_id=body["object_id"],
        trial_id=trial_reply.json()["id"],
        final_object_pose=shared_served_cell.control.truth()["object_pose"],
        final_cell_state=shared_served_cell.client.get_cell("emulated").state,
    )


def test_capture_measures_the_object(pivot_run):
    reply = pivot_run.capture_reply
    captured = reply.json()
    assert (reply.status_code, captured["source"], captured["can_stand"]) == (201, "capture", True)
    assert captured["size_m"] == pytest.approx((0.12, 0.08, 0.035), abs=0.004)


def test_captured_object_is_pivoted_upright(pivot_run):
    trial = pivot_run.trial_reply.json()
    expected = {"success": True, "cell_kind": "emulated", "tracker": "apriltag", "seed": None}
    assert (pivot_run.trial_reply.status_code, {key: trial[key] for key in expected}) == (200, expected), (
        trial
    )
    assert pivot_run.final_object_pose[2] == pytest.approx(0.06, abs=0.002)
    assert pivot_run.final_cell_state == "idle"


def test_robot_trial_records_its_side_and_limits(pivot_run):
    trial = pivot_run.trial_reply.json()
    assert trial["side"] in (0, 1)
    assert (trial["force_limit_n"], trial["step_limit"], trial["overrides"]["force_limit_n"]) == (10, 60, 10)


def test_robot_trial_can_be_replayed_and_exported(shared_served_cell, pivot_run):
    stream = shared_served_cell.client.stream(pivot_run.trial_id)
    frames = list(stream)
    assert [frame.step for frame in frames] == list(range(len(frames)))
    assert frames[-1].tilt_deg < 5 < 80 < frames[0].tilt_deg
    wall_height_m = shared_served_cell.control.config.frame.wall_height_m
    assert stream.scene["wall"] == {"height_m": wall_height_m, "friction": None}
    mcap_path = f"/v1/trials/{pivot_run.trial_id}/trajectory?format=mcap"
    assert shared_served_cell.server.get(mcap_path).status_code == 200


def test_success_rate_reports_the_cell_kind_and_tracker(shared_served_cell, pivot_run):
    client = shared_served_cell.client
    [row] = client.success_rates(object_id=pivot_run.object_id, tracker="apriltag")
    assert (row.cell_kind, row.successes, row.trials) == ("emulated", 1, 1)
    assert not list(client.trials(object_id=pivot_run.object_id, tracker="markerless"))


def test_overruling_changes_rates_and_filters_until_withdrawn(shared_served_cell, pivot_run):
    client = shared_served_cell.client
    overruled = client.overrule(pivot_run.trial_id, False)
    assert (overruled.success, overruled.operator_success) == (True, False)
    [row] = client.success_rates(object_id=pivot_run.object_id)
    assert (row.successes, row.overruled, row.failure_reasons) == (0, 1, {"overruled": 1})
    for filters, expected_count in (
        ({"success": False}, 1),
        ({"success": True}, 0),
        ({"failure_reason": "overruled"}, 1),
    ):
        assert len(list(client.trials(object_id=pivot_run.object_id, **filters))) == expected_count
    assert client.overrule(pivot_run.trial_id, None).operator_success is None


def test_simulated_trial_cannot_be_overruled(served_cell):
    trial = served_cell.client.run_trial(served_cell.box)
    with pytest.raises(ConflictError, match="simulated"):
        served_cell.client.overrule(trial, False)


def test_capture_is_stored_and_idempotent(served_cell):
    first = served_cell.client.capture("emulated", name="kept", idempotency_key="kept")
    served_cell.control.place("none")
    assert served_cell.client.capture("emulated", name="kept", idempotency_key="kept") == first
    with pytest.raises(UpendError, match="object"):
        served_cell.client.capture("emulated")
    # A new revision has no cached features, so they come from the stored frame.
    updated = served_cell.client.update_object(first, mass_kg=0.2)
    assert (updated.revision, updated.features.feature) == (2, first.features.feature)
    assert served_cell.client.preview(first).startswith(b"\x89PNG")
    assert cv2.imdecode(np.frombuffer(served_cell.client.picture("emulated"), np.uint8), 1).shape == (
        480,
        848,
        3,
    )


def test_running_trial_is_streamed_and_stored(served_cell):
    trial, _ = served_cell.run_until_moving(lambda: served_cell.start_trial("sideways"))
    address = f"ws{served_cell.client.url.removeprefix('http')}/v1/trials/{trial.id}/stream"
    with connect(address, proxy=None, additional_headers={"Authorization": "Bearer viewer-key"}) as viewer:
        messages = map(json.loads, viewer)
        assert [next(messages)["type"] for _ in range(3)] == ["scene", "frame", "frame"]
        assert served_cell.client.picture("emulated").startswith(b"\xff\xd8")
        count_query = "SELECT count(*) FROM trajectories JOIN trials ON seq = trial_seq WHERE id = ?"
        with closing(sqlite3.connect(served_cell.server.data / "upend.db")) as db:
            path = f"/v1/trials/{trial.id}"
            current = served_cell.server.wait_until(
                path, lambda _: db.execute(count_query, [trial.id]).fetchone()[0]
            )
        assert current["status"] == "running"
        served_cell.client.stop("emulated")
        served_cell.control.resume()
        *remaining_frames, end = messages
    assert [frame["step"] for frame in remaining_frames] == list(
        range(2, len(served_cell.client.trajectory(trial).frames))
    )
    assert end["trial"]["status"] == "cancelled"


def test_evaluation_interleaves_policies_and_waits_for_each_object(served_cell):
    client = served_cell.client
    with served_cell.assert_stationary():
        evaluation = served_cell.start_evaluation("quitting", "scripted", trials=2)
        assert (evaluation.seed, evaluation.cell_kind) == (None, "emulated")
        with pytest.raises(ConflictError, match=evaluation.id):
            served_cell.start_trial("scripted")
    planned_trials = list(client.trials(evaluation_id=evaluation.id))[::-1]
    assert [(trial.policy, trial.seed) for trial in planned_trials] == [
        ("quitting", None),
        ("scripted", None),
    ] * 2

    first = client.get_cell("emulated").waiting_for
    assert (first.trial_id, first.object_name, first.number, first.total) == (
        planned_trials[0].id,
        "by size",
        1,
        4,
    )
    idempotency_header = {"Idempotency-Key": evaluation.id}
    assert (
        served_cell.server.post(f"{CELL_PATH}/ready", headers=idempotency_header).json()["state"] == "running"
    )
    assert client.wait(planned_trials[0]).success is False
    with served_cell.assert_stationary():
        assert (
            served_cell.server.post(f"{CELL_PATH}/ready", headers=idempotency_header).json()["waiting_for"][
                "number"
            ]
            == 2
        )
        with pytest.raises(ConflictError, match=planned_trials[1].id):
            client.ready("emulated", first.trial_id)
    served_cell.control.place()
    client.ready("emulated", planned_trials[1])
    assert client.wait(planned_trials[1]).success

    # Cancelling a trial that has not begun skips it, and stops nothing.
    for skipped, expected_state in zip(planned_trials[2:], ("waiting", "idle"), strict=True):
        assert client.cancel_trial(skipped).status == "cancelled"
        assert client.get_cell("emulated").state == expected_state
    assert (client.wait(evaluation).status, client.wait(evaluation).done) == ("finished", 2)
    comparison = client.compare((evaluation, "scripted"), (evaluation, "quitting"))
    assert (comparison.pairs, comparison.only_a, comparison.a.cell_kind) == (1, 1, "emulated")
    client.overrule(planned_trials[0], True)
    assert not list(
        client.trials(
            evaluation_id=evaluation.id, failure_reason=planned_trials[0].failure_reason or "timeout"
        )
    )


def test_wrong_object_is_a_trial_error_and_keeps_the_cell_enabled(served_cell):
    other = served_cell.client.add_object("box", (0.18, 0.15, 0.02))
    trial = served_cell.client.run_trial(other, cell="emulated")
    assert (trial.status, trial.error.partition(":")[0]) == ("error", "wrong_object")
    assert served_cell.client.get_cell("emulated").state == "idle"


def test_unsupported_request_is_rejected_without_motion(served_cell):
    with served_cell.assert_stationary():
        for fields, code in (
            ({"task": "repeat"}, "unknown_task"),
            ({"tracker": "lidar"}, "unknown_tracker"),
            ({"conditions": "rough"}, "simulation_only"),
            ({"overrides": {"wall_height_m": 0.1}}, "simulation_only"),
            ({"cell": "other"}, "unknown_cell"),
        ):
            reply = served_cell.server.post(
                "/v1/trials", json={"object_id": served_cell.box.id, "cell": "emulated"} | fields
            )
            assert (reply.status_code, reply.json()["code"]) == (422, code)
        assert served_cell.server.post(f"{CELL_PATH}/ready").json()["code"] == "not_waiting"
        assert served_cell.server.post("/v1/cells/other/enable").json()["code"] == "cell_not_found"


def test_cell_without_an_emulated_section_is_served_as_real(shared_served_cell, start_server, tmp_path):
    cell = tomllib.loads(shared_served_cell.control.path.read_text())
    del cell["emulated"]
    cell["name"] = "lab"
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    for device in ("arm", "gripper", "force"):
        cell[device]["port"] = port
    cell["force"]["http_port"] = port
    cell["camera"] = {key: cell["camera"][key] for key in ("position_m", "quaternion")}
    cell["camera"] |= {"source": "recording", "path": "absent.bag"}
    (tmp_path / "lab.toml").write_text(tomlkit.dumps(cell))
    server = start_server("--cell", tmp_path / "lab.toml", env={"UPEND_API_KEY": "key"})
    server.headers["Authorization"] = "Bearer key"
    [served] = server.list_items("/v1/cells")
    assert (served["name"], served["cell_kind"], served["state"]) == ("lab", "real", "disabled")
    assert server.post("/v1/cells/lab/enable").status_code == 409


def test_requested_side_must_face_the_wall(served_cell):
    body = {"object_id": served_cell.box.id, "cell": "emulated", "side": 2}
    trial = served_cell.server.post("/v1/trials?wait=300", json=body).json()
    assert (trial["status"], trial["side"]) == ("error", None)
    assert trial["error"].startswith("wrong_side:")
    assert "Turn side 2, the 120 x 35 mm long edge" in trial["error"]
