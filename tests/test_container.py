"""What can be checked of the Dockerfile and compose.yaml without a Docker engine."""

import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import yaml

from upend.service.settings import Settings

ROOT = Path(__file__).parents[1]
DOCKERFILE = (ROOT / "Dockerfile").read_text()
COMPOSE = (ROOT / "compose.yaml").read_text()


def test_every_variable_is_a_setting_and_the_port_stays_on_loopback():
    named = {name.lower() for name in re.findall(r"UPEND_(\w+)", DOCKERFILE + COMPOSE)}
    assert {"api_key", "database_url"} <= named <= set(Settings.model_fields)
    services = yaml.safe_load(COMPOSE)["services"]
    assert [port for service in services.values() for port in service.get("ports", [])] == [
        "127.0.0.1:8000:8000"
    ]


def test_both_targets_drop_root_and_all_that_they_copy_exists():
    stages = dict(re.findall(r"^FROM \S+ AS (\S+)\n(.*?)(?=^FROM|\Z)", DOCKERFILE, re.MULTILINE | re.DOTALL))
    assert all(stages[target].strip().endswith("USER 1000") for target in ("service", "robot"))
    assert set(re.findall(r"--from=(\S+)", DOCKERFILE)) <= set(stages)
    copied = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert [name for name in copied if not (ROOT / name).exists()] == []


def test_the_health_check_tells_a_server_from_none(sqlite_server):
    _, *arguments = json.loads(re.search(r"HEALTHCHECK.*\n\s*CMD (.*)", DOCKERFILE)[1])
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for port, status in ((sqlite_server.base_url.port, 0), (unused.getsockname()[1], 1)):
            done = subprocess.run(
                [sys.executable, *arguments], env={"UPEND_PORT": str(port)}, capture_output=True
            )
            assert done.returncode == status
