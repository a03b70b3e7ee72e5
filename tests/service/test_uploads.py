"""No upload, and no queue of writers, stalls the server or exhausts its memory."""

import signal
import sqlite3
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress

import psutil
import pytest

from upend.api.middleware.access import UPLOAD_PATHS

WRITER_COUNT = 60


def find_upload_workers(server):
    children = psutil.Process(server.process.pid).children()
    return [child for child in children if "upend.service.objects.upload_worker_main" in child.cmdline()]


@contextmanager
def stall_upload(server, sample_files):
    """Yield a new server's only upload worker, suspended, and the future of the request that waits for it."""
    server.request_json("POST", "/v1/features", files=sample_files)
    [worker] = find_upload_workers(server)
    worker.suspend()
    with ThreadPoolExecutor() as executor:
        try:
            # One of the two finishes, in a second worker, and only because the other has taken the first.
            requests = [executor.submit(server.post, "/v1/features", files=sample_files) for _ in range(2)]
            [finished], [stalled] = wait(requests, return_when=FIRST_COMPLETED)
            assert finished.result().status_code == 200
            yield worker, stalled
        finally:
            with suppress(psutil.NoSuchProcess):
                worker.kill()


def test_killed_worker_fails_its_upload_while_the_server_keeps_serving(start_server, sample_files):
    server = start_server()
    with stall_upload(server, sample_files) as (worker, request):
        assert server.get("/healthz").status_code == 200
        worker.kill()
        response = request.result()
    assert (response.status_code, response.json()["code"]) == (422, "decoding_failed")
    server.request_json("POST", "/v1/features", files=sample_files)


def test_sigterm_ends_a_stalled_upload_and_the_server(start_server, sample_files):
    server = start_server(env={"UPEND_UPLOAD_TIMEOUT_S": 3600})
    with stall_upload(server, sample_files) as (worker, request):
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(120) == 0
        assert not worker.is_running()
        assert (request.result().status_code, request.result().json()["code"]) == (503, "server_stopping")


@pytest.mark.parametrize(
    ("filename", "status", "code"),
    [
        ("camera_nested_aliases.yaml", 422, "unreadable_camera"),
        ("camera_long_number.json", 422, "unreadable_camera"),
        ("large_accessor.glb", 413, "mesh_too_large"),
        ("shared_vertices.glb", 201, None),
        ("deep_nodes.glb", 201, None),
        ("truncated.ply", 422, "unreadable_mesh"),
    ],
)
def test_costly_file_is_answered_within_the_worker_limits(
    server, sample_files, shared, filename, status, code
):
    file = (filename, (shared / "cases" / filename).read_bytes())
    if filename.startswith("camera"):
        response = server.post("/v1/features", files=sample_files | {"camera": file})
    else:
        response = server.post("/v1/objects/from-mesh", files={"mesh": file})
    assert (response.status_code, response.json().get("code")) == (status, code)


def test_change_of_mass_does_not_read_the_stored_image(server, sample_files, execute_sql):
    original = server.request_json("POST", "/v1/objects/from-depth", files=sample_files, data={"mass_kg": 3})
    expected = server.request_json(
        "POST", "/v1/objects/from-depth", files=sample_files, data={"mass_kg": 0.2}
    )
    execute_sql("UPDATE uploads SET data = ? WHERE object_id = ?", b"damaged", original["id"])
    revised = server.request_json("PATCH", f"/v1/objects/{original['id']}", json={"mass_kg": 0.2})
    assert revised["features"] == expected["features"] != original["features"]


def test_stored_image_is_measured_again_when_its_features_are_not_cached(server, sample_files, execute_sql):
    original = server.request_json("POST", "/v1/objects/from-depth", files=sample_files)
    execute_sql("DELETE FROM features WHERE object_id = ?", original["id"])
    assert server.request_json("GET", f"/v1/objects/{original['id']}") == original


def test_multipart_body_on_a_json_route_is_limited_to_one_megabyte(assert_rejected):
    assert_rejected(413, "body_too_large", "1 MB", "POST", "/v1/objects", files={"depth": bytes(2**20)})


def test_upload_paths_are_the_routes_that_take_forms(server):
    paths = server.request_json("GET", "/openapi.json")["paths"]
    form_paths = {
        path
        for path, operations in paths.items()
        if "multipart/form-data" in operations.get("post", {}).get("requestBody", {}).get("content", {})
    }
    assert form_paths == set(UPLOAD_PATHS)


def test_health_does_not_queue_behind_waiting_writers(sqlite_server):
    server = sqlite_server
    path = f"/v1/objects/{server.add_object()['id']}"
    with (
        ThreadPoolExecutor(WRITER_COUNT) as executor,
        closing(sqlite3.connect(server.data / "upend.db")) as db,
    ):
        db.execute("BEGIN IMMEDIATE")
        writes = [executor.submit(server.patch, path, json={"name": "x"}) for _ in range(WRITER_COUNT)]
        time.sleep(1)
        assert server.get("/healthz").status_code == 200
        # One writer times out every 5 s, and a request for one of the 40 shared threads would follow 20.
        assert sum(write.done() for write in writes) < 10
