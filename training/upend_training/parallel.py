"""Run independent jobs on every core, or on a Ray cluster."""

import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import rich
import torch
from rich.progress import track

from upend.errors import UpendError
from upend.service.execution.ray_cluster import FileContents, connect_to_cluster, pack_files, unpack_files
from upend.skills.manifest import MANIFEST_FILENAME

type JobArguments = tuple[Any, ...]

_MIN_POOLED_JOB_COUNT = 200
"""Fewer short jobs take less time than starting the worker processes."""


def _create_pool(worker_count: int | None) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(worker_count or os.cpu_count(), multiprocessing.get_context("spawn"))


def map_in_parallel[Result](
    function: Callable[..., Result], jobs: Sequence[JobArguments], label: str
) -> list[Result]:
    """Return `function(*job)` for each short job, in order. `label` names the progress bar."""
    if len(jobs) < _MIN_POOLED_JOB_COUNT:
        return [function(*job) for job in jobs]
    with _create_pool(None) as pool:
        results = pool.map(function, *zip(*jobs, strict=True), chunksize=16)
        return list(track(results, label, len(jobs), transient=True, refresh_per_second=1))


def configure_job_process() -> None:
    """Limit a long job to one core, and make it print lines, not a bar, since jobs share a terminal."""
    torch.set_num_threads(1)
    rich.reconfigure(force_interactive=False)


def map_over_directories[Result](
    function: Callable[..., Result],
    jobs: Sequence[JobArguments],
    worker_count: int | None,
    ray_address: str | None,
) -> list[Result]:
    """Return `function(directory, *arguments)` for each long job `(directory, *arguments)`, in order."""
    if ray_address is not None:
        return _map_on_cluster(function, jobs, worker_count or len(jobs), ray_address)
    with _create_pool(worker_count) as pool:
        return list(pool.map(function, *zip(*jobs, strict=True)))


def _run_in_directory_copy[Result](
    function: Callable[..., Result], files: FileContents, *arguments: Any
) -> tuple[Result, FileContents]:
    """Return the result and the changed files. The manifest comes last, after the files that it lists."""
    with TemporaryDirectory(prefix="upend-") as directory:
        unpack_files(files, Path(directory))
        result = function(Path(directory), *arguments)
        new_files = pack_files(Path(directory))
    filenames = sorted(new_files, key=lambda filename: filename == MANIFEST_FILENAME)
    return result, {name: new_files[name] for name in filenames if new_files[name] != files.get(name)}


def _map_on_cluster[Result](
    function: Callable[..., Result], jobs: Sequence[JobArguments], max_running_count: int, ray_address: str
) -> list[Result]:
    """Run each job in a copy of its directory, since nodes share no disk, and copy its changes back.

    Ray restarts a lost node's job from the same copy.
    """
    ray = connect_to_cluster(ray_address)
    remote_function = ray.remote(num_cpus=1, max_retries=3)(_run_in_directory_copy)
    pending_jobs = deque(enumerate(jobs))
    running_indices: dict[Any, int] = {}
    results: dict[int, Result] = {}
    errors: list[Exception] = []
    try:
        while pending_jobs or running_indices:
            while pending_jobs and len(running_indices) < max_running_count:
                index, (directory, *arguments) = pending_jobs.popleft()
                running_indices[remote_function.remote(function, pack_files(directory), *arguments)] = index
            [reference], _ = ray.wait(list(running_indices))
            index = running_indices.pop(reference)
            try:
                results[index], changed_files = ray.get(reference)
            except ray.exceptions.RayError as error:  # raised later, to keep the other jobs' hours of work
                cause = getattr(error, "cause", None)
                errors.append(cause if isinstance(cause, UpendError) else error)
            else:
                unpack_files(changed_files, jobs[index][0])
    finally:
        ray.shutdown()
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(jobs))]
