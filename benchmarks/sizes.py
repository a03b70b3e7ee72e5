"""Measure the time and the server's peak memory for small and large inputs over HTTP. Linux only."""

import io
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import httpx
import numpy as np
import OpenEXR
import psutil
import trimesh
import tyro
from harness import measure_interleaved, post_json, run_evaluation, run_temporary_server

from upend.common.arrays import Array
from upend.sim.camera import render_depth, sample_viewpoint
from upend.task.irregular import sample_irregular_solid
from upend.task.suites import sample_ungraspable

Case = tuple[str, int, Callable[[], Any]]
"""A label, the number of rounds, and the request."""


def capture_bytes(write: Callable[[io.BytesIO], object]) -> bytes:
    write(stream := io.BytesIO())
    return stream.getvalue()


def encode_depth_files(depth_m: Array) -> dict[str, bytes]:
    depth_mm = np.round(depth_m * 1000).astype(np.uint16)
    exr = OpenEXR.File({"type": OpenEXR.scanlineimage}, {"Z": depth_m})
    return {
        "png": cv2.imencode(".png", depth_mm)[1].tobytes(),
        "tiff": cv2.imencode(".tiff", depth_mm)[1].tobytes(),
        "exr": capture_bytes(exr.write),
        "npy": capture_bytes(partial(np.save, arr=depth_m)),
        "npz": capture_bytes(partial(np.savez_compressed, depth=depth_m)),
        "raw": depth_mm.tobytes(),
    }


def generate_image_cases(client: httpx.Client, rng: np.random.Generator) -> Iterator[Case]:
    solid, viewpoint = sample_irregular_solid(rng), sample_viewpoint(rng)
    for width, height in ((848, 480), (1920, 1080), (3840, 2160)):
        depth, intrinsics = render_depth(
            solid, replace(viewpoint, resolution=(width, height), focal_length_px=width / 2), rng
        )
        camera = {
            "width": width,
            "height": height,
            "fx": intrinsics.fx,
            "fy": intrinsics.fy,
            "ppx": intrinsics.cx,
            "ppy": intrinsics.cy,
        }
        for suffix, content in encode_depth_files(depth.astype(np.float32)).items():
            files = {"depth": (f"depth.{suffix}", content), "camera": ("camera.json", json.dumps(camera))}
            if width == 1920 or suffix == "png":
                yield (
                    f"Features, {width} x {height} {suffix}",
                    5,
                    partial(post_json, client, "/v1/features", files=files),
                )


def generate_noisy_mesh(face_count: int, rng: np.random.Generator) -> trimesh.Trimesh:
    """Return a rounded box with a scanner's noise."""
    grid_size = round((face_count / 2) ** 0.5)
    polar, azimuth = np.meshgrid(
        np.linspace(0, np.pi, grid_size + 1), np.linspace(0, 2 * np.pi, grid_size + 1)
    )
    sphere = np.stack(
        [np.cos(polar), np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth)], axis=-1
    )
    half_size_m = rng.uniform((0.05, 0.025, 0.012), (0.08, 0.04, 0.02))
    vertices = (np.sign(sphere) * np.abs(sphere) ** 0.1 * half_size_m).reshape(-1, 3)
    corner_indices = (np.arange(grid_size)[:, None] * (grid_size + 1) + np.arange(grid_size)).reshape(
        -1, 1, 1
    )
    triangles = corner_indices + np.array([[0, 1, grid_size + 1], [1, grid_size + 2, grid_size + 1]])
    noisy_vertices = vertices + rng.normal(0, 1e-4, vertices.shape)
    return trimesh.Trimesh(noisy_vertices, triangles.reshape(-1, 3), process=False)


def make_mesh_request(
    client: httpx.Client, mesh: trimesh.Trimesh, file_format: str = "ply"
) -> Callable[[], Any]:
    files = {"mesh": (f"mesh.{file_format}", mesh.export(file_type=file_format))}
    return partial(post_json, client, "/v1/objects/from-mesh", files=files)


def generate_mesh_cases(client: httpx.Client, rng: np.random.Generator) -> Iterator[Case]:
    for face_count in (1_000, 20_000, 200_000, 2_000_000):
        mesh = generate_noisy_mesh(face_count, rng)
        # The other formats would exceed the limit of 64 MB.
        for file_format in ("ply", "glb", "stl", "obj") if face_count == 200_000 else ("ply",):
            yield (
                f"Mesh, {face_count:,} faces, {file_format}",
                3,
                make_mesh_request(client, mesh, file_format),
            )


def evaluate_objects(
    client: httpx.Client, object_ids: list[str], trials_per_object: int, task: str = "pivot"
) -> None:
    run_evaluation(client, object_ids=object_ids, trials_per_object=trials_per_object, task=task)


def generate_evaluation_cases(client: httpx.Client, rng: np.random.Generator) -> Iterator[Case]:
    twins = iter(lambda: make_mesh_request(client, generate_noisy_mesh(20_000, rng))(), None)
    scan_ids = list(islice((twin["id"] for twin in twins if twin["can_stand"]), 10))
    solids = [sample_ungraspable(shape, rng) for shape in ("box", "circle") * 200]
    object_ids = [
        post_json(client, "/v1/objects", json={"shape": solid.shape, "size_m": solid.size})["id"]
        for solid in solids
    ]
    evaluate_objects(client, scan_ids, 1)  # starts the workers
    for trials_per_object in (20, 200):
        yield (
            f"{10 * trials_per_object:,} trials of 10 scan-like meshes",
            1,
            partial(evaluate_objects, client, scan_ids, trials_per_object),
        )
    for count in (40, 400):
        yield f"{count} objects x 1", 1, partial(evaluate_objects, client, object_ids[:count], 1)
    for count in (40, 400):
        yield (
            f"`retrieve`, {count} objects x 1",
            1,
            partial(evaluate_objects, client, object_ids[:count], 1, "retrieve"),
        )


def generate_export_cases(client: httpx.Client, rng: np.random.Generator) -> Iterator[Case]:
    box = post_json(
        client, "/v1/objects", json={"shape": "box", "size_m": sample_ungraspable("box", rng).size}
    )
    for task in ("pivot", "repeat"):
        trial = post_json(
            client, "/v1/trials?wait=600", json={"object_id": box["id"], "task": task, "seed": 0}
        )
        for file_format in ("json", "csv", "mcap"):
            path = f"/v1/trials/{trial['id']}/trajectory?format={file_format}"
            name = f"Export, {task} of {trial['steps']} steps, {file_format}"
            yield name, 5, lambda path=path: client.get(path).raise_for_status()


def read_and_reset_peak_mb(pid: int) -> float:
    """Return the summed peak resident memory of `pid` and its descendants since the last call."""
    total_kb = 0
    for process in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True)):
        total_kb += int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0])
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")
    return total_kb / 1000


CASE_GENERATORS = {
    "images": generate_image_cases,
    "meshes": generate_mesh_cases,
    "evaluations": generate_evaluation_cases,
    "exports": generate_export_cases,
}


def main(seed: int = 0, only: tuple[str, ...] = tuple(CASE_GENERATORS)) -> None:
    print("| Input | Median ms | Peak MB, all processes |\n|---|---|---|")
    for group, generate_cases in CASE_GENERATORS.items():
        if group in only:
            with run_temporary_server() as (client, process):
                for name, round_count, send_request in generate_cases(client, np.random.default_rng(seed)):
                    read_and_reset_peak_mb(process.pid)
                    median_ms = np.median(measure_interleaved(round_count, send_request)) * 1000
                    peak_mb = read_and_reset_peak_mb(process.pid)
                    print(f"| {name} | {median_ms:,.0f} | {peak_mb:.0f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
