"""Validation of settings, and the start-up of a server."""

import shutil
import subprocess
import sys

import pytest
from pydantic import ValidationError

from tests.support.paths import SAMPLES, UPEND
from upend.service.settings import Settings
from upend.skills.bundle import Bundle


@pytest.mark.parametrize("fields", [{"host": "0.0.0.0"}, {"host": ""}, {"allowed_hosts": "upend.test"}])
def test_non_loopback_host_requires_an_api_key(fields):
    with pytest.raises(ValidationError, match="UPEND_API_KEY"):
        Settings(**fields, api_key=None)
    assert Settings(**fields, api_key="sesame")


@pytest.mark.parametrize("keys", [{"viewer_key": "a"}, {"viewer_key": "a", "api_key": "a"}, {"api_key": " "}])
def test_ineffective_keys_are_rejected(keys):
    with pytest.raises(ValidationError, match=r"UPEND_API_KEY|blank"):
        Settings(**keys)


def test_second_server_on_the_same_database_or_port_is_rejected(server, get_startup_error):
    assert "Another Upend server" in get_startup_error("--database-url", server.url)
    assert "--port" in get_startup_error("--port", str(server.base_url.port))
    assert server.get("/healthz").is_success


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--policy", "mine"), "NAME=module:Class"),
        (("--policy", "mine=absent:Policy"), "No module named 'absent'"),
        (("--policy", "scripted=absent:Policy"), "already has a policy named 'scripted'"),
        (("--database-url", "mysql://user:secret@127.0.0.1/upend"), "SQLite"),
        (("--database-url", "postgresql://user:my@secret@127.0.0.1/upend"), "%40"),
        (("--ray-address", "local"), "HOST:PORT"),
    ],
)
def test_invalid_flag_is_rejected_with_its_cause(get_startup_error, flags, cause):
    message = get_startup_error(*flags)
    assert cause in message
    assert "secret" not in message


def test_corrupt_bundle_is_rejected_before_the_database_is_created(get_startup_error, tmp_path):
    bundle = shutil.copytree(Bundle.load(Settings().bundle).path, tmp_path / "bundle")
    with (bundle / "encoder.onnx").open("r+b") as file:
        file.write(b"rot")
    assert "encoder.onnx" in get_startup_error("--bundle", bundle)
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("module", "heavy_libraries"),
    [
        ("upend.cli", {"mujoco", "pydantic", "httpx"}),
        ("upend.api.server", {"scipy", "trimesh", "torch"}),
        ("upend.service.execution.jobs", {"cv2", "scipy", "trimesh", "sqlalchemy", "fastapi"}),
    ],
)
def test_entry_point_does_not_import_heavy_libraries(module, heavy_libraries):
    loaded_modules = subprocess.check_output(
        [sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True
    )
    assert not heavy_libraries & set(loaded_modules.split())


def test_demo_pivots_the_sample_and_keeps_serving(start_server):
    server = start_server(command=(UPEND, "demo", SAMPLES / "box.png", SAMPLES / "camera.json"))
    [trial] = server.list_items("/v1/trials")
    assert f"success in {trial['steps']} steps" in server.printed
    assert "/#/trials/" in server.printed
