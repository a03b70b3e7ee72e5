"""Atomic file writes."""

import os
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory


def _sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, content: str | bytes | Callable[[Path], object]) -> None:
    """Replace `path` so that neither a crash nor a concurrent reader finds a partial file.

    `content` is text (written as UTF-8), bytes, or a function that creates the file at the temporary path
    that it is given. The parent directory must exist. A symbolic link at `path` is replaced, not followed.
    """
    # A rename is atomic only within one file system. The directory also collects a writer's side files.
    with TemporaryDirectory(prefix=".upend-", dir=path.parent) as directory:
        temporary_path = Path(directory, path.name)
        if callable(content):
            content(temporary_path)
        else:
            temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)
        _sync_to_disk(temporary_path)
        temporary_path.replace(path)
    _sync_to_disk(path.parent)
