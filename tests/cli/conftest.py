"""Running `upend` in a subprocess, as a user does."""

import json
import os
import socket
import subprocess

import pytest

from tests.support.paths import UPEND


@pytest.fixture
def unused_port():
    """Yield a loopback port that this test holds and nothing listens on."""
    with socket.socket() as placeholder:
        placeholder.bind(("127.0.0.1", 0))
        yield placeholder.getsockname()[1]


@pytest.fixture
def start_command(tmp_path, unused_port):
    """Return a function that starts `upend` in `tmp_path`. Without `port`, it finds no local server."""

    def start_process(*arguments, port=None, stderr=subprocess.PIPE, variables=None):
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("UPEND_") or name == "UPEND_BUNDLE"
        }
        environment |= {"UPEND_PORT": str(port or unused_port), "UPEND_WORKER_NICENESS": "0", "TERM": "xterm"}
        for name, value in (variables or {}).items():
            inherited = [environment[name]] if name == "PYTHONPATH" and name in environment else []
            environment[name] = os.pathsep.join([str(value), *inherited])
        command = [UPEND, *map(str, arguments)]
        return subprocess.Popen(
            command, cwd=tmp_path, env=environment, text=True, stdout=subprocess.PIPE, stderr=stderr
        )

    return start_process


@pytest.fixture
def run_upend(start_command):
    """Return a function that runs `upend` and asserts its exit `status`.

    The function returns the parsed output with `--json`, stderr for status 1, and otherwise stdout.
    """

    def run_command(*arguments, status=0, **options):
        process = start_command(*arguments, **options)
        stdout, stderr = process.communicate(timeout=300)
        assert process.returncode == status, stderr
        assert "Traceback" not in stderr
        if "--json" in arguments:
            return json.loads(stdout)
        return stderr if status == 1 else stdout

    return run_command
