"""A server that starts without its devices, freezes, dies or is shut down."""

import signal
import sqlite3
import time
from contextlib import closing

from tests.support.emulated_cell import CELL_PATH, wait_until_at_rest
from upend.emulator.control import emulate


def test_cell_requires_an_api_key_even_on_loopback(get_startup_error):
    assert "needs UPEND_API_KEY" in get_startup_error(env={"UPEND_CELL": "cell.toml"})


def test_motion_never_resumes_after_server_freeze_kill_or_shutdown(
    serve_cell, measure_braking_delay, tmp_path
):
    """One scenario, because each restart must see the database that the previous server left."""
    path = tmp_path / "my cell.toml"
    data = tmp_path / "data"
    flags = ("--lockstep", "--patience-s", 3)
    with emulate(path, *flags) as stopped_emulator:
        stopped_emulator.path = path
    with serve_cell(stopped_emulator, data) as harness:
        status = harness.server.wait_until(CELL_PATH, lambda cell: cell["device_faults"])
        assert (status["enabled"], status["reason"]) == (False, "not_enabled")
        assert [fault["reason"] for fault in status["device_faults"]] == [
            "force_fault",
            "gripper_fault",
            "no_camera",
        ]
        assert harness.server.post(f"{CELL_PATH}/enable").json()["code"] == "force_fault"
        for reply in (
            harness.server.get(f"{CELL_PATH}/camera.jpg"),
            harness.server.post(f"{CELL_PATH}/capture"),
        ):
            assert (reply.status_code, reply.json()["code"]) == (409, "no_camera")

        with emulate(path, *flags) as control:
            harness.control, control.path = control, path
            assert harness.client.enable("emulated").device_faults == []
            frozen, onset_s = harness.run_until_moving(
                lambda: harness.start_trial("sideways", idempotency_key="frozen")
            )
            harness.server.process.send_signal(signal.SIGSTOP)
            try:
                control.resume()
                wait_until_at_rest(control, onset_s)
            finally:
                harness.server.process.send_signal(signal.SIGCONT)
            assert measure_braking_delay(control, onset_s) <= 0.6
            assert harness.client.wait(frozen).error.startswith("server_frozen")

            harness.reset()
            evaluation = harness.start_evaluation("sideways", trials=2)
            cell, onset_s = harness.run_until_moving(
                lambda: harness.server.request_json("POST", f"{CELL_PATH}/ready")
            )
            time.sleep(1.2)  # Longer than the interval at which trajectory chunks are stored.
            harness.server.process.kill()
            harness.server.process.wait()
            control.resume()
            wait_until_at_rest(control, onset_s)
            assert measure_braking_delay(control, onset_s) <= 0.01

            box = harness.box
            with serve_cell(control, data) as harness:
                harness.box = box
                with harness.assert_stationary():
                    assert harness.client.get_cell("emulated").reason == "not_enabled"
                    assert harness.client.enable("emulated").state == "idle"
                    assert harness.start_trial("sideways", idempotency_key="frozen").id == frozen.id
                assert harness.client.get_evaluation(evaluation).status == "interrupted"
                assert {trial.status for trial in harness.client.trials()} == {"interrupted"}
                assert harness.client.trajectory(cell["running"]["trial_id"]).frames

                harness.reset()
                last, onset_s = harness.run_until_moving(lambda: harness.start_trial("sideways"))
                harness.server.process.terminate()
                time.sleep(1)
                control.resume()
                harness.server.process.wait()
                assert measure_braking_delay(control, onset_s) <= 0.6
    with closing(sqlite3.connect(data / "upend.db")) as db:
        stored = db.execute("SELECT status, error FROM trials WHERE id = ?", [last.id]).fetchone()
    assert stored == ("interrupted", "interrupted: The server was shut down.")
