"""Ray listens on every interface, so its tests run in a network namespace that has only loopback."""

import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

# The PID namespace ends every process when the first one exits.
UNSHARE_COMMAND = ("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc")


def test_ray_suite_passes_in_a_network_namespace(skip_unless_available, tmp_path):
    skip_unless_available(find_spec("ray"), "Ray")
    has_tools = shutil.which("unshare") and shutil.which("ip")
    skip_unless_available(
        has_tools and subprocess.run([*UNSHARE_COMMAND, "true"]).returncode == 0, "Ray in a network namespace"
    )
    pytest_command = [
        sys.executable,
        "-m",
        "pytest",
        "-x",
        "--durations=0",
        "-p",
        "no:cacheprovider",
        "--basetemp",
        tmp_path,
    ]
    command = [*UNSHARE_COMMAND, "sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh", *pytest_command]
    subprocess.run([*command, Path(__file__).with_name("on_ray.py")], check=True, timeout=900)
