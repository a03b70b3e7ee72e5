"""Behaviour without a compiled dashboard or without Node, and the lock file."""

import asyncio
import json
import os
import shutil
import subprocess

import httpx
import pytest
from fastapi import FastAPI

from tests.support.paths import ROOT
from upend.api.routes import dashboard


@pytest.mark.parametrize("path", ["/", "/docs"])
def test_page_reports_missing_dashboard_build(path, monkeypatch, tmp_path):
    monkeypatch.setattr(dashboard, "STATIC_DIRECTORY", tmp_path / "absent")
    dashboard.install_dashboard(app := FastAPI())
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
    assert "no compiled dashboard" in asyncio.run(client.get(path)).text


def test_make_run_reports_missing_node(skip_unless_available, tmp_path):
    skip_unless_available(make := shutil.which("make"), "make")
    for program in ("cat", "find"):
        (tmp_path / program).symlink_to(shutil.which(program))
    command = [make, "--always-make", "run", f"BIN={tmp_path}/bin", "PYTHON=false"]
    result = subprocess.run(
        command, cwd=ROOT, env=os.environ | {"PATH": str(tmp_path)}, capture_output=True, text=True
    )
    assert result.returncode != 0
    assert "needs Node 26" in result.stderr


def test_lock_file_contains_no_registry_urls():
    lock = json.loads((ROOT / "app" / "dashboard" / "package-lock.json").read_text())
    assert len(lock["packages"]) > 10
    assert [name for name, package in lock["packages"].items() if "resolved" in package] == []
