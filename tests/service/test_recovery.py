"""Recovery from killed, stopped or blocked processes, database outages, and changed policies."""

import json
import shutil
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil
import pytest

from upend.service.settings import Settings
from upend.skills.bundle import Bundle

DISC = ("circle", (0.1, 0.1, 0.03))


@pytest.fixture
def start_server_on_each_database(start_server, database_url, plugin_environment):
    return lambda *flags, env={}: start_server(
        *flags, env=plugin_environment | env | {"UPEND_DATABASE_URL": database_url}
    )


def list_results(server, evaluation):
    trials = server.list_items("/v1/trials", evaluation_id=evaluation["id"], limit=1000)
    return sorted(
        (trial["seed"], trial["status"], trial["success"], trial["final_tilt_deg"], trial["steps"])
        for trial in trials
    )


def list_workers(server):
    children = psutil.Process(server.process.pid).children()
    return [child for child in children if "upend.service.execution.worker_main" in child.cmdline()]


def wait_for_exit(processes):
    """Return whether all `processes` exit in time. An orphan may remain a zombie until init reaps it."""
    for _ in range(600):
        _, processes = psutil.wait_procs(processes, timeout=0.1)
        if all(process.status() == psutil.STATUS_ZOMBIE for process in processes):
            return True
    return False


def start_blocked_trial(server, **fields):
    """Return a running trial that `block_file` blocks."""
    trial = server.run_trial(server.add_object(*DISC), wait=0, policy="gated", **fields)
    return server.wait_until(f"/v1/trials/{trial['id']}", lambda state: state["status"] == "running")


def test_evaluation_survives_killed_workers_and_server(server, start_server):
    undisturbed = server.run_evaluation([server.add_object()], 200, seed=4)
    first = start_server("--workers", "1")
    evaluation = first.run_evaluation([first.add_object()], 200, seed=4, wait=0)
    path = f"/v1/evaluations/{evaluation['id']}"
    done = first.wait_until(path, lambda state: state["done"] > 0)["done"]
    for worker in list_workers(first):
        worker.kill()
    assert first.wait_until(path, lambda state: state["done"] > done)["status"] == "running"
    first.process.kill()
    first.process.wait()

    second = start_server()
    resumed = second.request_json("GET", path, params={"wait": 300})
    assert (resumed["status"], resumed["done"], resumed["errors"]) == ("finished", 200, 0)
    assert list_results(second, resumed) == list_results(server, undisturbed)


def test_blocked_worker_exits_with_the_server(start_server, plugin_environment, block_file):
    server = start_server(env=plugin_environment | {"UPEND_WORKER_NICENESS": 1})
    server.run_trial(server.add_object())
    start_blocked_trial(server)
    orphans = list_workers(server)
    assert all(worker.nice() > psutil.Process().nice() or worker.nice() == 19 for worker in orphans)
    server.process.kill()
    assert orphans
    assert wait_for_exit(orphans)


def test_sigterm_answers_waiting_requests_and_requeues_their_trials(
    start_server_on_each_database, block_file
):
    first = start_server_on_each_database()
    object_record = first.add_object(*DISC)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(first.run_trial, object_record, policy="gated")
        first.wait_until("/v1/trials?status=running", lambda page: page["items"])
        first.process.terminate()
        trial = waiting.result()
    assert (trial["status"], first.process.wait()) == ("running", 0)
    block_file.unlink()
    assert (
        start_server_on_each_database().request_json("GET", f"/v1/trials/{trial['id']}?wait=300")["status"]
        == "finished"
    )


@pytest.mark.skipif(not psutil.LINUX, reason="limits another process's file size")
def test_unwritable_disk_returns_503_and_keeps_results(start_server, plugin_environment, block_file):
    server = start_server(env=plugin_environment)
    trial, process = start_blocked_trial(server), psutil.Process(server.process.pid)
    original_limit = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (1, original_limit[1]))
    block_file.unlink()
    reply = server.post("/v1/trials", json={"object_id": trial["object_id"]})
    assert (reply.status_code, reply.json()["code"]) == (503, "database_unavailable")
    upload = server.post("/v1/features", files={"depth": bytes(2**21)})
    assert (upload.status_code, upload.json()["code"]) == (503, "disk_unavailable")
    assert server.request_json("GET", f"/v1/trials/{trial['id']}?wait=1")["status"] == "running"
    process.rlimit(psutil.RLIMIT_FSIZE, original_limit)
    ended = server.request_json("GET", f"/v1/trials/{trial['id']}?wait=300")
    assert (ended["status"], server.list_items("/v1/trials")) == ("finished", [ended])


def test_sigterm_stores_a_job_that_finishes_while_draining(start_server, plugin_environment, block_file):
    server = start_server(env=plugin_environment)
    server.run_trial(server.add_object())
    start_blocked_trial(server)
    server.process.terminate()
    block_file.unlink()
    assert server.process.wait() == 0
    with closing(sqlite3.connect(server.data / "upend.db")) as db:
        assert db.execute("SELECT status FROM trials").fetchall() == [("finished",)] * 2


def test_database_outage_returns_503_and_uses_no_attempt(
    start_server_on_each_database, database_url, block_file, request
):
    server = start_server_on_each_database()
    trial = start_blocked_trial(server)
    if database_url.startswith("sqlite"):
        file = Path(database_url.removeprefix("sqlite:///"))
        disconnect, reconnect = (
            partial(file.rename, f"{file}.away"),
            partial(Path(f"{file}.away").rename, file),
        )
    else:
        postgres = request.getfixturevalue("postgres")
        disconnect, reconnect = postgres.kill_server, postgres.start_server
    disconnect()
    try:
        for reply in (
            server.get("/healthz"),
            server.get("/v1/trials"),
            server.post("/v1/trials", json={"object_id": trial["object_id"]}),
        ):
            assert (reply.status_code, reply.json()["code"]) == (503, "database_unavailable")
        assert "upend_database_up 0.0" in server.get("/metrics").text
        time.sleep(1.2)  # The scheduler polls each second for a cancellation.
        block_file.unlink()
        time.sleep(0.5)
    finally:
        reconnect()
    ended = server.request_json("GET", f"/v1/trials/{trial['id']}?wait=300")
    assert (ended["status"], server.list_items("/v1/trials")) == ("finished", [ended])
    assert "upend_workers_lost_total 0.0" in server.get("/metrics").text
    assert server.run_trial(server.add_object())["status"] == "finished"


def test_frozen_worker_is_replaced(start_server):
    server = start_server(env={"UPEND_WORKER_TIMEOUT_S": 3})
    object_record = server.add_object()
    server.run_trial(object_record)
    [frozen] = list_workers(server)
    frozen.send_signal(signal.SIGSTOP)
    assert server.run_trial(object_record)["status"] == "finished"
    assert wait_for_exit([frozen])


def test_cancel_frees_a_blocked_worker(server, box, block_file):
    server.request_json("POST", f"/v1/trials/{start_blocked_trial(server)['id']}/cancel")
    assert server.run_trial(box, wait=100)["status"] == "finished"


def test_hung_plugin_fails_its_trial(start_server, plugin_environment, block_file):
    server = start_server(env=plugin_environment | {"UPEND_WORKER_TIMEOUT_S": 0.5})
    trial = server.run_trial(server.add_object(*DISC), policy="gated")
    assert (trial["status"], trial["failure_reason"]) == ("finished", "policy_error")
    assert "no answer in 0.5 s" in trial["error"]


def test_new_bundle_keeps_objects_and_separates_results(
    start_server, plugin_environment, block_file, sample_files, tmp_path
):
    first = start_server(env=plugin_environment)
    depth_object = first.request_json("POST", "/v1/objects/from-depth", files=sample_files)
    before, unfinished = first.run_trial(depth_object, seed=1), start_blocked_trial(first)
    first.process.kill()
    first.process.wait()

    bundle = shutil.copytree(Bundle.load(Settings().bundle).path, tmp_path / "bundle")
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["measured_range"]["largest_m"][0] = 0.1
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    second = start_server("--bundle", bundle, env=plugin_environment)
    assert second.request_json("GET", f"/v1/trials/{unfinished['id']}")["status"] == "interrupted"
    after = second.run_trial(depth_object, seed=1)
    assert after["final_tilt_deg"] == before["final_tilt_deg"]
    features = second.request_json("GET", f"/v1/objects/{depth_object['id']}")["features"]
    assert (features["size_m"], features["in_range"]) == (depth_object["features"]["size_m"], False)
    rows = second.list_items("/v1/success-rates", object_id=depth_object["id"])
    assert sorted(row["bundle"] for row in rows) == sorted((before["bundle"], after["bundle"]))


def test_edited_plugin_is_rejected_then_gets_a_new_version(start_server, plugin_environment, tmp_path):
    source = shutil.copy(plugin_environment["PYTHONPATH"] / "plugins.py", tmp_path / "mine.py")
    options = {"env": {"PYTHONPATH": tmp_path}}
    first = start_server("--policy", "mine=mine:Idle", "--policy", "other=mine:Raising", **options)
    assert first.request_json("GET", "/v1/skills")["policies"][-2:] == ["mine", "other"]
    object_record = first.add_object()
    first.run_trial(object_record, policy="mine", seed=1)
    source.write_text(source.read_text().replace("(0, 0, 0, 0)", "(0, 0, 1, 0)"))
    evaluation = first.run_evaluation([object_record], 1, policies=["mine"])
    assert "changed on disk" in first.list_items("/v1/trials", evaluation_id=evaluation["id"])[0]["error"]
    first.process.terminate()
    first.process.wait()

    second = start_server("--policy", "mine=mine:Idle", **options)
    second.run_trial(object_record, policy="mine", seed=1)
    assert [row["trials"] for row in second.list_items("/v1/success-rates")] == [1, 1]
