"""Short runs of the endurance benchmarks, which report a failure through their exit status."""

import os
import subprocess
import sys

from tests.support.paths import ROOT

BENCHMARKS = ROOT / "benchmarks"


def run_benchmark(script, *flags):
    command = [sys.executable, BENCHMARKS / f"{script}.py", *map(str, flags)]
    env = os.environ | {"UPEND_WORKER_NICENESS": "0", "UPEND_WORKERS": "1"}
    return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_random_kills_do_not_change_results(database_url):
    output = run_benchmark("crashes", "--trials", 240, "--kills", 3, "--database-url", database_url)
    assert "240 results, 240 equal" in output


def test_hundred_viewers_receive_every_live_frame():
    assert "100 of 100" in run_benchmark("viewers", "--pace", 1)


def test_memory_is_constant_during_an_evaluation():
    assert "After 400 trials" in run_benchmark("memory", "--trials", 400)


def test_scheduling_benchmark_completes():
    assert "Claiming and storing" in run_benchmark("scheduling", "--trials", 400)
