"""Fixtures for the shared test servers, their databases, and objects on them."""

import json
import os
import secrets
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import pytest
from sqlalchemy import NullPool, create_engine, inspect, make_url
from websockets.sync.client import connect

from tests.support.paths import ROOT, SAMPLES
from upend import Client

PLUGIN_DIRECTORY = ROOT / "tests" / "service"


@pytest.fixture(scope="session")
def plugin_environment(tmp_path_factory):
    """The environment of a server that offers the policies of plugins.py."""
    names = ("Idle", "Raising", "Crashing", "Gated")
    return {
        "PYTHONPATH": PLUGIN_DIRECTORY,
        "UPEND_POLICY": ",".join(f"{name.lower()}=plugins:{name}" for name in names),
        "GATE": tmp_path_factory.mktemp("gate") / "blocked",
    }


@pytest.fixture
def block_file(plugin_environment):
    """A file that blocks the `gated` policy on discs until the test unlinks it."""
    plugin_environment["GATE"].touch()
    yield plugin_environment["GATE"]
    plugin_environment["GATE"].unlink(missing_ok=True)


class PostgresServer:
    """A temporary server on loopback, from the binaries of Debian's package."""

    def __init__(self, binaries, directory):
        self._binaries = binaries
        self._directory = directory
        self._database_numbers = count()
        self._user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        self.password = secrets.token_hex()
        with socket.create_server(("127.0.0.1", 0)) as probe_socket:
            self._port = probe_socket.getsockname()[1]
        (directory / "password").write_text(self.password)
        if self._user:
            subprocess.run(["chown", "-R", self._user, directory], check=True)
        self._run_program(
            "initdb", "--no-sync", "-Uupend", "-Ascram-sha-256", "--pwfile=password", "-EUTF8", "--locale=C"
        )
        self.start_server()

    def _run_program(self, program, *arguments):
        command_line = [self._binaries / program, "-D", "data", *arguments]
        subprocess.run(
            command_line, cwd=self._directory, user=self._user, check=True, stdout=subprocess.DEVNULL
        )

    def start_server(self):
        self._run_program("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {self._port} -k '' -F")

    def kill_server(self):
        self._run_program("pg_ctl", "stop", "-m", "immediate")

    def get_url(self, name):
        return f"postgresql://upend:{self.password}@127.0.0.1:{self._port}/{name}"

    def create_database(self):
        name = f"test_{next(self._database_numbers)}"
        with _create_engine(self.get_url("postgres")).connect() as db:
            db.exec_driver_sql(f"CREATE DATABASE {name}")
        return self.get_url(name)


def _create_engine(url):
    return create_engine(make_url(url), poolclass=NullPool, isolation_level="AUTOCOMMIT")


@pytest.fixture(scope="session")
def postgres(skip_unless_available):
    initdb_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    skip_unless_available(initdb_paths and find_spec("psycopg"), "PostgreSQL")
    # Not under pytest's own directory, which the user `postgres` may not enter.
    with tempfile.TemporaryDirectory(prefix="upend-postgres-") as directory:
        postgres_server = PostgresServer(initdb_paths[-1].parent, Path(directory))
        yield postgres_server
        postgres_server.kill_server()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/upend.db"
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture(scope="session")
def sqlite_server(run_server, plugin_environment, tmp_path_factory):
    with run_server(tmp_path_factory.mktemp("data"), "--workers", "2", env=plugin_environment) as server:
        yield server


@pytest.fixture(scope="session")
def postgresql_server(run_server, plugin_environment, postgres, tmp_path_factory):
    env = plugin_environment | {"UPEND_DATABASE_URL": postgres.create_database()}
    with run_server(tmp_path_factory.mktemp("data"), "--workers", "2", env=env) as server:
        yield server


@pytest.fixture(scope="session")
def server(request):
    """The shared server. Each test must create its own objects and filter by them."""
    return request.getfixturevalue(f"{os.environ.get('UPEND_TEST_DATABASE', 'sqlite')}_server")


@pytest.fixture(params=["sqlite", "postgresql"])
def each_server(request):
    """The shared server of each database. A module overrides `server` with it to run on both."""
    return request.getfixturevalue(f"{request.param}_server")


@pytest.fixture
def client(server):
    with Client(str(server.base_url)) as client:
        yield client


@pytest.fixture
def box(server):
    return server.add_object(mass_kg=0.15)


@pytest.fixture
def disc(server):
    return server.add_object("circle", (0.1, 0.1, 0.03), mass_kg=0.12)


@pytest.fixture(scope="session")
def sample_files():
    """The sample image and its camera, as the files of a form."""
    paths = {"depth": SAMPLES / "box.png", "camera": SAMPLES / "camera.json"}
    return {field: (path.name, path.read_bytes()) for field, path in paths.items()}


@pytest.fixture
def execute_sql(server):
    """`execute_sql(query, *values)`, with a `?` for each value."""
    with _create_engine(server.url).connect() as db:

        def execute_query(query, *values):
            statement = query if db.dialect.name == "sqlite" else query.replace("?", "%s")
            result = db.exec_driver_sql(statement, values)
            return [tuple(row) for row in result] if result.returns_rows else []

        execute_query.tables = inspect(db).get_table_names()
        yield execute_query


@pytest.fixture
def assert_rejected(server, execute_sql):
    """Send a request that must get a problem document with this status, code and cause, and store nothing."""

    def count_rows():
        return {table: execute_sql(f"SELECT count(*) FROM {table}") for table in execute_sql.tables}

    def send_and_check(status, code, cause, method, path, **request):
        counts_before = count_rows()
        reply = server.request(method, path, **request)
        assert reply.headers["content-type"] == "application/problem+json", reply.text
        problem = reply.json()
        assert (reply.status_code, problem["status"], problem["code"]) == (status, status, code), problem
        assert cause in problem["detail"]
        assert count_rows() == counts_before
        return problem

    return send_and_check


@pytest.fixture(scope="session")
def open_stream():
    """`with open_stream(server, trial_id) as messages`."""

    @contextmanager
    def connect_stream(server, trial_id, query="", **options):
        url = f"ws://{server.base_url.netloc.decode()}/v1/trials/{trial_id}/stream{query}"
        with connect(url, proxy=None, **options) as websocket:
            yield map(json.loads, websocket)

    return connect_stream


@pytest.fixture
def unmeasurable_object(server, sample_files, execute_sql):
    """An object whose stored image is corrupt, so that each of its trials ends as `error`."""
    depth_object = server.request_json("POST", "/v1/objects/from-depth", files=sample_files)
    execute_sql("UPDATE uploads SET data = ? WHERE object_id = ?", b"corrupt", depth_object["id"])
    execute_sql("DELETE FROM features WHERE object_id = ?", depth_object["id"])
    return depth_object
