"""The `upend` commands as a user types them."""

import json
import os
import pty
import shutil
import signal
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.support.paths import SAMPLES

IMAGE_ARGUMENTS = (SAMPLES / "box.png", "--camera", SAMPLES / "camera.json")


def test_local_features_match_served_features_and_store_nothing(run_upend, server, tmp_path):
    arguments = ("features", *IMAGE_ARGUMENTS, "--json")
    assert run_upend(*arguments) == run_upend(*arguments, "--url", server.base_url)
    assert not list(tmp_path.iterdir())


def test_local_features_apply_the_upload_timeout(run_upend):
    variables = {"UPEND_UPLOAD_TIMEOUT_S": 0.001}
    assert "UPEND_UPLOAD_TIMEOUT_S" in run_upend("features", *IMAGE_ARGUMENTS, variables=variables, status=1)


def test_rates_without_a_store_fails_and_creates_none(run_upend, tmp_path):
    assert "holds no results" in run_upend("rates", status=1)
    assert not list(tmp_path.iterdir())


def test_local_runs_pool_trials_of_one_file_and_never_resume_a_queue(run_upend, tmp_path):
    trial = run_upend("trial", *IMAGE_ARGUMENTS, "--seed", 0, "--json")
    evaluation = run_upend("eval", *IMAGE_ARGUMENTS, "-n", 2, "--policy", "adaptive,scripted", "--json")
    assert (trial["success"], evaluation["object_ids"]) == (True, [trial["object_id"]])
    assert (evaluation["done"], evaluation["comparisons"][0]["verdict"]) == (4, "too few trials")
    assert [row["trials"] for row in run_upend("rates", "--json")["items"]] == [3, 2]

    with closing(sqlite3.connect(tmp_path / "upend-data" / "upend.db")) as database:
        database.execute("UPDATE trials SET status = 'queued' WHERE id = ?", [trial["id"]])
        database.commit()
        assert "unfinished" in run_upend("rates", status=1)
        assert database.execute("SELECT count(*) FROM trials WHERE status = 'queued'").fetchone() == (1,)


def test_discovered_server_runs_the_trial_and_prints_names_verbatim(run_upend, server, tmp_path):
    name = "[red]x[/] :smile: 茶筒"
    arguments = ("trial", "--shape", "box", "--size-m", 0.11, 0.07, 0.03, "--name", name, "--policy", "idle")
    port = server.base_url.port
    trial = run_upend(*arguments, "--override", "wall_height_m=0.1", "--json", port=port, status=3)
    assert server.request_json("GET", f"/v1/trials/{trial['id']}")["overrides"] == {"wall_height_m": 0.1}
    assert name in run_upend("rates", "--object-id", trial["object_id"], "--group-by", "object", port=port)

    server.delete(f"/v1/objects/{trial['object_id']}")
    output = run_upend(*arguments, port=port, status=3)
    assert name in output
    assert "failure (not_upright)" in output
    assert trial["object_id"] not in output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", [("trial",), ("eval", "-n", 1)], ids=["trial", "eval"])
def test_run_prints_the_side_force_limit_and_failure_cause(run_upend, server, disc, command):
    flags = (
        "--side",
        0,
        "--policy",
        "raising",
        "--override",
        "gripper=franka-hand",
        "--override",
        "force_limit_n=15",
    )
    status = 3 if command == ("trial",) else 0
    output = run_upend(*command, disc["id"], *flags, port=server.base_url.port, status=status)
    assert f"0: turn {disc['sides'][0]['description']} toward the wall" in output
    assert "15 N" in output
    assert "policy_fault" in output


def test_rates_filters_by_side(run_upend, server, box):
    for side in (0, 2):
        server.run_trial(box, policy="idle", side=side)
    table = run_upend("rates", "--object-id", box["id"], "--side", 2, "--json", port=server.base_url.port)
    assert [row["side"] for row in table["items"]] == [2]


def test_unreachable_named_server_is_not_replaced_by_a_local_run(run_upend, unused_port, tmp_path):
    assert "No answer" in run_upend("trial", *IMAGE_ARGUMENTS, "--url", f"127.0.0.1:{unused_port}", status=1)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("trial",), "one object"),
        (("trial", "absent.png"), "absent.png"),
        (("trial", "obj_1", "--mass-kg", 0.1), "--mass-kg goes with"),
        (("eval", "--shape", "box"), "--size-m"),
        (("eval", "--suite", "bench", "--override", "pace"), "NAME=NUMBER"),
        (("features", *IMAGE_ARGUMENTS, "--roi", "1,2"), "x0,y0,x1,y1"),
        (("cell", "emulate", "--task", "repeat"), "pivot, retrieve"),
    ],
)
def test_invalid_arguments_are_named_before_anything_is_stored(run_upend, tmp_path, arguments, cause):
    assert cause in run_upend(*arguments, status=1)
    assert not list(tmp_path.iterdir())


def test_evaluation_with_errors_exits_with_3(run_upend, server, unmeasurable_object):
    assert "error: 1" in run_upend(
        "eval", unmeasurable_object["id"], "-n", 1, "--url", server.base_url, status=3
    )


@pytest.mark.parametrize(("command", "signal_number"), [("trial", signal.SIGINT), ("eval", signal.SIGTERM)])
def test_interrupt_cancels_the_work(start_command, server, block_file, disc, command, signal_number):
    trials = f"/v1/trials?object_id={disc['id']}"
    with start_command(command, disc["id"], "--policy", "gated", "--url", server.base_url) as process:
        server.wait_until(trials, lambda page: any(trial["status"] == "running" for trial in page["items"]))
        process.send_signal(signal_number)
        assert "was cancelled" in process.communicate()[1]
    assert process.returncode == 130
    assert {trial["status"] for trial in server.request_json("GET", trials)["items"]} == {"cancelled"}


def test_progress_on_a_terminal_leaves_stdout_as_json(start_command, server, box):
    primary_fd, secondary_fd = pty.openpty()
    with start_command(
        "trial", box["id"], "--seed", 0, "--json", "--url", server.base_url, stderr=secondary_fd
    ) as process:
        os.close(secondary_fd)
        terminal_output = b""
        with os.fdopen(primary_fd, "rb", 0) as terminal, suppress(OSError):
            while chunk := terminal.read(2**16):
                terminal_output += chunk
        assert json.load(process.stdout)["success"]
    assert b"hold, 0 degrees from upright" in terminal_output


@pytest.mark.parametrize("command", [("trial",), ("eval", "-n", 1)])
def test_object_warnings_are_printed(start_command, server, command):
    heavy_object = server.add_object(mass_kg=4.5)
    _, stderr = start_command(
        *command, heavy_object["id"], "--policy", "idle", "--url", server.base_url
    ).communicate()
    assert heavy_object["features"]["warnings"][0] in stderr


@pytest.fixture
def other_bundle(bundle, tmp_path_factory):
    """Return a bundle whose measured range ends at a length of 100 mm."""
    directory = shutil.copytree(bundle.path, tmp_path_factory.mktemp("other") / "bundle")
    manifest = json.loads((directory / "manifest.json").read_text())
    manifest["measured_range"]["largest_m"][0] = 0.1
    (directory / "manifest.json").write_text(json.dumps(manifest))
    return directory


def test_bundle_variable_overrides_a_discovered_server(run_upend, server, other_bundle):
    options = {"port": server.base_url.port, "variables": {"UPEND_BUNDLE": other_bundle}}
    assert not run_upend("features", *IMAGE_ARGUMENTS, "--json", **options)["in_range"]


def test_bundle_variable_that_a_named_server_contradicts_is_an_error(run_upend, server, box, other_bundle):
    variables = {"UPEND_BUNDLE": other_bundle}
    assert "UPEND_BUNDLE" in run_upend(
        "trial", box["id"], "--url", server.base_url, variables=variables, status=1
    )


def test_policy_variable_must_match_the_servers_plugin(run_upend, server, box):
    arguments = ("trial", box["id"], "--policy", "idle", "--url", server.base_url)
    variables = {"PYTHONPATH": Path(__file__).parents[1] / "service", "UPEND_POLICY": "idle=plugins:Idle"}
    assert "not_upright" in run_upend(*arguments, variables=variables, status=3)
    variables["UPEND_POLICY"] = "idle=plugins:Raising"
    assert "UPEND_POLICY" in run_upend(*arguments, variables=variables, status=1)


def test_data_directory_variable_selects_the_store(run_upend, sqlite_server, tmp_path):
    port = sqlite_server.base_url.port
    assert "holds no results" in run_upend(
        "rates", port=port, variables={"UPEND_DATA_DIR": tmp_path}, status=1
    )
    assert "items" in run_upend(
        "rates", "--json", port=port, variables={"UPEND_DATA_DIR": sqlite_server.data}
    )
