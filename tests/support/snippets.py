"""Extract the code blocks of a Markdown page, and run them as a reader would."""

import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from tests.support.paths import SAMPLES, SCRIPTS

DOCUMENTED_ADDRESS = "127.0.0.1:8000"
SNIPPET_TIMEOUT_S = 900


@dataclass(frozen=True)
class Snippet:
    language: str
    code: str

    def substitute(self, old: str, new: str) -> Self:
        """Return the snippet with `old`, which must occur in it, replaced by `new`."""
        assert old in self.code, f"{old!r} is not in the snippet"
        return replace(self, code=self.code.replace(old, new))

    def split_command(self, prefix: str) -> list[str]:
        """Return the arguments of the one line that starts with `prefix`."""
        [line] = (line for line in self.code.splitlines() if line.startswith(prefix))
        return shlex.split(line)


def read_snippets(page: Path) -> list[Snippet]:
    """Return every fenced code block of `page` that names its language."""
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [Snippet(language, code) for language, code in blocks]


def find_snippet(page: Path, containing: str) -> Snippet:
    """Return the one code block of `page` whose code includes `containing`."""
    matches = [snippet for snippet in read_snippets(page) if containing in snippet.code]
    assert len(matches) == 1, f"{len(matches)} code blocks of {page} contain {containing!r}; expected 1"
    return matches[0]


def run_snippet(snippet: Snippet, directory: Path, *, server=None, stdin: str = "", env=None) -> str:
    """Run an `sh` or `python` snippet, assert that it exits with status 0, and return its standard output.

    Args:
        directory: The working directory. It gets a link to `samples`.
        server: The test server whose address replaces DOCUMENTED_ADDRESS and is the default of `upend`.
        env: Additional environment variables.
    """
    code = snippet.code
    variables = {name: value for name, value in os.environ.items() if not name.startswith("UPEND_")}
    variables |= {"PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}", "no_proxy": "*"}
    if server is not None:
        variables["UPEND_URL"] = address = server.base_url.netloc.decode()
        code = code.replace(DOCUMENTED_ADDRESS, address)
    if not (directory / "samples").exists():
        (directory / "samples").symlink_to(SAMPLES)
    interpreter, name = {
        "sh": (["sh", "-e"], "snippet.sh"),
        "python": ([sys.executable], "snippet.py"),
    }[snippet.language]
    # A file, not `-c`, so that multiprocessing can import the snippet's classes.
    (directory / name).write_text(code)
    result = subprocess.run(
        [*interpreter, name],
        cwd=directory,
        env=variables | (env or {}),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=SNIPPET_TIMEOUT_S,
    )
    assert result.returncode == 0, f"{code}\n{result.stdout}\n{result.stderr}"
    return result.stdout
