"""The content of `/metrics` and of the server's log."""

import json
import subprocess
from contextlib import suppress

from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import InvalidStatus


def sum_metric(server, name, **labels):
    samples = (
        s for family in text_string_to_metric_families(server.get("/metrics").text) for s in family.samples
    )
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def test_metrics_count_queue_depth_outcomes_and_requests(each_server, block_file):
    server = each_server
    series = {
        "successes": ("upend_trials_total", {"policy": "scripted", "outcome": "success"}),
        "failures": ("upend_trials_total", {"policy": "idle", "outcome": "failure"}),
        "policy_errors": ("upend_trials_total", {"policy": "raising", "outcome": "failure"}),
        "cancelled": ("upend_trials_stopped_total", {"status": "cancelled"}),
        "timed": ("upend_trial_run_seconds_count", {"kind": "single"}),
        "posts": ("upend_request_seconds_count", {"route": "/v1/trials", "method": "POST", "status": "200"}),
        "cancels": ("upend_request_seconds_count", {"route": "/v1/evaluations/{evaluation_id}/cancel"}),
    }
    before = {key: sum_metric(server, name, **labels) for key, (name, labels) in series.items()}
    disc = server.add_object("circle", (0.1, 0.1, 0.03))
    assert server.run_trial(server.add_object(mass_kg=0.15), seed=1)["success"]
    server.run_trial(disc, policy="idle")
    server.run_trial(disc, policy="raising")
    blocked_evaluation = server.run_evaluation([disc], 400, wait=0, policies=["gated"])
    server.wait_until(
        f"/v1/trials?evaluation_id={blocked_evaluation['id']}&status=running&limit=400",
        lambda page: len(page["items"]) == 200,
    )
    assert [
        sum_metric(server, "upend_queue_depth", kind="evaluation", status=s) for s in ("queued", "running")
    ] == [200, 200]
    server.request_json("POST", f"/v1/evaluations/{blocked_evaluation['id']}/cancel")
    increments = {
        key: sum_metric(server, name, **labels) - before[key] for key, (name, labels) in series.items()
    }
    assert increments == dict(zip(series, (1, 1, 1, 400, 3, 3, 1), strict=True))


def test_log_is_json_with_trial_ids_and_no_key(start_server, plugin_environment, open_stream, tmp_path):
    env = plugin_environment | {"UPEND_API_KEY": "sesame", "UPEND_LOG_LEVEL": "DEBUG"}
    with (tmp_path / "log").open("w") as file:
        server = start_server(env=env, stderr=file)
    for path in ("/v1/trials?key=sesame", "/sesame", "/v1/trials/sesame"):
        assert server.get(path, headers={"Authorization": "Bearer sesame!"}).status_code == 401
    with suppress(InvalidStatus), open_stream(server, "x", "?key=sesame"):
        pass
    server.request_json("POST", "/v1/session", json={"key": "sesame"})
    valid_trial, failed_trial = (
        server.run_trial(server.add_object()),
        server.run_trial(server.add_object("circle", (0.1, 0.1, 0.03)), policy="raising"),
    )
    metrics_text = server.get("/metrics").text
    server.process.terminate()
    server.process.wait()

    text = (tmp_path / "log").read_text()
    assert not any(secret in text + metrics_text for secret in ("sesame", *server.cookies.values()))
    lines = [json.loads(line) for line in text.splitlines()]
    for trial, level in ((valid_trial, "info"), (failed_trial, "warning")):
        trial_events = {line["message"]: line for line in lines if line.get("trial_id") == trial["id"]}
        assert trial_events.keys() == {"trial accepted", "trial ended"}
        assert (trial_events["trial ended"]["status"], trial_events["trial ended"]["level"]) == (
            trial["status"],
            level,
        )
    assert sum(line.get("status") == 401 for line in lines) == 3
    assert any("no discs" in line.get("traceback", "") for line in lines)


def test_unread_log_pipe_does_not_block_the_server(start_server):
    server = start_server(env={"UPEND_LOG_LEVEL": "debug"}, stderr=subprocess.PIPE)
    for _ in range(600):  # The log lines fill a pipe's buffer twice over.
        server.get("/v1/skills", timeout=60)
    server.process.terminate()
    assert server.process.wait(60) == 0
