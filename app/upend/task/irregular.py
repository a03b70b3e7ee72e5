"""Generated convex shapes that belong to no class: bottles, tapers, and rounded or chamfered packs."""

from collections.abc import Sequence

import numpy as np

from upend.common.arrays import Array, Vector
from upend.task.objects import Shape, Solid

type Section = tuple[float, float, float]
"""The position along the length from the standing end, the width and the height, as fractions of the size."""

_RING_VERTEX_COUNT = 24
_EDGE_PROFILES = (
    [(0.0, 0.0)],  # sharp
    [(0.0, 1.0), (1.0, 0.0)],  # chamfered
    [(0.0, 1.0), (0.29, 0.29), (1.0, 0.0)],  # rounded
)
"""Points of an end's edge: the distance from the end and the inset, in edge radii."""


def create_loft_vertices(size_m: Vector, sections: Sequence[Section], squareness: float) -> Array:
    """Return the (n, 3) vertices of superelliptic sections along x, in the object frame.

    `squareness` is the superellipse's exponent: 2 gives an ellipse, and infinity a rectangle.
    """
    if np.isinf(squareness):
        ring = np.array([[1.0, 1.0], [-1.0, 1.0], [-1.0, -1.0], [1.0, -1.0]])
    else:
        # Half a step off the axes, so that the object lies on a facet and not on an edge.
        angles_rad = (np.arange(_RING_VERTEX_COUNT) + 0.5) * 2 * np.pi / _RING_VERTEX_COUNT
        circle = np.stack([np.cos(angles_rad), np.sin(angles_rad)], axis=1)
        ring = np.sign(circle) * np.abs(circle) ** (2 / squareness)
        ring /= ring.max(axis=0)
    rings = [np.insert(ring * (width, height) / 2, 0, x - 0.5, axis=1) for x, width, height in sections]
    return np.concatenate(rings) * size_m


def _create_loft(
    size_m: Vector, sections: Sequence[Section], squareness: float, mass_kg: float | None
) -> Solid:
    nearest_shape: Shape = "cylinder" if squareness < 3 and size_m[1] < 2 * size_m[2] else "box"
    return Solid(nearest_shape, size_m, mass_kg, create_loft_vertices(size_m, sections, squareness))


def create_bottle(size_m: Vector, mass_kg: float) -> Solid:
    """Return the task's bottle: oval, with the far third tapering to 40%."""
    return _create_loft(size_m, [(0, 1, 1), (2 / 3, 1, 1), (1, 0.4, 0.4)], 2, mass_kg)


def _sample_flat_end(size_m: Vector, rng: np.random.Generator) -> list[Section]:
    length_m, width_m, height_m = size_m
    radius_m = rng.uniform(0.04, 0.22) * height_m
    return [
        (
            distance * radius_m / length_m,
            1 - 2 * inset * radius_m / width_m,
            1 - 2 * inset * radius_m / height_m,
        )
        for distance, inset in _EDGE_PROFILES[rng.integers(len(_EDGE_PROFILES))]
    ]


def _sample_bottle_neck(size_m: Vector, rng: np.random.Generator) -> list[Section]:
    shoulder_x, cap_fraction = rng.uniform(0.55, 0.85), rng.uniform(0.12, 0.7)
    bulge = rng.uniform(0.5, 0.8)
    is_cap_round = rng.random() < 0.6
    cap = np.array([cap_fraction * size_m[2] / size_m[1] if is_cap_round else cap_fraction, cap_fraction])
    middle = cap + bulge * (1 - cap)
    return [(shoulder_x, 1, 1), ((1 + shoulder_x) / 2, middle[0], middle[1]), (1, cap[0], cap[1])]


def sample_irregular_solid(rng: np.random.Generator) -> Solid:
    """Sample a bottle, taper or pack of up to 200 x 150 x 60 mm, with no stated mass."""
    kind = rng.choice(["bottle", "taper", "pack"])
    length_m = rng.uniform(0.06, 0.2)
    height_m = rng.uniform(max(0.012, length_m / 8), min(0.06, 0.7 * length_m))
    max_width_m = min(0.8 * length_m, 2.5 * height_m) if kind == "bottle" else min(0.15, 0.95 * length_m)
    size_m = (length_m, height_m if rng.random() < 0.2 else rng.uniform(height_m, max_width_m), height_m)
    sections = _sample_flat_end(size_m, rng)
    squareness: float
    if kind == "pack":
        sections += [(1 - x, width, height) for x, width, height in _sample_flat_end(size_m, rng)]
        squareness = rng.choice([rng.uniform(2.5, 10), np.inf])
    elif kind == "taper":
        sections += [(rng.uniform(0.55, 0.8), 1, 1), (1, rng.uniform(0.4, 1), rng.uniform(0.4, 1))]
        squareness = rng.choice([rng.uniform(2, 8), np.inf])
    else:
        sections += _sample_bottle_neck(size_m, rng)
        squareness = rng.uniform(2, 4)
    return _create_loft(size_m, sections, squareness, None)
