"""`upend.Client` against a real server, directly and through a proxy that injects faults."""

import json
import select
import signal
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import suppress
from datetime import datetime, timedelta

import numpy as np
import pytest
import trimesh
from PIL import Image

from tests.support.paths import SAMPLES
from upend import Client, UpendError
from upend.client import TimedOutError, UnreachableError, base
from upend.client.stream import to_frame
from upend.errors import InvalidInputError, NotFoundError

DEPTH_PATH = SAMPLES / "box.png"
CAMERA_PATH = SAMPLES / "camera.json"


@pytest.fixture
def faulty_proxy(server):
    """Yield a TCP proxy to `server`. Each connection consumes one entry of its `faults`.

    Bytes are sent in place of the server's response. An integer closes the connection after that many bytes.
    """

    class ProxyHandler(socketserver.BaseRequestHandler):
        def handle(self):
            fault = proxy.faults.pop(0) if proxy.faults else 10**9
            if isinstance(fault, bytes):
                self.request.recv(2**16)
                self.request.sendall(fault)
                return self.request.recv(1)
            with socket.create_connection(("127.0.0.1", server.base_url.port)) as upstream, suppress(OSError):
                while fault >= 0:
                    [readable, *_], _, _ = select.select([self.request, upstream], [], [])
                    if not (data := readable.recv(2**16)):
                        break
                    if readable is upstream:
                        self.request.sendall(data[:fault])
                        fault -= len(data)
                    else:
                        upstream.sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), ProxyHandler) as proxy:
        proxy.faults = []
        proxy.daemon_threads = True
        proxy.url = f"127.0.0.1:{proxy.server_address[1]}"
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        yield proxy
        proxy.shutdown()


def build_response(status, *headers):
    return "\r\n".join(
        [f"HTTP/1.1 {status} X", *headers, "Content-Length: 0", "Connection: close", "", ""]
    ).encode()


def test_arrays_and_files_give_the_same_features(client):
    camera = json.loads(CAMERA_PATH.read_text())
    fx, fy, cx, cy = (np.float64(camera[name]) for name in ("fx", "fy", "cx", "cy"))
    depth, expected = np.asarray(Image.open(DEPTH_PATH)), client.features(str(DEPTH_PATH), CAMERA_PATH)
    assert client.features(depth, np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])) == expected
    roi = np.array([0, 0, *depth.shape[::-1]])
    created_object = client.add_object_from_depth(
        depth / 1000, fx=fx, fy=fy, cx=cx, cy=cy, roi=roi, name="茶筒"
    )
    assert (created_object.name, created_object.features.size_m) == (
        "茶筒",
        pytest.approx(expected.size_m, abs=0.002),
    )


def test_mesh_object_is_created_updated_and_deleted(client, tmp_path):
    trimesh.creation.box((100, 60, 30)).export(tmp_path / "part.stl")
    part = client.add_object_from_mesh(tmp_path / "part.stl", unit="mm", mass_kg=np.float32(0.25))
    assert (part.name, part.mass_kg, part.size_m) == ("part.stl", 0.25, pytest.approx((0.1, 0.06, 0.03)))
    assert client.preview(part).startswith(b"\x89PNG")
    assert client.update_object(part, name="lid").mass_kg == 0.25
    assert client.update_object(part.id, mass_kg=None) == client.get_object(part) == next(client.objects())
    client.delete_object(part)
    with pytest.raises(NotFoundError):
        client.delete_object(part)


@pytest.fixture(scope="module")
def evaluation_with_progress(server):
    """Return an ended evaluation of eight trials, and the states that `on_progress` received."""
    progress = []
    with Client(str(server.base_url)) as client:
        box = client.add_object("box", np.array([0.12, 0.08, 0.035]))
        evaluation = client.run_evaluation(
            [box], trials_per_object=np.int64(4), policies=["scripted", "idle"], on_progress=progress.append
        )
    return evaluation, progress


@pytest.fixture
def evaluation(evaluation_with_progress):
    return evaluation_with_progress[0]


def test_every_method_returns_the_same_ended_evaluation(client, evaluation_with_progress):
    evaluation, progress = evaluation_with_progress
    assert progress[-1] == evaluation
    assert client.get_evaluation(evaluation) == evaluation
    assert client.cancel_evaluation(evaluation) == evaluation
    assert next(client.evaluations()) == evaluation


def test_trials_fetches_every_page(client, evaluation, monkeypatch):
    monkeypatch.setattr(base, "_PAGE_SIZE", 3)
    since = datetime.now() - timedelta(minutes=30)
    trials = list(client.trials(object_id=evaluation.object_ids[0], since=since))
    assert len({trial.id for trial in trials}) == len(trials) == 8


def test_rates_agree_with_trials_comparison_and_table(client, evaluation):
    [object_id] = evaluation.object_ids
    idle, scripted = client.success_rates(evaluation_id=evaluation.id, group_by=["shape", "object"])
    assert len(list(client.trials(object_id=object_id, success=False))) == 8 - scripted.successes
    comparison = client.compare((evaluation, "scripted"), f"{evaluation.id}:idle")
    assert comparison.difference == scripted.rate - idle.rate
    assert client.success_table("csv", object_id=object_id).count("\n") == 3


def test_export_writes_the_trajectory_and_never_overwrites(client, evaluation, tmp_path):
    trial, other_trial, *_ = client.trials(evaluation_id=evaluation.id)
    path = client.export(trial, tmp_path / "one.JSON")
    assert json.loads(path.read_text()) == client.trajectory(trial).model_dump()
    with pytest.raises(FileExistsError):
        client.export(other_trial, path)


def test_status_methods_describe_the_server(client, evaluation):
    assert "# TYPE upend_" in client.metrics()
    assert client.health().status == "ok"
    assert client.skills().bundle == evaluation.bundle


def test_invalid_input_error_carries_the_problem_document(client):
    with pytest.raises(InvalidInputError, match="metres") as rejection:
        client.add_object("box", (120, 80, 35))
    assert (rejection.value.code, rejection.value.extra["status"]) == ("invalid_request", 422)


def test_rejections_carry_their_error_codes(client, box):
    for call, code in [
        (lambda: client.run_trial(box["id"], policy="nonesuch"), "unknown_policy"),
        (lambda: client.run_trial(box["id"], sead=1), "invalid_request"),
        (lambda: client.add_object("box", (np.nan, 1, 1)), "invalid_request"),
        (lambda: client.run_evaluation("bench", trials_per_object=1), "invalid_request"),
        (lambda: client.get_object("../skills?"), "route_not_found"),
        (lambda: client.get_trial(""), "trial_not_found"),
        (lambda: list(client.stream("trial_1")), "trial_not_found"),
        (lambda: Client("ftp://127.0.0.1"), "bad_url"),
    ]:
        with pytest.raises(UpendError) as rejection:
            call()
        assert rejection.value.code == code


def test_timeout_cancels_in_run_trial_but_not_in_wait(client, block_file, disc):
    started = client.start_trial(disc["id"], policy="gated")
    with pytest.raises(TimedOutError):
        client.wait(started, timeout=0.05)
    with pytest.raises(TimedOutError):
        client.run_trial(disc["id"], policy="gated", timeout=0.05)
    assert [trial.status == "cancelled" for trial in client.trials(object_id=disc["id"])] == [True, False]
    assert client.cancel_trial(started).status == "cancelled"


def test_lost_response_is_retried_without_a_duplicate_trial(faulty_proxy, box):
    faulty_proxy.faults += [0, build_response(503), build_response(429, "Retry-After: 0"), 20]
    with Client(faulty_proxy.url) as client:
        trial = client.run_trial(box["id"], policy="idle")
        assert list(client.trials(object_id=box["id"])) == [trial]
    assert not faulty_proxy.faults


def test_stream_resumes_without_gaps_or_duplicates(client, faulty_proxy, box):
    trial = client.run_trial(box["id"], policy="scripted")
    faulty_proxy.faults += [5000, 0, build_response(502), 9000]
    with Client(faulty_proxy.url) as proxied_client:
        stream = proxied_client.stream(trial, from_step=2)
        assert list(stream) == client.trajectory(trial).frames[2:]
    assert (stream.trial, stream.scene["object"]["shape"], faulty_proxy.faults) == (trial, "box", [])


def test_non_finite_frame_values_are_parsed_as_nan(client, box):
    first_frame = client.trajectory(client.run_trial(box["id"], policy="idle")).frames[0]
    frame_json = first_frame.model_copy(
        update={"tilt_deg": np.inf, "force_n": [0, np.nan, 0]}
    ).model_dump_json()
    frame = to_frame(json.loads(frame_json))
    assert (np.isnan([frame.tilt_deg, *frame.force_n]).tolist(), frame.proximity) == ([1, 0, 1, 0], None)


def test_silent_server_raises_timed_out_error(faulty_proxy):
    faulty_proxy.faults.append(b"")
    with Client(faulty_proxy.url, timeout=0.5) as client, pytest.raises(TimedOutError):
        client.health()


@pytest.mark.parametrize(
    ("response", "code"),
    [
        (build_response(200), "bad_answer"),
        (build_response(500), "http_error"),
        (build_response(429, "Retry-After: 3600"), "http_error"),
    ],
    ids=["200", "500", "429"],
)
def test_response_of_another_server_raises_an_error_code(faulty_proxy, response, code):
    faulty_proxy.faults.append(response)
    with Client(faulty_proxy.url) as client, pytest.raises(UpendError) as rejection:
        client.health()
    assert rejection.value.code == code


def test_absent_server_raises_unreachable_error():
    with socket.socket() as placeholder:
        placeholder.bind(("127.0.0.1", 0))
        with Client(f"127.0.0.1:{placeholder.getsockname()[1]}") as client, pytest.raises(UnreachableError):
            client.skills()


def run_python(code):
    return subprocess.check_output([sys.executable, "-W", "error", "-c", code], text=True)


def test_import_loads_no_unneeded_library():
    cli_modules, client_modules = run_python(
        "import sys, upend.cli; print(*sys.modules); upend.Client; print(*sys.modules)"
    ).splitlines()
    assert not {"numpy", "gymnasium", "httpx", "pydantic", "rich", "tyro"} & set(cli_modules.split())
    assert not {"mujoco", "gymnasium", "sqlalchemy", "fastapi", "onnxruntime", "scipy"} & set(
        client_modules.split()
    )


@pytest.mark.parametrize(
    "imports", ["import upend, gymnasium", "import gymnasium, upend", "import upend, gymnasium.spaces"]
)
def test_environment_is_registered_in_either_import_order(imports):
    assert run_python(f"{imports}; print(gymnasium.make('Upend/Pivot-v0').action_space.shape)") == "(4,)\n"


def test_interrupt_during_submission_cancels_the_work(client, block_file, disc):
    def start_interrupted_trial():
        signal.raise_signal(signal.SIGINT)
        return client.start_trial(disc["id"], policy="gated")

    with pytest.raises(KeyboardInterrupt), client.owning(start_interrupted_trial):
        pytest.fail("The interrupt was lost.")
    assert [trial.status for trial in client.trials(object_id=disc["id"])] == ["cancelled"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
