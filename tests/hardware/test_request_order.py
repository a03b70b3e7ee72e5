"""The server rejects motion that was requested before the last stop, whichever client sends it."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.client import HTTPResponse
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from upend.client import Client
from upend.errors import ConflictError

CELL = "/v1/cells/emulated"
API_KEY = "operator-key"


def stop_and_enable(served_cell):
    served_cell.server.request_json("POST", f"{CELL}/stop")
    served_cell.server.request_json("POST", f"{CELL}/enable")


def build_trial_body(object_id):
    return {"object_id": object_id, "cell": "emulated", "policy": "sideways"}


def assert_rejected(reply):
    assert (reply.status_code, reply.json().get("code")) == (409, "stopped")


@contextmanager
def start_proxy(served_cell, before_forwarding):
    """Yield a proxy's URL. If `before_forwarding(method, path)` returns a status, that is the reply."""

    class Handler(BaseHTTPRequestHandler):
        def forward_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if status := before_forwarding(self.command, self.path):
                return self.send_error(status)
            reply = served_cell.server.request(
                self.command, self.path, content=body, headers=dict(self.headers)
            )
            self.send_response(reply.status_code)
            self.end_headers()
            self.wfile.write(reply.content)

        do_GET = do_POST = forward_request

    with HTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()


def test_trial_is_rejected_if_a_stop_followed_its_capture(served_cell):
    with served_cell.assert_stationary():
        captured = served_cell.server.request_json("POST", f"{CELL}/capture")
        stop_and_enable(served_cell)
        for _ in range(2):
            assert_rejected(served_cell.server.post("/v1/trials", json=build_trial_body(captured["id"])))
    assert served_cell.server.list_items("/v1/trials", object_id=captured["id"]) == []


def test_trial_starts_if_only_an_enable_followed_its_capture(served_cell):
    served_cell.server.request_json("POST", f"{CELL}/stop")
    captured = served_cell.server.request_json("POST", f"{CELL}/capture")
    served_cell.server.request_json("POST", f"{CELL}/enable")
    assert served_cell.server.post("/v1/trials", json=build_trial_body(captured["id"])).status_code == 202


def test_client_can_run_a_capture_again_after_one_rejection(served_cell):
    captured = served_cell.client.capture("emulated")
    stop_and_enable(served_cell)
    with pytest.raises(ConflictError, match="stopped after the capture"):
        served_cell.client.start_trial(captured, cell="emulated", policy="sideways")
    assert (
        served_cell.client.start_trial(captured, cell="emulated", policy="sideways").object_id == captured.id
    )


def test_retry_is_rejected_if_a_stop_followed_its_first_attempt(served_cell):
    request = {
        "json": build_trial_body(served_cell.box.id),
        "headers": {"Idempotency-Key": "retried after a stop"},
    }
    with served_cell.assert_stationary():
        served_cell.start_evaluation("sideways")
        assert served_cell.server.post("/v1/trials", **request).json()["code"] == "cell_busy"
        stop_and_enable(served_cell)
        assert_rejected(served_cell.server.post("/v1/trials", **request))


def test_trial_is_rejected_if_a_stop_preceded_the_end_of_its_body(served_cell):
    url, body = served_cell.server.base_url, json.dumps(build_trial_body(served_cell.box.id))
    head = (
        f"POST /v1/trials HTTP/1.1\r\nHost: {url.host}\r\nAuthorization: Bearer {API_KEY}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\nExpect: 100-continue\r\n\r\n"
    )
    with served_cell.assert_stationary(), socket.create_connection((url.host, url.port), 60) as connection:
        connection.sendall(head.encode())
        assert connection.recv(1024).startswith(b"HTTP/1.1 100")
        stop_and_enable(served_cell)
        connection.sendall(body.encode())
        with HTTPResponse(connection) as reply:
            reply.begin()
            assert (reply.status, json.load(reply).get("code")) == (409, "stopped")


@pytest.mark.parametrize("action", ["trial", "evaluation", "park", "capture"])
def test_client_request_is_rejected_if_delayed_past_a_stop(served_cell, action):
    def delay_request(method, path):
        if method == "POST" and (action != "capture" or path.endswith("/capture")):
            stop_and_enable(served_cell)

    with (
        served_cell.assert_stationary(),
        start_proxy(served_cell, delay_request) as url,
        Client(url, api_key=API_KEY) as client,
    ):
        requests = {
            "trial": lambda: client.start_trial(served_cell.box, cell="emulated"),
            "evaluation": lambda: client.start_evaluation(
                [served_cell.box], cell="emulated", trials_per_object=1
            ),
            "park": lambda: client.park("emulated"),
            "capture": lambda: client.start_trial(client.capture("emulated"), cell="emulated"),
        }
        with pytest.raises(ConflictError, match="was stopped after"):
            requests[action]()


def test_client_retry_is_rejected_if_the_server_never_saw_the_first_attempt(served_cell):
    failures = [502]

    def fail_first_attempt(method, path):
        if method == "POST" and failures:
            stop_and_enable(served_cell)
            return failures.pop()

    with (
        start_proxy(served_cell, fail_first_attempt) as url,
        Client(url, api_key=API_KEY) as client,
        pytest.raises(ConflictError, match="was stopped after"),
    ):
        client.start_trial(served_cell.box, cell="emulated")


def test_client_request_is_rejected_if_a_stop_delays_its_clock_reading(served_cell):
    def delay_first_request(method, path):
        if not delayed_paths:
            delayed_paths.append(path)
            time.sleep(0.5)
            stop_and_enable(served_cell)

    delayed_paths = []
    with (
        start_proxy(served_cell, delay_first_request) as url,
        Client(url, api_key=API_KEY) as client,
        pytest.raises(ConflictError, match="was stopped after"),
    ):
        client.start_trial(served_cell.box, cell="emulated")


def run_command(url, *arguments):
    command = [Path(sys.executable).with_name("upend"), *arguments, "--url", url]
    environment = os.environ | {"UPEND_API_KEY": API_KEY}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def test_enable_command_is_rejected_if_delayed_past_a_stop(served_cell):
    def delay_request(method, path):
        if method == "POST":
            served_cell.server.request_json("POST", f"{CELL}/stop")

    with start_proxy(served_cell, delay_request) as url:
        assert "was stopped after" in run_command(url, "cell", "enable", "emulated").stderr
    assert not served_cell.client.get_cell("emulated").enabled


def test_trial_command_is_rejected_if_a_stop_comes_while_it_adds_its_object(served_cell):
    def delay_request(method, path):
        if (method, path) == ("POST", "/v1/objects"):
            time.sleep(0.5)
            stop_and_enable(served_cell)

    shape = ("--shape", "box", "--size-m", "0.12", "0.08", "0.035")
    with served_cell.assert_stationary(), start_proxy(served_cell, delay_request) as url:
        result = run_command(url, "trial", "--cell", "emulated", "--policy", "quitting", *shape)
        assert "was stopped after" in result.stderr


def test_stale_ready_and_enable_leave_a_later_evaluation_waiting(served_cell):
    headers = {"Upend-Requested-At": str(served_cell.server.request_json("GET", CELL)["server_time_s"])}
    stop_and_enable(served_cell)
    served_cell.start_evaluation("sideways")
    for action in ("ready", "enable"):
        assert_rejected(served_cell.server.post(f"{CELL}/{action}", headers=headers))
    assert served_cell.client.get_cell("emulated").state == "waiting"


def test_fault_counts_as_a_stop(served_cell):
    headers = {"Upend-Requested-At": str(served_cell.server.request_json("GET", CELL)["server_time_s"])}
    served_cell.control.inject("saturated_force")
    served_cell.wait_until(enabled=False)
    served_cell.control.clear()
    assert_rejected(served_cell.server.post(f"{CELL}/enable", headers=headers))


@pytest.mark.parametrize("value", ["nan", "yesterday"])
def test_invalid_request_time_is_rejected(served_cell, value):
    assert served_cell.server.post(f"{CELL}/park", headers={"Upend-Requested-At": value}).status_code == 422


def test_stream_pushes_a_stop_to_a_viewer(served_cell):
    url = f"ws://{served_cell.server.base_url.netloc.decode()}/v1/cells/stream"
    with connect(url, additional_headers={"Authorization": "Bearer viewer-key"}, proxy=None) as stream:
        assert json.loads(stream.recv(60))["items"][0]["enabled"]
        served_cell.client.stop("emulated")
        stream.send('{"echo": 7}')
        message = next(message for message in map(json.loads, stream) if message["echo"] == 7)
        assert message["items"][0]["reason"] == "stopped"
        stream.send("enable")
        with pytest.raises(ConnectionClosedError, match="1008"):
            list(stream)
