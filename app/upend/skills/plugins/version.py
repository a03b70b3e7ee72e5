"""A plug-in's identity: the content of every file that it depends on, and its actions on fixed inputs.

Trials of one version and seed are repeats, so a version must change with anything that can change an action.
The actions cover what no file list can: environment variables, and files that native code finds by itself.
"""

import glob
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from upend.common.environment import build_child_environment
from upend.errors import ConflictError, InvalidInputError
from upend.skills.manifest import hash_file
from upend.skills.plugins.adapter import load_plugin
from upend.skills.plugins.probe import STANDARD_LIBRARY, ProbeEvent, is_installed_package
from upend.skills.plugins.references import find_referenced_files
from upend.skills.policy import Policy

SYSTEM_DIRECTORIES = ("/proc/", "/sys/", "/dev/")
OUTPUT_SUFFIXES = ("", ".csv", ".json", ".jsonl", ".log", ".txt")
"""Such a file, if the probe did not use it, may be the plug-in's own output. It counts toward the version,
but a change to it does not stop a running server's trials."""
UPEND_DIRECTORY = Path(__file__).parents[2]


@lru_cache(maxsize=2**14)
def _hash_content(path: Path, *stat_fields: int) -> str:
    """`stat_fields` only extend the cache key."""
    return hash_file(path)


def _try_hash_file(path: Path) -> str | None:
    """Return None if `path` is unreadable. Read it again only once its metadata has changed."""
    with suppress(OSError):
        stat = path.stat()
        return _hash_content(path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    return None


def _get_import_roots() -> list[Path]:
    return [Path(entry).absolute() for entry in sys.path]


@dataclass(frozen=True)
class Dependency:
    path: Path
    import_path: Path | None
    """Relative to the entry of `sys.path` that holds it. A Ray node may have that entry elsewhere."""
    digest: str

    def is_unchanged(self) -> bool:
        candidates = [self.path]
        if self.import_path and not self.path.exists():
            candidates = [root / self.import_path for root in _get_import_roots()]
        return next(filter(None, map(_try_hash_file, candidates)), None) == self.digest


@dataclass(frozen=True)
class Plugin:
    """A picklable description, sent with each job. Only the processes that run a plug-in import it."""

    path: str
    """As `module:Class`."""
    version: str
    dependencies: tuple[Dependency, ...]

    def require_unchanged(self) -> None:
        for dependency in self.dependencies:
            if not dependency.is_unchanged():
                raise ConflictError(
                    "changed_on_disk",
                    f"The plug-in {self.path} changed on disk after the server started: {dependency.path} "
                    "differs or is missing. Restart the server.",
                )

    def load(self) -> Policy:
        """Return this process's instance of the plug-in, after checking that its files are unchanged."""
        self.require_unchanged()
        return _load_version(self.path, self.version)


@cache
def _load_version(path: str, version: str) -> Policy:
    return load_plugin(path)


def _run_probe(path: str) -> tuple[dict[str, list[Any]], int]:
    """Return the probe's events by kind, and its start time in nanoseconds on the file system's clock."""
    events = defaultdict(list)
    with tempfile.TemporaryFile() as report:
        start_time_ns = os.fstat(report.fileno()).st_mtime_ns
        process = subprocess.run(
            [sys.executable, "-P", "-m", "upend.skills.plugins.probe", path, str(report.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[report.fileno()],
            # A fixed hash seed, so that the order of a set of strings is the same in every probe.
            env=build_child_environment() | {"PYTHONHASHSEED": "0"},
        )
        report.seek(0)
        for event, value in map(json.loads, report):
            events[event].append(value)
    if not events[ProbeEvent.LOADED]:
        crash = f"The policy {path!r} ended its process with status {process.returncode} while loading."
        raise InvalidInputError("bad_policy", next(iter(events[ProbeEvent.INVALID]), crash))
    return events, start_time_ns


def _resolve_source(path: str) -> Path:
    """Map cached bytecode to its source file."""
    with suppress(ValueError):
        path = source_from_cache(path) if path.endswith(".pyc") else path
    return Path(path)


def _is_library(path: Path) -> bool:
    return is_installed_package(str(path)) or str(path).startswith((STANDARD_LIBRARY, f"{UPEND_DIRECTORY}/"))


def _is_input(path: Path, start_time_ns: int) -> bool:
    """Exclude the standard library, devices, empty files and files that changed during the probe."""
    is_standard = path.is_relative_to(STANDARD_LIBRARY) and not is_installed_package(str(path))
    if is_standard or str(path).startswith(SYSTEM_DIRECTORIES) or not os.path.isfile(path):  # noqa: PTH113
        return False
    stat = path.stat()
    return stat.st_size > 0 and not start_time_ns < stat.st_ctime_ns


def _find_companion_files(path: Path) -> list[Path]:
    """Find files such as `model.onnx.data`, which a native library reads along with `model.onnx`."""
    if _is_library(path) or path.suffix in (".py", *OUTPUT_SUFFIXES):
        return []
    return list(path.parent.glob(f"{glob.escape(path.name)}?*"))


def _find_input_files(path: str, events: dict[str, list[Any]]) -> tuple[set[Path], set[Path]]:
    """Return the files that count toward the version, and those that must not change while it is served."""
    used_files = set(map(_resolve_source, events[ProbeEvent.READ] + events[ProbeEvent.ARGUMENT]))
    package = path.partition(":")[0].partition(".")[0]
    sources = [
        file
        for file in used_files
        if file.suffix == ".py" and (not _is_library(file) or package in (*file.parts, file.stem))
    ]
    user_roots = [root for root in _get_import_roots() if not _is_library(root / "_")]
    references = find_referenced_files(sources, user_roots)
    files = used_files | references.named
    files |= {companion for file in files for companion in _find_companion_files(file)}
    verified_files = used_files | {file for file in files if file.suffix not in OUTPUT_SUFFIXES}
    written_files = set(map(Path, events[ProbeEvent.WRITE]))
    return (files | references.matched) - written_files, verified_files


def _find_import_path(file: Path, import_roots: list[Path]) -> Path | None:
    """Return `file` relative to the deepest of `import_roots` that contains it."""
    relative_paths = (file.relative_to(root) for root in import_roots if file.is_relative_to(root))
    return min(relative_paths, key=lambda relative: len(relative.parts), default=None)


def inspect_plugin(path: str) -> Plugin:
    """Probe the plug-in `module:Class` in a subprocess, and derive its version.

    Raises:
        InvalidInputError: `bad_policy`, if it cannot be loaded.
    """
    events, start_time_ns = _run_probe(path)
    files, verified_files = _find_input_files(path, events)
    import_roots = _get_import_roots()
    contents = []
    dependencies = []
    for file in sorted(files):
        if _is_input(file, start_time_ns) and (digest := _try_hash_file(file)):
            contents.append((file.name, digest))
            if file in verified_files:
                dependencies.append(Dependency(file, _find_import_path(file, import_roots), digest))
    fingerprint = hashlib.sha256(json.dumps([contents, events[ProbeEvent.ACTIONS]]).encode()).hexdigest()
    return Plugin(path, f"{path}@{fingerprint[:12]}", tuple(dependencies))
