"""A request over a limit is rejected promptly, and other requests keep working."""

import socket
from contextlib import ExitStack

import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from upend.api.middleware.traffic import MAX_REQUESTS, MAX_UPLOADS
from upend.api.server import MAX_MESSAGE_BYTES

DISC_ARGUMENTS = ("circle", (0.1, 0.1, 0.03))


@pytest.fixture(scope="module")
def server(run_server, plugin_environment, tmp_path_factory):
    limits = {"UPEND_MAX_QUEUED": 200, "UPEND_MAX_QUEUED_SINGLES": 2, "UPEND_MAX_WEBSOCKETS": 2}
    keys = {"UPEND_API_KEY": "sesame", "UPEND_VIEWER_KEY": "peephole"}
    with run_server(
        tmp_path_factory.mktemp("data"), "--workers", "1", env=plugin_environment | limits | keys
    ) as limited_server:
        limited_server.headers["Authorization"] = "Bearer sesame"
        yield limited_server


@pytest.fixture
def blocked_trial(server, block_file):
    trial = server.run_trial(server.add_object(*DISC_ARGUMENTS), wait=0, policy="gated")
    return server.wait_until(f"/v1/trials/{trial['id']}", lambda state: state["status"] == "running")


def wait_for_connection_count(server, kind, count):
    metric_line = f'upend_open_connections{{kind="{kind}"}} {count}.0'
    assert any(metric_line in server.get("/metrics").text for _ in range(20_000))


def test_full_queue_accepts_only_retries_and_single_trials(server, disc, block_file, assert_rejected):
    body = {"object_ids": [disc["id"]], "policies": ["gated"], "trials_per_object": 200}
    key = {"Idempotency-Key": "full"}
    first = server.request_json("POST", "/v1/evaluations", json=body, headers=key)
    server.wait_until(f"/v1/evaluations/{first['id']}", lambda state: state["status"] == "running")
    assert server.run_trial(server.add_object())["status"] == "finished"
    assert_rejected(429, "queue_full", "100 trials of evaluations", "POST", "/v1/evaluations", json=body)
    assert server.post("/v1/evaluations", json=body).headers["retry-after"]
    assert_rejected(
        422, "evaluation_too_large", "200", "POST", "/v1/evaluations", json=body | {"trials_per_object": 201}
    )
    assert server.request_json("POST", "/v1/evaluations", json=body, headers=key)["id"] == first["id"]
    server.request_json("POST", f"/v1/evaluations/{first['id']}/cancel")
    server.request_json(
        "POST", f"/v1/evaluations/{server.request_json('POST', '/v1/evaluations', json=body)['id']}/cancel"
    )


def test_single_trials_have_a_separate_queue_limit(server, box, blocked_trial, block_file, assert_rejected):
    queued_trials = [server.run_trial(box, wait=0) for _ in range(2)]
    assert_rejected(429, "queue_full", "2 single trials", "POST", "/v1/trials", json={"object_id": box["id"]})
    block_file.unlink()
    server.request_json("GET", f"/v1/trials/{queued_trials[-1]['id']}?wait=300")
    assert server.run_trial(box)["status"] == "finished"


def test_websockets_are_limited_in_number_and_in_message_size(server, blocked_trial):
    def connect_stream(key):
        url = f"ws://{server.base_url.netloc.decode()}/v1/trials/{blocked_trial['id']}/stream"
        return connect(url, proxy=None, additional_headers={"Authorization": f"Bearer {key}"})

    with connect_stream("peephole") as first, connect_stream("peephole"):
        with pytest.raises(InvalidStatus, match="429"):
            connect_stream("peephole")
        with connect_stream("sesame") as operator_socket:
            assert "scene" in operator_socket.recv()
        first.send(bytes(MAX_MESSAGE_BYTES + 1))
        with pytest.raises(ConnectionClosedError, match="1009"):
            list(first)
        wait_for_connection_count(server, "stream", 1)
        with connect_stream("peephole") as third:
            assert "scene" in third.recv()


def open_connections(stack, server, request_head, count):
    for _ in range(count):
        connection = socket.create_connection((server.base_url.host, server.base_url.port))
        stack.enter_context(connection).sendall(f"{request_head}\r\nHost: localhost\r\n\r\n".encode())


def test_unfinished_uploads_occupy_only_upload_slots(server, sample_files, assert_rejected):
    request_head = (
        "POST /v1/features HTTP/1.1\r\nAuthorization: Bearer sesame\r\nContent-Length: 1000\r\n"
        "Content-Type: multipart/form-data; boundary=x"
    )
    with ExitStack() as stack:
        open_connections(stack, server, request_head, MAX_UPLOADS)
        wait_for_connection_count(server, "upload", MAX_UPLOADS)
        assert_rejected(429, "too_many_connections", "uploads", "POST", "/v1/features", files=sample_files)
    wait_for_connection_count(server, "upload", 0)
    server.request_json("POST", "/v1/features", files=sample_files)


def test_stop_and_health_bypass_the_request_limit(server, blocked_trial):
    request_head = f"GET /v1/trials/{blocked_trial['id']}?wait=3600 HTTP/1.1\r\nAuthorization: Bearer sesame"
    with ExitStack() as stack:
        server.headers["Authorization"] = "Bearer peephole"
        open_connections(stack, server, request_head, MAX_REQUESTS)
        wait_for_connection_count(server, "request", MAX_REQUESTS + 1)
        server.headers["Authorization"] = "Bearer sesame"
        assert server.get("/v1/skills").status_code == 429
        assert server.get("/healthz").status_code == 200
        assert server.post("/v1/cells/absent/stop").status_code == 404
    # The server ends a long poll whose client has disconnected.
    wait_for_connection_count(server, "request", 1)
