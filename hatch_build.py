"""Check the Python version and compile app/dashboard into app/upend/static, for wheels and editables."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

MIN_NODE_VERSION = 26


def check_python_version(root: Path) -> None:
    """Exit unless this interpreter has the version in `.python-version`.

    pip reads `requires-python` only after the build, and uv ignores its upper bound.
    """
    expected = (root / ".python-version").read_text().strip()
    actual = f"{sys.version_info.major}.{sys.version_info.minor}"
    if actual != expected:
        raise SystemExit(
            f"Upend needs Python {expected}, and this is Python {actual}. Install it into an environment "
            f"from `python{expected} -m venv`, or run `make run`, which gets Python {expected} itself."
        )


def find_npm() -> str:
    """Return the path of npm, or exit if Node is absent or older than MIN_NODE_VERSION."""
    node, npm = shutil.which("node"), shutil.which("npm")
    version = subprocess.check_output([node, "--version"], text=True).strip() if node and npm else None
    if not (npm and version) or int(version.removeprefix("v").split(".")[0]) < MIN_NODE_VERSION:
        raise SystemExit(
            f"Upend needs Node {MIN_NODE_VERSION} or newer, with npm, to compile its dashboard, and found "
            f"{version or 'none'}. Install it, or set HATCH_BUILD_NO_HOOKS=1 to go without the dashboard."
        )
    return npm


class DashboardHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        check_python_version(Path(self.root))
        npm, directory = find_npm(), Path(self.root, "app", "dashboard")
        # NODE_ENV=production would otherwise leave the compiler out.
        subprocess.run([npm, "ci", "--include=dev", "--prefer-offline"], cwd=directory, check=True)
        subprocess.run([npm, "run", "build"], cwd=directory, check=True)
