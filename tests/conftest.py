"""Fixtures that run real servers through the command line, each on a free loopback port."""

import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec

import httpx
import pytest

from tests.support.paths import ROOT, UPEND
from upend.errors import UpendError
from upend.skills.bundle import Bundle

CELL_FIXTURES = {"connect_station", "control", "run_emulator", "serve_cell"}
WAIT_TIMEOUT_S = 300

pytest_plugins = ["tests.support.service_fixtures"]


def _build_environment(variables):
    """Return a server's environment. Of the developer's settings it inherits only UPEND_BUNDLE."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("UPEND_") or name == "UPEND_BUNDLE"
    }
    overrides = {name: str(value) for name, value in (variables or {}).items()}
    # Extended, not replaced, because the inherited path may select the code under test.
    paths = [source["PYTHONPATH"] for source in (overrides, inherited) if "PYTHONPATH" in source]
    # At their default niceness, workers would starve on a busy machine.
    defaults = {"UPEND_PORT": "0", "UPEND_WORKER_NICENESS": "0", "UPEND_LOG_LEVEL": "warning"}
    return inherited | defaults | overrides | {"PYTHONPATH": os.pathsep.join(paths)}


class ServerClient(httpx.Client):
    """A client of one server, with its `process`, `data` directory, database `url` and `printed` output."""

    def request_json(self, method, path, **request):
        reply = self.request(method, path, **request)
        assert reply.is_success, reply.text
        return reply.json()

    def add_object(self, shape="box", size=(0.12, 0.08, 0.035), **fields):
        return self.request_json("POST", "/v1/objects", json={"shape": shape, "size_m": size, **fields})

    def run_trial(self, object_record, wait=WAIT_TIMEOUT_S, **fields):
        body = {"object_id": object_record["id"], "policy": "scripted", **fields}
        return self.request_json("POST", "/v1/trials", params={"wait": wait}, json=body)

    def run_evaluation(self, objects, trials, wait=WAIT_TIMEOUT_S, **fields):
        selection = (
            {"suite": objects}
            if isinstance(objects, str)
            else {"object_ids": [item["id"] for item in objects]}
        )
        body = {**selection, "trials_per_object": trials, "policies": ["scripted"], **fields}
        return self.request_json("POST", "/v1/evaluations", params={"wait": wait}, json=body)

    def list_items(self, path, **query):
        return self.request_json("GET", path, params=query)["items"]

    def wait_until(self, path, predicate):
        """Poll the resource at `path` until `predicate` accepts it, and return it."""
        deadline = time.monotonic() + WAIT_TIMEOUT_S
        while not predicate(state := self.request_json("GET", path)):
            assert time.monotonic() < deadline, state
            time.sleep(0.02)
        return state


@contextmanager
def _run_server(data, *arguments, env=None, command=(UPEND, "serve"), stderr=None):
    command_line = [*command, "--data-dir", data, *arguments]
    data.mkdir(exist_ok=True)
    with subprocess.Popen(
        command_line, env=_build_environment(env), cwd=data, stdout=subprocess.PIPE, stderr=stderr, text=True
    ) as process:
        try:
            printed = ""
            while not (address := re.search(r"Serving on (http://[^,]+)", printed)):
                output_line = process.stdout.readline()
                assert output_line, f"The server stopped with status {process.wait()}"
                printed += output_line
            with ServerClient(base_url=address[1], timeout=WAIT_TIMEOUT_S + 60, trust_env=False) as server:
                server.process = process
                server.data = data
                server.printed = printed
                server.url = (env or {}).get("UPEND_DATABASE_URL") or f"sqlite:///{data}/upend.db"
                yield server
        finally:
            process.terminate()


def require_dependency(condition, name):
    """Skip by `name` unless `condition` holds. Fail instead where UPEND_TEST_ALL is set, as in CI."""
    if not condition:
        (pytest.fail if os.environ.get("UPEND_TEST_ALL") else pytest.skip)(f"needs {name}")


def pytest_runtest_setup(item):
    """Skip a test of an emulated cell without pupil-apriltags, which the cell's own processes import."""
    if not CELL_FIXTURES.isdisjoint(item.fixturenames):
        require_dependency(find_spec("pupil_apriltags"), "pupil-apriltags")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip a test whose own process needs a robot library that is not installed."""
    try:
        return (yield)
    except UpendError as error:
        if error.code == "missing_extra" and isinstance(error.__cause__, ModuleNotFoundError):
            require_dependency(find_spec(error.__cause__.name), error.__cause__.name)
        raise


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and so would every command that a test starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def run_server():
    """`with run_server(data_dir, *flags, env={...}) as server`, for fixtures that outlive a test."""
    return _run_server


@pytest.fixture
def start_server(tmp_path):
    """`start_server(*flags, env={...})`. Within a test, every start has the same data directory."""
    with ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(_run_server(tmp_path / "data", *flags, **options))


@pytest.fixture
def get_startup_error(tmp_path):
    """`get_startup_error(*flags, env={...})` returns the error of an `upend serve` that fails to start."""

    def run_until_exit(*flags, env=None):
        command_line = [UPEND, "serve", "--data-dir", tmp_path / "data", *flags]
        result = subprocess.run(
            command_line, env=_build_environment(env), capture_output=True, text=True, timeout=120
        )
        assert result.returncode == 1
        assert "Traceback" not in result.stderr
        return result.stderr

    return run_until_exit


@pytest.fixture(scope="session")
def skip_unless_available():
    """`require_dependency` as a fixture: `skip_unless_available(condition, "Chromium")`."""
    return require_dependency


@pytest.fixture(scope="session")
def shared():
    """The directory of third-party scans and images, which tests may use but the project may not ship."""
    directory = ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("../shared/data is absent")
    return directory


@pytest.fixture(scope="session")
def bundle():
    return Bundle.load()
