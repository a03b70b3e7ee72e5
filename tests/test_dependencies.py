"""pyproject.toml declares every distribution that the code imports, and constraints.txt pins it."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.paths import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
FIRST_PARTY = {"upend", "upend_training", "tests", "docs", "hatch_build"}


def parse_requirements(extras):
    """Return the base requirements and those of `extras`, by canonical name."""
    lines = [*PROJECT["dependencies"], *(line for extra in extras for line in EXTRAS[extra])]
    return {canonicalize_name(requirement.name): requirement for requirement in map(Requirement, lines)}


def find_imports(directory):
    """Return a file that imports it, for each top-level module imported under `directory`."""
    imports = {}
    for path in directory.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Import(names=aliases):
                    imports |= {alias.name.partition(".")[0]: path for alias in aliases}
                case ast.ImportFrom(module=module, level=0):
                    imports[module.partition(".")[0]] = path
    return imports


@pytest.mark.parametrize(
    ("directory", "extras"),
    [
        ("app/upend", ["postgres", "ray", "robot", "ur"]),
        ("alembic", []),
        ("samples", []),
        ("training", ["train", "ray"]),
        ("tests", list(EXTRAS)),
        ("benchmarks", list(EXTRAS)),
    ],
)
def test_every_import_is_declared(directory, extras):
    declared = parse_requirements(extras)
    distributions = packages_distributions()
    scripts = {path.stem for path in (ROOT / directory).rglob("*.py")} - set(distributions)
    undeclared = {
        module: path
        for module, path in find_imports(ROOT / directory).items()
        if module not in sys.stdlib_module_names | FIRST_PARTY | scripts
        # A module of an extra that is not installed is assumed to have its distribution's name.
        and declared.keys().isdisjoint(map(canonicalize_name, distributions.get(module, [module])))
    }
    assert undeclared == {}


def test_every_requirement_is_pinned_to_a_version_that_it_accepts():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    unmet = [
        name
        for name, requirement in parse_requirements(EXTRAS).items()
        if name not in pins or pins[name] not in requirement.specifier
    ]
    assert unmet == []
