"""Time single requests to a real server, each against a baseline. Use an idle Linux machine."""

import os
import platform
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import partial

import httpx
import numpy as np
import psutil
import torch
import torchvision
import tyro
from harness import (
    SAMPLES_DIRECTORY,
    UPEND_EXECUTABLE,
    format_percentiles,
    format_ratio,
    get_json,
    measure_duration_s,
    measure_interleaved,
    post_json,
    print_metric,
    read_sample_upload,
    run_server,
)

from upend import Client
from upend.service.settings import Settings
from upend.sim.camera import measure_in_object_frame
from upend.sim.trials import TrialSpec, run_trials
from upend.skills.bundle import Bundle
from upend.task.conditions import NOMINAL
from upend.task.objects import Solid
from upend.task.suites import get_suite

BOX = Solid("box", (0.12, 0.08, 0.035), 0.15)
DEPTH_PATH = SAMPLES_DIRECTORY / "box.png"
CAMERA_PATH = SAMPLES_DIRECTORY / "camera.json"


def format_memory_usage(pid: int) -> str:
    processes = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    sizes = [process.memory_full_info() for process in processes]
    breakdown = " + ".join(f"{size.rss / 1e6:.0f}" for size in sizes)
    resident_mb, proportional_mb = (
        sum(getattr(size, kind) for size in sizes) / 1e6 for kind in ("rss", "pss")
    )
    return (
        f"{resident_mb:.0f} MB resident ({breakdown}); "
        f"{proportional_mb:.0f} MB with shared pages counted once"
    )


def make_command_runner(*arguments: object) -> partial:
    return partial(subprocess.run, list(map(str, arguments)), check=True, capture_output=True)


def measure_start_up() -> None:
    imports = (make_command_runner(sys.executable, "-c", f"import {name}") for name in ("numpy", "upend"))
    numpy_s, import_s, help_s = measure_interleaved(
        10, *imports, make_command_runner(UPEND_EXECUTABLE, "--help")
    )
    print_metric("import numpy", format_percentiles(numpy_s))
    print_metric("  import upend, over that", format_ratio(import_s, numpy_s))
    print_metric("  upend --help, over that", format_ratio(help_s, numpy_s))


def measure_features(client: httpx.Client, round_count: int) -> None:
    request_features = partial(post_json, client, "/v1/features", files=read_sample_upload())
    run_resnet = partial(
        torch.inference_mode()(torchvision.models.resnet18().eval()), torch.rand(1, 3, 224, 224)
    )
    # torch's threads spin for a while after a pass, and would take a core from the server.
    resnet_s, _, served_s = measure_interleaved(
        round_count, run_resnet, partial(time.sleep, 0.05), request_features
    )
    print_metric("Features of an 848 x 480 PNG", format_percentiles(served_s))
    print_metric(f"ResNet-18 at 224 x 224, {torch.get_num_threads()} threads", format_percentiles(resnet_s))
    print_metric("  over the features", format_ratio(resnet_s, served_s))


def measure_single_trials(client: httpx.Client, object_id: str, round_count: int) -> None:
    """Time each served trial against the same episode in this process."""
    bundle = Bundle.load(Settings().bundle)
    policy = bundle.policy(bundle.default_policy)
    box_features = bundle.features(measure_in_object_frame(BOX), BOX.mass)
    durations_s = []
    for seed in range(round_count):
        run_served = partial(
            post_json, client, "/v1/trials?wait=600", json={"object_id": object_id, "seed": seed}
        )
        run_bare = partial(run_trials, policy, [TrialSpec(BOX, box_features, NOMINAL, seed)])
        durations_s.append((measure_duration_s(run_served), measure_duration_s(run_bare)))
    served_s, bare_s = np.transpose(durations_s)
    print_metric("One trial, from POST to result", format_percentiles(served_s))
    print_metric("  less its episode in a bare loop", format_percentiles(served_s - bare_s))


def measure_interfaces(client: httpx.Client, object_id: str, round_count: int) -> None:
    url = str(client.base_url)
    body = {"object_id": object_id, "seed": 0}
    with Client(url) as library_client:
        plain_s, trial_s, features_s = measure_interleaved(
            round_count,
            partial(post_json, client, "/v1/trials?wait=600", json=body),
            partial(library_client.run_trial, object_id, seed=0),
            partial(library_client.features, DEPTH_PATH, CAMERA_PATH),
        )
    print_metric("Client.run_trial, less a plain POST", format_percentiles(trial_s - plain_s))
    print_metric("Client.features", format_percentiles(features_s))
    with tempfile.TemporaryDirectory() as data_directory:
        for subcommand, local_flags in (("features", ["--local"]), ("trial", ["--data-dir", data_directory])):
            for name, connection_flags in (("a server", ["--url", url]), ("no server", local_flags)):
                seed_flags = ["--seed", 0] * (subcommand == "trial")
                [durations_s] = measure_interleaved(
                    3,
                    make_command_runner(
                        UPEND_EXECUTABLE,
                        subcommand,
                        DEPTH_PATH,
                        "--camera",
                        CAMERA_PATH,
                        *seed_flags,
                        *connection_flags,
                    ),
                )
                print_metric(f"upend {subcommand}, with {name}", format_percentiles(durations_s))


def measure_stored_bytes(
    client: httpx.Client, object_id: str, data_directory: str, trial_count: int = 500
) -> float:
    """Return the database's growth for each trial."""

    def read_database_bytes() -> int:
        with closing(sqlite3.connect(f"{data_directory}/upend.db")) as db:
            return db.execute(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            ).fetchone()[0]

    initial_bytes = read_database_bytes()
    post_json(
        client, "/v1/evaluations?wait=600", json={"object_ids": [object_id], "trials_per_object": trial_count}
    )
    return (read_database_bytes() - initial_bytes) / trial_count


def main(rounds: int = 50) -> None:
    print_metric(
        "Machine", f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    )
    measure_start_up()
    start_time_s = time.perf_counter()
    with tempfile.TemporaryDirectory() as data_directory, run_server(data_directory) as (client, process):
        print_metric("Start to first /healthz, new database", f"{time.perf_counter() - start_time_s:.2f} s")
        print_metric("Policy", get_json(client, "/v1/skills")["default_policy"])
        box = post_json(
            client, "/v1/objects", json={"shape": BOX.shape, "size_m": BOX.size, "mass_kg": BOX.mass}
        )
        run_one_trial = partial(
            post_json, client, "/v1/trials?wait=600", json={"object_id": box["id"], "seed": 0}
        )
        run_one_trial()
        print_metric("Memory after a first trial", format_memory_usage(process.pid))
        measure_features(client, rounds)
        measure_single_trials(client, box["id"], rounds)
        measure_interfaces(client, box["id"], rounds)

        trial_bytes = measure_stored_bytes(client, box["id"], data_directory)
        print_metric("A stored pivot, with its row and indexes", f"{trial_bytes:.0f} bytes")

        large_evaluation = {"suite": "bench", "trials_per_object": 100_000 // len(get_suite("bench"))}
        queueing_s = measure_duration_s(partial(post_json, client, "/v1/evaluations", json=large_evaluation))
        print_metric("Queueing 100,000 trials", f"{queueing_s:.1f} s")
        print_metric(
            "One trial while those run", format_percentiles(measure_interleaved(rounds, run_one_trial)[0])
        )
        print_metric("Memory meanwhile", format_memory_usage(process.pid))


if __name__ == "__main__":
    tyro.cli(main)
