"""The fixed sets of objects behind every reported figure."""

from functools import cache
from typing import Literal, NamedTuple, get_args

import numpy as np

from upend.task.grippers import WSG32
from upend.task.irregular import create_bottle
from upend.task.objects import SHAPES, Shape, Solid, sample_primitive

SuiteName = Literal["unitary", "paper", "unseen", "bench", "chain"]
SUITE_NAMES: tuple[SuiteName, ...] = get_args(SuiteName)

UNITARY_BOX = Solid("box", (0.09, 0.09, 0.03))
"""The paper's one training object. The paper gives no mass, so each trial draws one."""
_MIN_CHAIN_LENGTH_M = 0.1


class _BenchObject(NamedTuple):
    kind: Shape | Literal["bottle"]
    size_mm: tuple[int, int, int]
    mass_g: int


_BENCH_OBJECTS = (
    _BenchObject("box", (185, 150, 25), 350),
    _BenchObject("box", (120, 80, 50), 200),
    _BenchObject("box", (60, 40, 10), 20),
    _BenchObject("cylinder", (160, 40, 40), 150),
    _BenchObject("cylinder", (60, 15, 15), 20),
    _BenchObject("circle", (150, 150, 15), 200),
    _BenchObject("circle", (70, 70, 35), 120),
    _BenchObject("peg", (140, 40, 40), 100),
    _BenchObject("peg", (80, 25, 25), 40),
    _BenchObject("bottle", (140, 60, 35), 250),
    _BenchObject("bottle", (185, 90, 50), 600),
)


def sample_ungraspable(shape: Shape, rng: np.random.Generator) -> Solid:
    """Sample an object for the chained tasks: too wide to grasp as it lies, and at least 100 mm long."""
    while True:
        solid = sample_primitive(shape, rng)
        if solid.size[1] > WSG32.max_opening_m and solid.size[0] >= _MIN_CHAIN_LENGTH_M:
            return solid


def _sample_suite(name: SuiteName, count_per_class: int) -> dict[str, Solid]:
    # The name seeds a stream that no integer training seed reproduces.
    rng = np.random.default_rng(list(name.encode()))
    shapes, sample = (SHAPES[:2], sample_ungraspable) if name == "chain" else (SHAPES, sample_primitive)
    return {
        f"{name}-{shape}-{index:03}": sample(shape, rng)
        for shape in shapes
        for index in range(count_per_class)
    }


def _create_bench_suite() -> dict[str, Solid]:
    solids = {}
    for kind, (length_mm, width_mm, height_mm), mass_g in _BENCH_OBJECTS:
        size_m, mass_kg = (length_mm / 1000, width_mm / 1000, height_mm / 1000), mass_g / 1000
        solid = create_bottle(size_m, mass_kg) if kind == "bottle" else Solid(kind, size_m, mass_kg)
        solids[f"bench-{kind}-{length_mm}x{width_mm}x{height_mm}"] = solid
    return solids


@cache
def get_suite(name: SuiteName) -> dict[str, Solid]:
    """Return a suite's objects by name, always the same and in the same order."""
    match name:
        case "unitary":
            return {"unitary-box": UNITARY_BOX}
        case "bench":
            return _create_bench_suite()
        case "paper":
            return _sample_suite(name, count_per_class=10)
        case "unseen" | "chain":
            return _sample_suite(name, count_per_class=100)
