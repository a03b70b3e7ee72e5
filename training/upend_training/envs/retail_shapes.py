"""Generated shapes that resemble retail goods, as convex parts in the object frame."""

from collections.abc import Callable

import numpy as np

from upend.common.arrays import Array
from upend.task.irregular import Section, create_loft_vertices

type Parts = list[Array]

_MAX_LENGTH_M = 0.4


def _sample_size(rng: np.random.Generator, min_height_m: float = 0.008) -> Array:
    """Sample a length, width and height. Most goods are 80-200 mm long, and a few twice that."""
    length_m = float(np.clip(rng.lognormal(np.log(0.15), 0.45), 0.05, _MAX_LENGTH_M))
    height_m = rng.uniform(min(max(min_height_m, length_m / 15), 0.04), min(0.08, 0.9 * length_m))
    width_m = max(length_m * rng.triangular(0.15, 0.85, 1), height_m * rng.uniform(1, 1.15))
    return np.array([length_m, min(width_m, length_m), height_m])


def _create_loft(size_m: Array, sections: list[Section], squareness: float = np.inf) -> Array:
    length_m, width_m, height_m = size_m
    return create_loft_vertices((length_m, width_m, height_m), sections, squareness)


def _sample_block(size_m: Array, rng: np.random.Generator) -> Array:
    """Sample a carton's vertices: chamfered like a scan's, with faces that bulge and lean a little."""
    chamfer_m = min(
        rng.choice([rng.uniform(0.0003, 0.002), rng.uniform(0.002, 0.008)], p=(0.7, 0.3)), size_m.min() / 4
    )
    corners = np.array(np.meshgrid(*[(-1, 1)] * 3)).reshape(3, -1).T
    insets_m = chamfer_m * (1 - np.eye(3))
    edges_m = (corners[:, None] * (size_m / 2 - insets_m)).reshape(-1, 3)
    bulges_m = rng.uniform(0, 0.012, 3) * size_m[[1, 0, 1]].clip(max=0.15) * (rng.random(3) < 0.4)
    faces_m = np.concatenate([np.diag(size_m / 2 + bulges_m), -np.diag(size_m / 2 + bulges_m * (1, 1, 0))])
    vertices_m = np.concatenate([edges_m, faces_m])
    vertices_m[:, :2] *= 1 + rng.normal(0, 0.0012, 2) / size_m[:2] * vertices_m[:, 2:] / size_m[2] * 2
    vertices_m[:, :2] += vertices_m[:, 2:] * rng.normal(0, 0.015, 2)
    return vertices_m + rng.normal(0, rng.uniform(0, 0.0004), vertices_m.shape)


def sample_carton(rng: np.random.Generator) -> Parts:
    return [_sample_block(_sample_size(rng), rng)]


def sample_tabbed_pack(rng: np.random.Generator) -> Parts:
    """A carton with a hang tab on one end: at its bottom, at its top, or in between."""
    size_m = _sample_size(rng, min_height_m=0.014)
    tab_length_m, thickness_m = rng.uniform(0.012, 0.045), rng.uniform(0.0012, 0.005)
    size_m[0] = np.clip(size_m[0] - tab_length_m, 1.2 * size_m[2], 0.25)
    tab_width_m = size_m[1] * (1 if rng.random() < 0.6 else rng.uniform(0.3, 0.9))
    level = rng.choice([-1, 1, rng.uniform(-1, 1)], p=(0.6, 0.27, 0.13))
    tab_m = _create_loft(
        np.array([tab_length_m, tab_width_m, thickness_m]), [(0, 1, 1), (1, rng.uniform(0.7, 1), 1)]
    )
    # Card bends, mostly toward the carton's middle.
    tab_m[:, 2] -= level * abs(rng.normal(0, 0.12)) * (tab_m[:, 0] + tab_length_m / 2)
    offset_m = ((size_m[0] + tab_length_m) / 2 - 0.001, 0, level * (size_m[2] - thickness_m) / 2)
    return [_sample_block(size_m, rng), tab_m + offset_m]


def sample_blister(rng: np.random.Generator) -> Parts:
    """A tapered bubble on a card, which reaches the card's edge at one end so that the pack can stand."""
    size_m, thickness_m = _sample_size(rng, min_height_m=0.015), rng.uniform(0.0015, 0.004)
    bubble_size_m = size_m * (rng.uniform(0.6, 0.92), rng.uniform(0.6, 1), 1)
    bubble_m = _sample_block(bubble_size_m, rng)
    bubble_m[:, :2] *= 1 - rng.uniform(0, 0.15, 2) * (bubble_m[:, 2:] / size_m[2] + 0.5)
    bubble_m[:, 0] -= (size_m[0] - bubble_size_m[0]) / 2
    card_m = _create_loft(np.array([*size_m[:2], thickness_m]), [(0, 1, 1), (1, 1, 1)])
    return [bubble_m, card_m - (0, 0, (size_m[2] - thickness_m) / 2)]


def sample_pouch(rng: np.random.Generator) -> Parts:
    """A pouch or a tube: a flat base, and a far end that thins to a seam."""
    size_m, seam = _sample_size(rng, min_height_m=0.025), rng.uniform(0.06, 0.5)
    base = rng.uniform(0.7, 1)
    sections = [
        (0, base, base),
        (0.12, 0.97, 1),
        (rng.uniform(0.35, 0.8), 1, rng.uniform(0.8, 1)),
        (1, 1, seam),
    ]
    return [_create_loft(size_m, sections, rng.uniform(2.2, 6))]


def sample_jar(rng: np.random.Generator) -> Parts:
    """A round or oval bottle that lies on its side, with a shoulder and a narrower cap."""
    diameter_m = rng.uniform(0.025, 0.08)
    width_m = diameter_m * (1 if rng.random() < 0.7 else rng.uniform(1, 1.7))
    size_m = np.array([min(diameter_m * rng.uniform(1.5, 3.6), 0.25), width_m, diameter_m])
    cap, shoulder, foot = rng.uniform(0.45, 0.95), rng.uniform(0.62, 0.78), rng.uniform(0.82, 0.96)
    neck, cap_width = shoulder + rng.uniform(0.05, 0.12), cap * diameter_m / width_m
    sections = [(0, foot, foot), (0.05, 1, 1), (shoulder, 1, 1), (neck, cap_width, cap)]
    body_m = _create_loft(size_m, sections, 2 if width_m == diameter_m else rng.uniform(2, 4))
    cap_m = _create_loft(
        size_m, [(neck, cap_width, cap), (0.985, cap_width, cap), (1, 0.93 * cap_width, 0.93 * cap)], 2
    )
    return [part + rng.normal(0, rng.uniform(0, 0.0003), part.shape) for part in (body_m, cap_m)]


def sample_tub(rng: np.random.Generator) -> Parts:
    """A tub, tin or roll of tape, on its flat face."""
    diameter_m = rng.uniform(0.06, 0.2)
    height_m, base = (
        rng.uniform(max(0.015, diameter_m / 7), min(0.08, 0.7 * diameter_m)),
        rng.uniform(0.93, 1),
    )
    sections = [(0, 0.96 * base, 0.96 * base), (0.06, base, base), (0.94, 1, 1), (1, 0.96, 0.96)]
    rings_m = _create_loft(np.array([height_m, diameter_m, diameter_m]), sections, 2)[:, [1, 2, 0]]
    half_facet_rad = np.pi / 24
    cos, sin = np.cos(half_facet_rad), np.sin(half_facet_rad)
    turned_m = rings_m @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    return [
        np.concatenate([rings_m, turned_m]) + rng.normal(0, rng.uniform(0, 0.0003), (2 * len(rings_m), 3))
    ]


def sample_toy(rng: np.random.Generator) -> Parts:
    """A rounded body with up to three lumps, such as a head, wheels or a handle."""
    size_m = _sample_size(rng, min_height_m=0.02).clip(max=0.25)
    taper = rng.uniform(0.4, 1, 2)
    sections = [(0, 0.85, 0.85), (0.08, 1, 1), (rng.uniform(0.5, 0.9), 1, 1), (1, taper[0], taper[1])]
    parts = [_create_loft(size_m * (0.85, 0.85, 1), sections, rng.uniform(2.2, 6))]
    for _ in range(rng.integers(1, 4)):
        lump_size_m = size_m * rng.uniform((0.15, 0.2, 0.4), (0.5, 0.6, 1))
        lump_m = _create_loft(
            lump_size_m, [(0, 0.6, 0.6), (0.25, 1, 1), (0.75, 1, 1), (1, 0.6, 0.6)], rng.uniform(2, 5)
        )
        parts.append(lump_m + rng.choice([-1, 1, rng.uniform(-1, 1)], 3) * (size_m - lump_size_m) / 2)
    return parts


RETAIL_KINDS: dict[Callable[[np.random.Generator], Parts], float] = {
    sample_carton: 0.3,
    sample_tabbed_pack: 0.26,
    sample_blister: 0.08,
    sample_pouch: 0.08,
    sample_jar: 0.14,
    sample_tub: 0.06,
    sample_toy: 0.08,
}
"""Each sampler, with its probability."""


def sample_retail_parts(rng: np.random.Generator) -> Parts:
    return list(RETAIL_KINDS)[rng.choice(len(RETAIL_KINDS), p=list(RETAIL_KINDS.values()))](rng)
