"""The objects that `adaptive` and the chain train on, each with the features of one noisy depth image."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import trimesh
from rich import print
from rich.markup import escape

from upend.errors import InvalidInputError, UpendError
from upend.geometry.true_shape import TrueShape
from upend.sim.sides import find_sides
from upend.sim.twins import create_twin_from_mesh, create_twin_from_points, create_twin_from_shape
from upend.skills.features import Features
from upend.task.irregular import create_loft_vertices, sample_irregular_solid
from upend.task.objects import SHAPES, Solid, sample_primitive
from upend.task.sides import orient_solid
from upend.task.suites import sample_ungraspable
from upend_training.envs.objects import TRAINING_RANGE, compute_rendered_features
from upend_training.envs.retail_shapes import sample_retail_parts
from upend_training.parallel import map_in_parallel

type Example = tuple[Solid, Features]

_KINDS = (
    *("retail", "box", "retail", "cylinder", "retail", "irregular", "retail", "peg", "retail"),
    *("circle", "retail", "scanned", "retail", "cylinder", "retail", "pen", "retail"),
)
"""Examples cycle through these. Their number is prime, so that any stride meets every kind."""
_RETAIL_DENSITY_RANGE_KG_PER_M3 = (120.0, 1050.0)
_MAX_PEN_WIDTH_M = 0.025
_MESH_SUFFIXES = (".obj", ".stl", ".ply", ".glb")
_VIEWS_PER_MESH = 10


def _sample_scanned_solid(rng: np.random.Generator, max_width_m: float = np.inf) -> Solid:
    """Sample a convex shape as packaging and a scanner leave it: warped, noisy and leaning."""
    while True:
        if rng.random() < 0.15:
            diameter_m, _, height_m = sample_primitive("circle", rng).size
            vertices = create_loft_vertices((height_m, diameter_m, diameter_m), [(0, 1, 1), (1, 1, 1)], 2)
        else:
            vertices = np.asarray(sample_irregular_solid(rng).vertices)
        if np.ptp(vertices[:, 1]) > max_width_m:
            continue
        surface_points, _ = trimesh.sample.sample_surface(
            trimesh.convex.convex_hull(vertices), 600, seed=rng
        )[:2]
        points = np.concatenate([vertices, surface_points])
        waves = np.sin(points @ rng.normal(0, 25, (3, 3)) + rng.uniform(0, 2 * np.pi, 3))
        points += waves @ rng.normal(0, rng.uniform(0, 0.001), (3, 3))
        twin = create_twin_from_points(points + rng.normal(0, rng.uniform(0.0001, 0.001), points.shape))
        if twin.can_stand:
            return twin.solid


def _with_sampled_mass(solid: Solid, rng: np.random.Generator) -> Solid:
    mass_kg = solid.volume_m3 * rng.uniform(*_RETAIL_DENSITY_RANGE_KG_PER_M3)
    return replace(
        solid, mass=float(np.clip(mass_kg, TRAINING_RANGE.lightest_kg, TRAINING_RANGE.heaviest_kg))
    )


def _sample_retail_solid(rng: np.random.Generator) -> Solid:
    """Sample a product, lying with one of its sides toward the wall."""
    while True:
        solid = create_twin_from_shape(TrueShape.from_parts(sample_retail_parts(rng))).solid
        if sides := find_sides(solid):
            # An end is chosen twice as often, since it brings the tab or the cap under the fingertip.
            weights = np.array([1 + abs(side.up[0]) for side in sides])
            return _with_sampled_mass(
                orient_solid(solid, sides[rng.choice(len(sides), p=weights / weights.sum())]), rng
            )


def _sample_solid(kind: str, rng: np.random.Generator) -> Solid:
    if kind == "retail":
        return _sample_retail_solid(rng)
    if kind in SHAPES:
        solid = sample_primitive(kind, rng)
    elif kind == "irregular":
        solid = sample_irregular_solid(rng)
    else:  # pens have a kind of their own, since few generated shapes are thin enough to roll away
        solid = _sample_scanned_solid(rng, _MAX_PEN_WIDTH_M if kind == "pen" else np.inf)
    return (
        _with_sampled_mass(solid, rng)
        if rng.random() < (0.1 if kind in SHAPES else 0.4)
        else replace(solid, mass=None)
    )


def _sample_example(kind: str, rng: np.random.Generator) -> Example:
    while True:
        solid = _sample_solid(kind, rng)
        with suppress(InvalidInputError):  # a few shapes are too thin for the camera
            return solid, compute_rendered_features(solid, rng)


def generate_examples(count: int, rng: np.random.Generator) -> list[Example]:
    jobs = [(_KINDS[index % len(_KINDS)], job_rng) for index, job_rng in enumerate(rng.spawn(count))]
    return map_in_parallel(_sample_example, jobs, "generating objects")


def _sample_ungraspable_example(index: int, rng: np.random.Generator) -> Example:
    solid = replace(sample_ungraspable(SHAPES[index % 2], rng), mass=None)
    return solid, compute_rendered_features(solid, rng)


def generate_ungraspable_examples(count: int, rng: np.random.Generator) -> list[Example]:
    """Generate boxes and circles from the chained tasks' distribution."""
    return map_in_parallel(
        _sample_ungraspable_example, list(enumerate(rng.spawn(count))), "generating objects"
    )


def load_mesh_examples(directory: Path, unit: str | None, rng: np.random.Generator) -> list[Example]:
    """Read every mesh under `directory` as an upload is read, and return examples of each of its sides."""
    examples = []
    for path in sorted(path for path in directory.rglob("*") if path.suffix.lower() in _MESH_SUFFIXES):
        try:
            solid = create_twin_from_mesh(path.read_bytes(), path.name, unit, None).solid
            oriented_solids = [orient_solid(solid, side) for side in find_sides(solid)]
            for index in range(_VIEWS_PER_MESH if oriented_solids else 0):
                oriented = oriented_solids[index % len(oriented_solids)]
                examples.append((_with_sampled_mass(oriented, rng), compute_rendered_features(oriented, rng)))
        except UpendError as error:
            raise InvalidInputError(error.code, f"{path}: {error.detail}") from error
        if not oriented_solids:
            print(f"Skipping {escape(str(path))}: it has no side to stand on.")
    if not examples:
        raise InvalidInputError(
            "no_meshes", f"{directory} holds no OBJ, STL, PLY or GLB mesh that can stand."
        )
    return examples
