"""Send costly uploads in a loop beside a real-time trial on the emulated cell, and time every answer.

python benchmarks/uploads.py CASE_DIRECTORY --duration-s 60

CASE_DIRECTORY holds camera files, named camera_*, and meshes. Each of --names has two clients. Further
clients send a 15-megapixel image, and change the mass of its object. Memory is the sum of the resident
sets of the server and all its descendants, so shared pages count several times.
"""

import json
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import cycle
from pathlib import Path

import cv2
import httpx
import psutil
import tyro
from harness import (
    EMULATED_CELL_PATH,
    SAMPLES_DIRECTORY,
    post_json,
    print_metric,
    require_condition,
    run_cell_server,
)

from upend.emulator.control import emulate

MAX_ANSWER_S = 10
MAX_HEALTH_S = 0.5
MAX_MEMORY_MB = 1500
UPSCALE_FACTOR = 6
CASE_NAMES = (
    "camera_nested_aliases.yaml",
    "camera_long_number.json",
    "large_accessor.glb",
    "shared_vertices.glb",
    "deep_nodes.glb",
    "truncated.ply",
)

type SendRequest = Callable[[], httpx.Response]


def build_large_image_form() -> dict[str, bytes]:
    """Return the sample image at 5088 x 2880, the largest multiple within the limit, with its camera."""
    depth = cv2.imread(str(SAMPLES_DIRECTORY / "box.png"), cv2.IMREAD_UNCHANGED)
    assert depth is not None
    depth = depth.repeat(UPSCALE_FACTOR, 0).repeat(UPSCALE_FACTOR, 1)
    focal_px, (height, width) = 424 * UPSCALE_FACTOR, depth.shape
    camera = {"fx": focal_px, "fy": focal_px, "cx": (width - 1) / 2, "cy": (height - 1) / 2}
    return {"depth": cv2.imencode(".png", depth)[1].tobytes(), "camera": json.dumps(camera).encode()}


def build_requests(client: httpx.Client, paths: list[Path]) -> list[tuple[str, SendRequest]]:
    """Return a label and a request for each concurrent client."""
    requests: list[tuple[str, SendRequest]] = []
    for path in paths:
        file = (path.name, path.read_bytes())
        if path.name.startswith("camera_"):
            files = {"depth": ("box.png", (SAMPLES_DIRECTORY / "box.png").read_bytes()), "camera": file}
            requests += [(path.name, partial(client.post, "/v1/features", files=files))] * 2
        else:
            requests += [(path.name, partial(client.post, "/v1/objects/from-mesh", files={"mesh": file}))] * 2
    form = build_large_image_form()
    object_path = f"/v1/objects/{post_json(client, '/v1/objects/from-depth', files=form)['id']}"
    masses_kg = cycle(grams / 1000 for grams in range(100, 400))
    return [
        *requests,
        ("15-megapixel image", partial(client.post, "/v1/features", files=form)),
        *[("change of mass", lambda: client.patch(object_path, json={"mass_kg": next(masses_kg)}))] * 10,
        ("/healthz", partial(client.get, "/healthz")),
    ]


def repeat_request(send_request: SendRequest, stop_event: threading.Event) -> tuple[float, set[int]]:
    """Return the longest answer time in seconds, and the statuses."""
    longest_s, statuses = 0.0, set()
    while not stop_event.wait(0.1):
        start_time_s = time.perf_counter()
        statuses.add(send_request().status_code)
        longest_s = max(longest_s, time.perf_counter() - start_time_s)
    return longest_s, statuses


def measure_peak_memory_mb(process: psutil.Process, stop_event: threading.Event) -> float:
    peak_bytes = 0
    while not stop_event.wait(0.05):
        with suppress(psutil.NoSuchProcess):
            members = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in members))
    return peak_bytes / 1e6


def main(case_directory: Path, /, names: tuple[str, ...] = CASE_NAMES, duration_s: float = 60) -> None:
    stop_event = threading.Event()
    with (
        tempfile.TemporaryDirectory() as directory,
        emulate(cell_path := Path(directory, "cell.toml")) as control,
        run_cell_server(cell_path) as (client, process),
        ThreadPoolExecutor(64) as executor,
    ):
        requests = build_requests(client, [case_directory / name for name in names])
        control.place()
        post_json(client, f"{EMULATED_CELL_PATH}/enable")
        body = {"object_id": post_json(client, f"{EMULATED_CELL_PATH}/capture")["id"], "cell": "emulated"}
        deadline = time.monotonic() + duration_s
        memory_future = executor.submit(measure_peak_memory_mb, psutil.Process(process.pid), stop_event)
        futures = [(label, executor.submit(repeat_request, send, stop_event)) for label, send in requests]
        try:
            trial = post_json(client, "/v1/trials?wait=300", json=body)
            time.sleep(max(0, deadline - time.monotonic()))
        finally:
            stop_event.set()
        results: dict[str, tuple[float, set[int]]] = {}
        for label, future in futures:
            longest_s, statuses = future.result()
            earlier_s, earlier_statuses = results.get(label, (0, set()))
            results[label] = max(longest_s, earlier_s), statuses | earlier_statuses
    for label, (longest_s, statuses) in results.items():
        print_metric(label, f"at most {longest_s:.2f} s, status {sorted(statuses)}")
    print_metric("Peak memory of all processes", f"{memory_future.result():.0f} MB")
    print_metric("Emulated trial", f"{trial['status']}, {trial['failure_reason'] or trial['success']}")
    for label, (longest_s, statuses) in results.items():
        limit_s = MAX_HEALTH_S if label == "/healthz" else MAX_ANSWER_S
        require_condition(
            longest_s <= limit_s and max(statuses) < 500, f"{label} took over {limit_s} s or gave a 5xx"
        )
    require_condition(memory_future.result() < MAX_MEMORY_MB, f"the processes exceeded {MAX_MEMORY_MB} MB")
    require_condition(trial["success"], "the emulated trial did not succeed")


if __name__ == "__main__":
    tyro.cli(main)
