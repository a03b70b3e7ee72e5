"""Each way of installing Upend runs the main job, in a fresh venv outside the checkout and without torch."""

import os
import shutil
import subprocess
import sys
import tomllib

import pytest
import trimesh
from playwright.sync_api import sync_playwright
from uv import find_uv_bin

import hatch_build
from tests.support.paths import ROOT, SAMPLES, SCRIPTS, UPEND

CONSTRAINTS = ("--constraint", ROOT / "constraints.txt")
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def run_uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True)


def install_wheel(python, directory):
    # uv builds the wheel from the sdist, which is where linked directories can get lost.
    run_uv("build", "--python", python, "--out-dir", directory, ROOT)
    run_uv("pip", "install", "--python", python, *CONSTRAINTS, *directory.glob("*.whl"))


def install_git_url(python, directory):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    # uv links the dependencies from its cache in a second. pip then builds Upend and checks them.
    run_uv("pip", "install", "--python", python, *CONSTRAINTS, "--requirements", ROOT / "pyproject.toml")
    pip_install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
    subprocess.run([*pip_install, f"git+{ROOT.as_uri()}"], check=True, cwd=directory)


@pytest.mark.parametrize("install", [install_wheel, install_git_url])
def test_installed_copy_runs_the_main_job(install, tmp_path, start_server, skip_unless_available):
    skip_unless_available(shutil.which("npm"), "Node")
    venv = tmp_path / "venv"
    run_uv("venv", "--python", sys.executable, venv)
    install(venv / "bin" / "python", tmp_path)
    assert list(venv.glob("lib/*/site-packages/torch*")) == []

    demo = (venv / "bin" / "upend", "demo", SAMPLES / "box.png", SAMPLES / "camera.json")
    server = start_server(command=demo, env={"UPEND_BUNDLE": "", "PYTHONPATH": ""})
    [row] = server.list_items("/v1/success-rates")
    assert (row["successes"], row["trials"]) == (1, 1)
    assert row["policy"] == server.request_json("GET", "/v1/skills")["default_policy"]
    assert server.run_evaluation("bench", 1)["errors"] == 0
    # A comment in a Windows code page needs charset-normalizer, which nothing imports by name.
    obj_text = "# Maße geändert\n" + trimesh.creation.box((0.1, 0.06, 0.03)).export(file_type="obj")
    mesh_file = ("box.obj", obj_text.encode("cp1252"))
    assert server.request_json("POST", "/v1/objects/from-mesh", files={"mesh": mesh_file})["can_stand"]

    assert f"Dashboard   {server.base_url}/" in server.printed
    skip_unless_available(
        chromium := shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium"
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--enable-unsafe-swiftshader"])
        page = browser.new_page(base_url=str(server.base_url))
        page.set_default_timeout(90_000)
        page.goto("/")
        page.get_by_role("button", name="Bottle").click()
        page.locator(".canvas canvas").wait_for()
        page.goto("/docs")
        page.get_by_text("/healthz", exact=True).wait_for()


def test_version_flag_prints_the_package_version():
    assert subprocess.check_output([UPEND, "--version"], text=True) == f"upend {PROJECT['version']}\n"


def test_build_on_another_python_names_the_required_version(tmp_path):
    (tmp_path / ".python-version").write_text("3.99\n")
    with pytest.raises(SystemExit, match=rf"needs Python 3\.99, and this is Python {PYTHON_VERSION}"):
        hatch_build.check_python_version(tmp_path)


def test_package_and_image_use_the_python_version_file():
    assert PROJECT["requires-python"].startswith(f">={PYTHON_VERSION},")
    assert (ROOT / "Dockerfile").read_text().count(f"FROM python:{PYTHON_VERSION}-") == 2


def test_make_replaces_a_venv_of_another_python(tmp_path, skip_unless_available):
    skip_unless_available(shutil.which("make"), "make")
    for name in ("Makefile", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    old_python = tmp_path / ".venv" / "bin" / "python3.11"
    old_python.parent.mkdir(parents=True)
    old_python.touch()
    (tmp_path / ".venv" / "pyvenv.cfg").write_text("version = 3.11.7\n")
    python = f".venv/bin/python{PYTHON_VERSION}"
    env = os.environ | {"PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["make", python, f"UV={find_uv_bin()}"], cwd=tmp_path, env=env, check=True)
    assert not old_python.exists()
    assert f" {PYTHON_VERSION}." in subprocess.check_output([tmp_path / python, "--version"], text=True)
