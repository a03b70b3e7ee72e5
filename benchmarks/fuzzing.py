"""Shared atheris set-up for the `fuzz_*.py` targets. It needs the `fuzz` extra.

A target imports the code under test inside `with instrument_imports():`, then calls `run_fuzzer`.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path

import atheris


def instrument_imports() -> AbstractContextManager[object]:
    """Collect coverage from the `upend` modules that are first imported in this context."""
    return atheris.instrument_imports(include=["upend"])


def run_fuzzer(target: Callable[[bytes], None], seeds: Iterable[bytes] = (), max_bytes: int = 4096) -> None:
    """Call `target` on mutations of `seeds` for `--seconds`, print the execution count, and exit.

    An exception, a call of over 10 s or 1.5 GB of memory ends the run and saves its input.
    """
    parser = argparse.ArgumentParser()
    parser.add_argument("--seconds", type=int, default=600)
    seconds = parser.parse_args().seconds
    # libFuzzer exits the process without unwinding, and a failing input must outlive it.
    corpus_directory = Path(tempfile.mkdtemp(prefix="upend-fuzz-"))
    for index, seed in enumerate(seeds):
        (corpus_directory / f"seed-{index}").write_bytes(seed)
    options = {
        "max_total_time": seconds,
        "max_len": max_bytes,
        "timeout": 10,
        "rss_limit_mb": 1500,
        "print_final_stats": 1,
        "artifact_prefix": f"{corpus_directory}/",
    }
    flags = [f"-{name}={value}" for name, value in options.items()]
    atheris.Setup([sys.argv[0], *flags, str(corpus_directory)], target)
    atheris.Fuzz()
