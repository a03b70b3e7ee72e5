"""Tests on a real Ray cluster whose nodes cannot read the server's files. Only test_ray.py runs them."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from tests.support.paths import RELEASED_DOCS, SCRIPTS
from upend.skills.bundle import SHIPPED, Bundle

# Given 127.0.0.1, Ray would look up the external route and use its address instead.
HEAD_ADDRESS = "127.0.0.2"
PAGE = (RELEASED_DOCS / "operations.md").read_text()


def get_documented_command(prefix):
    [command] = re.findall(f"^{prefix}.*", PAGE, re.MULTILINE)
    program, *arguments = shlex.split(command.replace("HEAD", HEAD_ADDRESS))
    return [SCRIPTS / program, *arguments]


class Cluster:
    def __init__(self, home):
        self.home = home
        self.private = home / "private"
        self._processes = []
        self.private.mkdir()

    def _start_process(self, command, *prefix):
        """Start a node in a PID namespace, so that one kill ends all of it, like a power failure."""
        unshare_command = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")
        command = [*unshare_command, *prefix, *command, "--block", "--object-store-memory=200000000"]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self._processes.append(process)
        assert any("Ray runtime started" in output_line for output_line in process.stdout)
        return process

    def start_head(self):
        fast_health_checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
        flags = (
            f"--node-ip-address={HEAD_ADDRESS}",
            f"--temp-dir={self.home}/ray",
            f"--system-config={json.dumps(fast_health_checks)}",
        )
        return self._start_process([*get_documented_command("ray start --head"), *flags])

    def start_node(self):
        flags = (f"--node-ip-address=127.0.0.{len(self._processes) + 2}", "--num-cpus=1")
        hide_private_directory = ("sh", "-c", f'mount -t tmpfs none {self.private} && exec "$@"', "sh")
        return self._start_process(
            [*get_documented_command("ray start --address"), *flags], *hide_private_directory
        )

    def kill_processes(self):
        for process in self._processes:
            with process:
                process.kill()


@pytest.fixture(scope="module")
def cluster(plugin_environment):
    links = json.loads(subprocess.check_output(["ip", "-json", "address"]))
    assert [link["ifname"] for link in links if link["addr_info"]] == ["lo"], "run tests/service/test_ray.py"
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        # Without this file the head asks cloud metadata hosts where it is, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        path = os.pathsep.join(
            filter(None, (str(plugin_environment["PYTHONPATH"]), os.environ.get("PYTHONPATH")))
        )
        for name, value in {
            "HOME": home,
            "XDG_CACHE_HOME": f"{home}/private/cache",
            "PYTHONPATH": path,
            "PYTHONUNBUFFERED": 1,
            "GATE": plugin_environment["GATE"],
            "RAY_USAGE_STATS_ENABLED": 0,
            "RAY_gcs_rpc_server_reconnect_timeout_s": 5,
        }.items():
            patch.setenv(name, str(value))
        subprocess.run(get_documented_command("ray get-auth-token"), check=True, stdout=subprocess.DEVNULL)
        started = Cluster(Path(home))
        try:
            started.start_head()
            yield started
        finally:
            started.kill_processes()


@pytest.fixture(scope="module")
def server(cluster, run_server, plugin_environment):
    bundle = shutil.copytree(SHIPPED, cluster.private / "bundle")
    flags = (*get_documented_command("upend serve --ray-address")[2:], "--bundle", bundle, "--workers", "2")
    with run_server(cluster.private / "data", *flags, env=plugin_environment) as started:
        yield started


def list_evaluation_trials(server, evaluation):
    return server.list_items("/v1/trials", evaluation_id=evaluation["id"], limit=1000)


def test_evaluation_survives_node_loss_and_matches_local_trials(cluster, server, box):
    evaluation = server.run_evaluation([box], 256, wait=0, policies=["adaptive"])
    path = f"/v1/evaluations/{evaluation['id']}"
    assert server.request_json("GET", path, params={"wait": 1})["done"] == 0, "the cluster has no core yet"
    node = cluster.start_node()
    server.wait_until(path, lambda state: state["done"] > 0)
    node.kill()
    assert server.request_json("GET", path)["status"] == "running"
    cluster.start_node()
    ended = server.request_json("GET", path, params={"wait": 600})
    assert (ended["status"], ended["done"], ended["errors"]) == ("finished", 256, 0)
    assert "upend_workers_lost_total 0.0" not in server.get("/metrics").text
    for remote in list_evaluation_trials(server, ended)[::32]:
        local = server.run_trial(box, policy="adaptive", seed=remote["seed"])
        remote_frames, local_frames = (
            server.request_json("GET", f"/v1/trials/{trial['id']}/trajectory")["frames"]
            for trial in (remote, local)
        )
        assert remote_frames == local_frames


def test_cancel_frees_the_core_and_a_crash_fails_only_its_trial(server, box, disc, block_file):
    blocked_evaluation = server.run_evaluation([disc], 1, wait=1, policies=["gated"])
    server.request_json("POST", f"/v1/evaluations/{blocked_evaluation['id']}/cancel")
    evaluation = server.run_evaluation([box, disc, server.add_object()], 1, policies=["crashing"])
    ended = sorted(
        (trial["shape"], trial["failure_reason"]) for trial in list_evaluation_trials(server, evaluation)
    )
    assert ended == [("box", "not_upright"), ("box", "not_upright"), ("circle", "policy_error")]


def test_ablations_return_their_run_directories(cluster):
    study_directory = shutil.copytree(SHIPPED, cluster.private / "study")
    minimal_flags = (
        "--columns projection --steps 600 --seeds 0 --checkpoints 1 --views 1 --trials-per-object 1"
    )
    subprocess.run(
        [*get_documented_command("upend-train ablations"), *minimal_flags.split()],
        cwd=cluster.private,
        check=True,
    )
    [run] = json.loads((study_directory / "ablations/results.json").read_text())
    assert (run["column"], run["trials"], len(run["curve"])) == ("projection", 40, 1)
    assert (study_directory / "ablations/projection-0/runs/projection/last.safetensors").is_file()
    bundle = Bundle.load(study_directory / "ablations/projection-0")
    bundle.verify()
    assert "projection" in bundle.policy_names


def test_server_reconnects_to_a_restarted_head(cluster, server, box):
    [driver] = (
        child
        for child in psutil.Process(server.process.pid).children()
        if "ray_main" in " ".join(child.cmdline())
    )
    cluster.kill_processes()
    evaluation = server.run_evaluation([box], 4, wait=0)
    assert server.run_trial(box)["status"] == "finished"
    while driver.is_running():
        time.sleep(0.1)
    cluster.start_head()
    cluster.start_node()
    ended = server.request_json("GET", f"/v1/evaluations/{evaluation['id']}?wait=600")
    assert (ended["status"], ended["done"], ended["errors"]) == ("finished", 4, 0)


def test_unreachable_address_fails_startup(cluster, get_startup_error):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert "No Ray cluster" in get_startup_error("--ray-address", f"127.0.0.1:{unused.getsockname()[1]}")
