"""The Ray task: the same `run_job` as on local workers, with a bundle that the server supplies."""

import faulthandler
import os
import socket
from dataclasses import dataclass, field
from functools import lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from upend.errors import ConflictError, UpendError
from upend.service.execution.jobs import Job, JobResult, run_job
from upend.service.execution.ray_cluster import unpack_files
from upend.sim.trials import SIMULATOR_VERSION
from upend.skills.bundle import Bundle


def describe_versions() -> str:
    return f"Upend {version('upend-robotics')} with simulator {SIMULATOR_VERSION}"


@dataclass(frozen=True)
class NodeContext:
    """The inputs that a node needs to reproduce the server's results."""

    versions: str
    bundle_hash: str
    timeout_s: float
    files: Any = field(compare=False)
    """A Ray reference to the bundle's files, which a node fetches only if it lacks them."""


@lru_cache(maxsize=1)
def _load_bundle(node_context: NodeContext) -> Bundle:
    import ray

    if describe_versions() != node_context.versions:
        raise ConflictError(
            "other_version",
            f"The Ray node {socket.gethostname()} has {describe_versions()}, and the server "
            f"{node_context.versions}. Install the same on each.",
        )
    cache_directory = Path(
        os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "upend", node_context.bundle_hash
    )
    try:
        Bundle.load(cache_directory)
    except UpendError:
        unpack_files(ray.get(node_context.files), cache_directory)
    return Bundle.load(cache_directory)


def run_on_node(node_context: NodeContext, job: Job) -> JobResult:
    bundle = _load_bundle(node_context)
    # The timeout runs here because the server cannot distinguish a hung job from one that waits for a core.
    restart_timeout = partial(faulthandler.dump_traceback_later, node_context.timeout_s, exit=True, file=2)
    restart_timeout()
    try:
        return run_job(bundle, job, node_context.timeout_s, lambda _: None, restart_timeout)
    finally:
        faulthandler.cancel_dump_traceback_later()
