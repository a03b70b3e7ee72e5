"""A served cell moves only on request. Every kind of stop brakes it and is counted correctly."""

import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import numpy as np
import pytest

from tests.support.emulated_cell import CELL_PATH
from upend.client import Client
from upend.errors import ConflictError, UpendError
from upend.hardware.faults import Fault
from upend.hardware.trial import RobotTrialResult
from upend.service.cells.outcomes import classify_robot_result
from upend.skills.rollout import TrialResult

CYCLE_S = 0.0035


def test_disabled_cell_and_viewer_key_cannot_move_the_arm(served_cell):
    server, trial = served_cell.server, {"object_id": served_cell.box.id, "cell": "emulated"}
    evaluation = {"object_ids": [served_cell.box.id], "cell": "emulated", "trials_per_object": 1}
    motion_requests = {
        "/v1/trials": trial,
        "/v1/evaluations": evaluation,
        f"{CELL_PATH}/ready": None,
        f"{CELL_PATH}/park": None,
    }
    viewer = {"Authorization": "Bearer viewer-key"}
    with served_cell.assert_stationary():
        for path, body in (motion_requests | {f"{CELL_PATH}/enable": None}).items():
            assert server.post(path, json=body, headers=viewer).status_code == 403
            assert server.post(path, json=body, headers={"Authorization": ""}).status_code == 401
        assert server.get(f"{CELL_PATH}/camera.jpg", headers=viewer).status_code == 200
        before = server.list_items("/v1/trials", limit=1)
        idempotency_header = {"Idempotency-Key": "enabled once"}
        server.request_json("POST", f"{CELL_PATH}/enable", headers=idempotency_header)
        assert (
            server.request_json("POST", f"{CELL_PATH}/stop?why=unknown", content="{")["reason"] == "stopped"
        )
        assert not server.request_json("POST", f"{CELL_PATH}/enable", headers=idempotency_header)["enabled"]
        for path, body in motion_requests.items():
            reply = server.post(path, json=body)
            assert (reply.status_code, reply.json()["code"]) == (409, "cell_disabled")
        assert server.list_items("/v1/trials", limit=1) == before


@contextmanager
def lock_database(served_cell):
    """Lock the database, and yield a function that sends write requests, which block on the lock."""
    url, body = served_cell.server.base_url, '{"name": "by size"}'
    request = (
        f"PATCH /v1/objects/{served_cell.box.id} HTTP/1.1\r\nHost: {url.host}\r\n"
        "Authorization: Bearer operator-key\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    )
    with ExitStack() as stack:
        db = stack.enter_context(closing(sqlite3.connect(served_cell.server.data / "upend.db", timeout=60)))
        db.execute("BEGIN IMMEDIATE")

        def send_blocked_writes(request_count):
            for _ in range(request_count):
                stack.enter_context(socket.create_connection((url.host, url.port))).sendall(request.encode())

        yield send_blocked_writes


def test_stop_brakes_despite_a_locked_database_and_a_saturated_server(served_cell, measure_braking_delay):
    trial, onset_s = served_cell.run_until_moving(lambda: served_cell.start_trial("sideways"))
    with lock_database(served_cell) as send_blocked_writes:
        send_blocked_writes(520)
        while served_cell.server.get("/v1/skills").status_code != 429:
            send_blocked_writes(8)
        assert served_cell.server.post(f"{CELL_PATH}/stop", timeout=4).json()["reason"] == "stopped"
        served_cell.control.resume(until_time=onset_s + 0.14)
        served_cell.control.await_pause()
        assert measure_braking_delay(served_cell.control, onset_s) <= 2 * CYCLE_S
        served_cell.control.resume()
    assert served_cell.client.wait(trial).status == "cancelled"


def test_requests_pending_during_a_stop_are_rejected(served_cell):
    with served_cell.assert_stationary(), ThreadPoolExecutor() as pool:
        with lock_database(served_cell) as send_blocked_writes:
            send_blocked_writes(45)
            with pytest.raises(httpx.TimeoutException):
                for _ in range(100):
                    served_cell.server.get("/v1/objects", timeout=0.5)  # Blocks once no thread is free.
            pending_requests = [
                pool.submit(served_cell.client.enable, "emulated"),
                pool.submit(served_cell.start_trial, "sideways"),
            ]
            with pytest.raises(TimeoutError):
                pending_requests[0].result(1)
            served_cell.client.stop("emulated")
        assert [request.exception().code for request in pending_requests] == ["stopped", "cell_disabled"]


def test_cancel_brakes_and_a_repeated_request_starts_nothing(served_cell, measure_braking_delay):
    client = served_cell.client
    trial, onset_s = served_cell.run_until_moving(
        lambda: served_cell.start_trial("sideways", idempotency_key="once")
    )
    for conflicting_request in (
        lambda: served_cell.start_trial("sideways"),
        lambda: client.park("emulated"),
        lambda: client.capture("emulated"),
    ):
        with pytest.raises(ConflictError, match=trial.id):
            conflicting_request()
    assert served_cell.start_trial("sideways", idempotency_key="once").id == trial.id
    with ThreadPoolExecutor() as pool:
        cancelling = pool.submit(client.cancel_trial, trial)
        served_cell.wait_until(enabled=False, reason="cancelled")
        served_cell.control.resume()
    assert (cancelling.result().status, cancelling.result().success) == ("cancelled", None)
    assert measure_braking_delay(served_cell.control, onset_s) <= 2 * CYCLE_S
    with served_cell.assert_stationary():
        client.enable("emulated")
        assert served_cell.start_trial("sideways", idempotency_key="once").status == "cancelled"
    assert client.park("emulated").state == "idle"
    assert np.allclose(
        served_cell.control.truth()["encoders"][:3], served_cell.control.config.poses.home_m, atol=2e-4
    )


def test_trial_cancelled_after_contact_is_a_failure(served_cell):
    evaluation = served_cell.start_evaluation("pressing", trials=2)
    first = served_cell.client.get_cell("emulated").waiting_for.trial_id
    served_cell.client.ready("emulated", first)
    next(frame for frame in served_cell.client.stream(first) if frame.force_n[0] > 5)
    assert served_cell.client.cancel_evaluation(evaluation).status == "cancelled"
    [row] = served_cell.client.success_rates(evaluation_id=evaluation.id)
    assert (row.trials, row.failure_reasons, row.excluded_by_status) == (
        1,
        {"cancelled": 1},
        {"cancelled": 1},
    )
    assert served_cell.client.get_cell("emulated").reason == "cancelled"


@pytest.mark.parametrize(("fault", "reason"), [("over_force", "over_force"), ("covered", "lost_pose")])
def test_fault_fails_the_trial_and_interrupts_the_evaluation(
    served_cell, measure_braking_delay, fault, reason
):
    evaluation = served_cell.start_evaluation("sideways", trials=3)
    _, onset_s = served_cell.run_until_moving(
        lambda: served_cell.server.request_json("POST", f"{CELL_PATH}/ready")
    )
    served_cell.control.inject(fault)
    served_cell.control.resume()
    assert served_cell.client.wait(evaluation).status == "interrupted"
    assert measure_braking_delay(served_cell.control, onset_s) <= 0.6
    [row] = served_cell.client.success_rates(evaluation_id=evaluation.id)
    assert (row.failure_reasons, row.excluded_by_status) == ({reason: 1}, {"interrupted": 2})
    assert served_cell.client.get_cell("emulated").reason == reason
    served_cell.control.clear()
    with served_cell.assert_stationary():
        assert served_cell.client.enable("emulated").state == "idle"
        assert served_cell.server.post(f"{CELL_PATH}/ready").json()["code"] == "not_waiting"


def test_stop_between_trials_cancels_the_evaluation(served_cell):
    with served_cell.assert_stationary():
        evaluation = served_cell.start_evaluation("sideways", trials=2)
        served_cell.client.stop("emulated")
        assert served_cell.client.enable("emulated").waiting_for is None
        assert served_cell.client.wait(evaluation).status == "cancelled"


@pytest.mark.parametrize(
    ("policy", "reason", "message"),
    [("notfinite", "invalid_action", "not finite"), ("raising", "policy_error", "ZeroDivisionError")],
)
def test_broken_policy_fails_its_trial_and_disables_the_cell(served_cell, policy, reason, message):
    trial = served_cell.client.wait(served_cell.start_trial(policy))
    assert (trial.status, served_cell.client.get_cell("emulated").reason) == ("finished", reason)
    assert (trial.success, trial.failure_reason) == (False, reason)
    assert message in trial.error


def test_device_fault_is_listed_until_cleared(served_cell):
    served_cell.client.stop("emulated")
    served_cell.control.inject("saturated_force")
    served_cell.server.wait_until(
        CELL_PATH, lambda cell: [fault["reason"] for fault in cell["device_faults"]] == ["force_fault"]
    )
    assert served_cell.server.post(f"{CELL_PATH}/enable").json()["code"] == "force_fault"
    served_cell.control.clear()
    cell = served_cell.client.enable("emulated")
    assert (cell.state, cell.device_faults) == ("idle", [])


@pytest.mark.parametrize("fault", ["gripper_fault", "grip_error"])
def test_faulted_gripper_is_listed_and_cannot_be_enabled(served_cell, fault):
    served_cell.client.stop("emulated")
    served_cell.control.inject(fault)
    served_cell.wait_until_stationary()  # The emulator applies a fault in its next cycle.
    reply = served_cell.server.post(f"{CELL_PATH}/enable")
    assert (reply.status_code, reply.json().get("code")) == (409, "gripper_fault")
    cell = served_cell.client.get_cell("emulated")
    assert (cell.enabled, [fault.reason for fault in cell.device_faults]) == (False, ["gripper_fault"])
    served_cell.control.clear()
    assert served_cell.client.enable("emulated").device_faults == []


def test_gripper_fault_in_an_idle_cell_prevents_the_next_motion(served_cell):
    served_cell.client.stop("emulated")
    served_cell.wait_until_stationary()
    served_cell.control.jog((0.2, 0.1, 0.25, np.pi / 4, 0.0, 0.0))
    served_cell.client.enable("emulated")
    served_cell.control.inject("grip_error")
    with served_cell.assert_stationary():
        assert served_cell.server.post(f"{CELL_PATH}/park").json()["code"] == "gripper_fault"


@pytest.mark.parametrize(
    ("reason", "failure", "touched", "status", "success"),
    [
        ("stopped", "stopped", False, "cancelled", None),
        ("stopped", "grasp:stopped", True, "finished", False),
        ("stopped", None, True, "finished", True),  # After the episode.
        ("stopped", "timeout", False, "finished", False),  # After the episode.
        ("stopped", ..., False, "cancelled", None),  # Before the episode.
        ("collision", ..., False, "finished", False),
        ("no_camera", ..., False, "interrupted", None),
        ("stale_force", "stale_force", False, "finished", False),
        ("server_frozen", "server_frozen", False, "interrupted", None),
        ("server_frozen", "server_frozen", True, "finished", False),
        ("error", ..., True, "finished", False),
        ("interrupted", "interrupted", True, "interrupted", None),
    ],
)
def test_stopped_trial_is_classified_by_fault_and_contact(reason, failure, touched, status, success):
    result = None if failure is ... else TrialResult(not failure, failure, 0, 0.0, 1, 0.0, {})
    outcome = classify_robot_result(RobotTrialResult(result, Fault(reason, "Why."), touched))
    assert (outcome.status, outcome.success) == (status, success)


def test_client_never_retries_a_motion_request():
    received_actions = []

    class FailingHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"items": []}')

        def do_POST(self):
            received_actions.append(self.path.rpartition("/")[2])
            if received_actions[-1] != "enable":  # For `enable`, the reply is dropped instead.
                self.send_error(503)

    with HTTPServer(("127.0.0.1", 0), FailingHandler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        with Client(f"127.0.0.1:{proxy.server_port}") as client:
            for request in (client.enable, lambda cell: client.ready(cell, "trial"), client.park):
                with pytest.raises(UpendError):
                    request("emulated")
        proxy.shutdown()
    assert received_actions[:3] == ["enable", "ready", "park"]
    assert set(received_actions[3:]) == {"stop"}
