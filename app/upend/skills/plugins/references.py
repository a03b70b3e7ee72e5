"""Files that a plug-in's source refers to, whether or not a probe run reaches the code that uses them."""

import ast
import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

MAX_PATH_LENGTH = 255
MAX_DIRECTORY_DEPTH = 2
"""How many of a module's string constants are joined as directories, as in `HERE / "runs" / "best"`."""


@dataclass
class References:
    named: set[Path] = field(default_factory=set)
    matched: set[Path] = field(default_factory=set)
    """Files that fit a name computed at run time, such as `f"{shape}.onnx"`. They may also be outputs."""


def _find_module_files(directories: Iterable[Path], module: str) -> Iterator[Path]:
    for directory in directories:
        stem = directory.joinpath(*module.split("."))
        yield from filter(os.path.isfile, (Path(f"{stem}.py"), stem / "__init__.py"))


def _find_imported_files(source: Path, tree: ast.AST, import_roots: list[Path]) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _find_module_files(import_roots, alias.name)
        elif isinstance(node, ast.ImportFrom):
            roots = source.parents[node.level - 1 : node.level] if node.level else import_roots
            for name in ("", *(alias.name for alias in node.names)):
                yield from _find_module_files(roots, f"{node.module or ''}.{name}")


def _join_paths(directories: Iterable[str], paths: Iterable[str]) -> set[str]:
    return {os.path.normpath(os.path.join(*pair)) for pair in product(directories, paths)}  # noqa: PTH118


def _find_name_patterns(tree: ast.AST) -> Iterator[str]:
    """Convert each f-string that ends in a file extension to a glob pattern."""
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            parts = (
                glob.escape(str(part.value)) if isinstance(part, ast.Constant) else "*"
                for part in node.values
            )
            # A leading value is a directory, which is searched for among the module's constants.
            pattern = "".join(parts).removeprefix("*/")
            if pattern.isprintable() and re.search(r"\.[a-z]\w*$", pattern):
                yield pattern


def _add_named_files(references: References, source: Path, tree: ast.AST) -> None:
    """Resolve string constants as paths, or as the environment variables that hold them."""
    constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    names = {value for value in constants if isinstance(value, str) and 0 < len(value) <= MAX_PATH_LENGTH}
    names |= {value for variable, value in os.environ.items() if variable in names}
    paths = {os.path.expanduser(name) for name in names if name.isprintable()}  # noqa: PTH111
    directories = set(map(str, (Path.cwd(), *source.parents[:2])))
    for _ in range(MAX_DIRECTORY_DEPTH):
        directories |= set(filter(os.path.isdir, _join_paths(directories, paths)))
    references.named.update(map(Path, filter(os.path.isfile, _join_paths(directories, paths))))
    for pattern in _join_paths(map(glob.escape, directories), set(_find_name_patterns(tree))):
        references.matched.update(map(Path, glob.iglob(pattern)))  # noqa: PTH207


def find_referenced_files(sources: Iterable[Path], import_roots: list[Path]) -> References:
    """Return `sources`, their transitive imports under `import_roots`, and the files that those name."""
    references = References()
    pending = list(sources)
    parsed: set[Path] = set()
    while pending:
        if (source := pending.pop()) in parsed:
            continue
        parsed.add(source)
        try:
            tree = ast.parse(source.read_bytes())
        except SyntaxError, OSError:
            continue
        pending += _find_imported_files(source, tree, import_roots)
        _add_named_files(references, source, tree)
    references.named |= parsed
    return references
