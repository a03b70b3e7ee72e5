"""Connection to a Ray cluster, and file transfer to nodes without a shared disk. Training uses both."""

import logging
import os
import re
import socket
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from upend.common.files import write_atomically
from upend.errors import InvalidInputError

CONNECT_TIMEOUT_S = 5.0

type FileContents = Mapping[str, bytes]
"""File contents by relative POSIX path."""


def connect_to_cluster(address: str) -> Any:
    """Return the `ray` module, connected to the running cluster at `address`. Never start a cluster."""
    if not find_spec("ray"):
        raise InvalidInputError("bad_ray_address", "Ray needs Upend's `ray` extra: pip install '.[ray]'.")
    host_and_port = re.fullmatch(r"(?:ray://)?\[?([\w.:-]+?)\]?:(\d{1,5})", address)
    if address != "auto" and not (host_and_port and int(host_and_port[2]) < 2**16):
        raise InvalidInputError(
            "bad_ray_address", f"{address!r} is not a Ray address. Give the head's HOST:PORT, or `auto`."
        )
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    try:
        if host_and_port:  # Ray itself retries an unreachable address for many minutes.
            socket.create_connection(
                (host_and_port[1], int(host_and_port[2])), timeout=CONNECT_TIMEOUT_S
            ).close()
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, ray.exceptions.RayError) as error:
        raise InvalidInputError(
            "ray_unreachable",
            f"No Ray cluster could be joined at {address} ({error}). Check `ray status` on this machine.",
        ) from error
    return ray


def pack_files(directory: Path, names: Iterable[str] | None = None) -> FileContents:
    """Read the files `names`, or by default every file, under `directory`."""
    if names is None:
        names = (path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())
    return {name: (directory / name).read_bytes() for name in names}


def unpack_files(files: FileContents, directory: Path) -> None:
    """Write each file under `directory` atomically, because several workers may unpack at once."""
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
