"""What the benchmarks share: a real server on loopback, timing, and the format of their results."""

import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import numpy as np

SAMPLES_DIRECTORY = Path(__file__).parents[1] / "samples"
UPEND_EXECUTABLE = Path(sys.executable).with_name("upend")
EMULATED_CELL_PATH = "/v1/cells/emulated"
PAPER_OBJECT_COUNT = 40
BOX_REQUEST = {"shape": "box", "size_m": (0.12, 0.08, 0.035)}

type Server = tuple[httpx.Client, subprocess.Popen[str]]


def print_metric(label: str, value: object) -> None:
    print(f"{label:<46}{value}", flush=True)


def measure_duration_s(function: Callable[[], Any]) -> float:
    start_time_s = time.perf_counter()
    function()
    return time.perf_counter() - start_time_s


def measure_interleaved(round_count: int, *functions: Callable[[], Any]) -> Any:
    """Return (functions, rounds) seconds. The calls alternate, so that a change in load affects all alike."""
    return np.transpose(
        [[measure_duration_s(function) for function in functions] for _ in range(round_count)]
    )


def format_percentiles(durations_s: Any) -> str:
    median_ms, p95_ms = np.percentile(durations_s, [50, 95]) * 1000
    return f"median {median_ms:.1f} ms, 95th percentile {p95_ms:.1f} ms, of {len(durations_s)}"


def format_ratio(numerators: Any, denominators: Any) -> str:
    """Format the ratio of the medians, with the 10th and 90th percentiles of each round's ratio."""
    low, high = np.percentile(np.divide(numerators, denominators), [10, 90])
    ratio = np.median(numerators) / np.median(denominators)
    return f"{ratio:.2f} ({low:.2f} to {high:.2f}, in {len(numerators)} rounds)"


def require_condition(condition: object, message: str) -> None:
    if not condition:
        sys.exit(f"Failed: {message}")


def get_json(client: httpx.Client, path: str, **query: Any) -> Any:
    return client.get(path, params=query).raise_for_status().json()


def post_json(client: httpx.Client, path: str, **request: Any) -> Any:
    return client.post(path, **request).raise_for_status().json()


def run_evaluation(client: httpx.Client, **body: Any) -> str:
    """Run an evaluation and return its id. Exit unless every trial ran, since a result may omit none."""
    evaluation = post_json(client, "/v1/evaluations?wait=3600", json=body)
    is_complete = evaluation["status"] == "finished" and not evaluation["errors"]
    require_condition(is_complete, f"an evaluation ended as {evaluation}")
    return evaluation["id"]


def read_sample_upload() -> dict[str, tuple[str, bytes]]:
    """Return the sample depth image and its camera file, as the `files` of a request."""
    filenames = {"depth": "box.png", "camera": "camera.json"}
    return {field: (name, (SAMPLES_DIRECTORY / name).read_bytes()) for field, name in filenames.items()}


@contextmanager
def start_server_process(
    data_directory: str, database_url: str | None = None, **settings: str
) -> Generator[subprocess.Popen[str]]:
    """Start `upend serve`, ignoring the database, cell, address and keys that the environment names."""
    cleared_settings = dict.fromkeys(("HOST", "API_KEY", "VIEWER_KEY", "ALLOWED_HOSTS", "CELL"), "")
    settings = cleared_settings | {"DATABASE_URL": database_url or ""} | settings
    variables = {f"UPEND_{name}": value for name, value in settings.items()}
    env = {"UPEND_LOG_LEVEL": "warning", **os.environ, **variables}
    command = [str(UPEND_EXECUTABLE), "serve", "--port", "0", "--data-dir", data_directory]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def run_server(data_directory: str, database_url: str | None = None, **settings: str) -> Generator[Server]:
    """Start a server, and yield a client and the process once it answers."""
    with (
        httpx.Client(timeout=None, trust_env=False) as client,
        start_server_process(data_directory, database_url, **settings) as process,
    ):
        assert process.stdout
        addresses = re.findall(r"http://[^,]+", process.stdout.readline())
        require_condition(addresses, "the server did not start")
        client.base_url = addresses[0]
        get_json(client, "/healthz")
        yield client, process


@contextmanager
def run_temporary_server(database_url: str | None = None, **settings: str) -> Generator[Server]:
    with (
        tempfile.TemporaryDirectory() as directory,
        run_server(directory, database_url, **settings) as server,
    ):
        yield server


@contextmanager
def run_cell_server(cell_path: Path) -> Generator[Server]:
    """Serve the cell that `cell_path` describes, with a new API key that the client sends."""
    api_key = secrets.token_hex()
    with run_temporary_server(CELL=str(cell_path), API_KEY=api_key) as (client, process):
        client.headers["Authorization"] = f"Bearer {api_key}"
        yield client, process
