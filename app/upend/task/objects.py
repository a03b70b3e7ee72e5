"""Objects as they lie on the table: the four classes, and convex parts for everything else.

The object frame is at the centre of the bounding box, with x along the length and z up. The object stands on
its -x end, which starts toward the wall.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from upend.common.arrays import Array, Range, Vector
from upend.geometry.hull import MassProperties, compute_mass_properties
from upend.geometry.parts import Z_TO_X, HullPart, Part, PrimitivePart
from upend.geometry.rotations import compute_axes, dot
from upend.geometry.true_shape import TrueShape

Shape = Literal["box", "circle", "cylinder", "peg"]
SHAPES: tuple[Shape, ...] = get_args(Shape)

PEG_SHAFT_RATIO = 0.7
"""A peg's shaft diameter over the side of its head."""
DENSITY_RANGE_KG_PER_M3 = (200.0, 1000.0)
MIN_DRAWN_MASS_KG = 0.02
MAX_SUITE_MASS_KG = 0.5


@dataclass(frozen=True, eq=False)
class Solid:
    """A rigid object, in metres and kilograms. Instances compare by identity, so they can key a cache."""

    shape: Shape
    """Its class, or the nearest class where `vertices` gives the geometry."""
    size: Vector
    """Length, width and height."""
    mass: float | None = None
    """None where unknown: each trial then draws one."""
    vertices: Array | None = None
    """(n, 3), n <= MAX_HULL_VERTEX_COUNT: the outer hull, which replaces its class's primitive."""
    up: Vector = (1.0, 0.0, 0.0)
    """The direction in the object frame that points up when it rests by itself on its end."""
    true_shape: TrueShape | None = None
    """What is inside the hull of `vertices`, which it requires. Without it the hull is solid."""

    @property
    def is_disc(self) -> bool:
        """Whether it stands anywhere on its rim."""
        return self.shape == "circle"

    @property
    def is_rod(self) -> bool:
        """Whether it is symmetric about its length."""
        return self.shape == "cylinder" and self.vertices is None

    @property
    def parts(self) -> tuple[Part, ...]:
        """The convex parts whose union is the object."""
        if self.true_shape is not None:
            return tuple(HullPart(part_m) for part_m in self.true_shape.parts_m)
        if self.vertices is not None:
            return (HullPart(self.vertices),)
        length_m, width_m, height_m = self.size
        match self.shape:
            case "box":
                return (PrimitivePart("box", self.size),)
            case "circle":
                return (PrimitivePart("cylinder", (length_m, length_m, height_m)),)
            case "cylinder":
                return (PrimitivePart("cylinder", (height_m, height_m, length_m), quaternion=Z_TO_X),)
            case "peg":
                shaft_m = height_m * PEG_SHAFT_RATIO
                return (
                    PrimitivePart("box", (length_m / 2, width_m, height_m), (-length_m / 4, 0, 0)),
                    PrimitivePart("cylinder", (shaft_m, shaft_m, length_m / 2), (length_m / 4, 0, 0), Z_TO_X),
                )

    @cached_property
    def hull(self) -> MassProperties | None:
        """The mass properties of `vertices`, or None for a primitive."""
        return None if self.vertices is None else compute_mass_properties(self.vertices)

    @property
    def volume_m3(self) -> float:
        if self.true_shape is not None:
            return self.true_shape.volume_m3
        return self.hull.volume_m3 if self.hull else compute_primitive_volume(self.shape, self.size)

    @property
    def centre_of_mass_m(self) -> Array:
        """(3,) in the object frame, at uniform density."""
        if self.true_shape is not None:
            return self.true_shape.centre_of_mass_m
        if self.hull:
            return self.hull.centroid_m
        shaft_per_head = np.pi / 4 * PEG_SHAFT_RATIO**2
        peg_offset_m = self.size[0] / 4 * (shaft_per_head - 1) / (shaft_per_head + 1)
        return np.array([peg_offset_m if self.shape == "peg" else 0.0, 0.0, 0.0])

    def compute_support_distance(self, direction: Array) -> float:
        """Return how far the object extends from its centre along a (2,) unit `direction` of its xy plane."""
        if self.vertices is not None:
            return float((self.vertices[:, :2] @ direction).max())
        half_length_m, half_width_m = self.size[0] / 2, self.size[1] / 2
        along, across = direction[0], abs(direction[1])
        if self.shape == "circle":
            return half_length_m
        if self.shape == "peg":
            shaft_m = along * half_length_m + across * half_width_m * PEG_SHAFT_RATIO
            head_m = max(-along, 0) * half_length_m + across * half_width_m
            return float(max(shaft_m, head_m))
        return float(abs(along) * half_length_m + across * half_width_m)


def compute_half_extents(quaternion: Array, size_m: Array, is_disc: Array) -> Array:
    """Return how far each bounding box, or disc rim, extends from its centre along the world axes: (n, 3)."""
    axes = np.abs(compute_axes(quaternion))
    normal = axes[:, 2]
    rim_m = size_m[:, :1] * np.sqrt((1 - normal * normal).clip(0)) + size_m[:, 2:] * normal
    return np.where(is_disc[:, None], rim_m, dot(axes.transpose(0, 2, 1), size_m[:, None])) / 2


def compute_primitive_volume(shape: Shape, size_m: Vector) -> float:
    peg_fraction = (1 + np.pi / 4 * PEG_SHAFT_RATIO**2) / 2
    filled_fractions = {"box": 1, "circle": np.pi / 4, "cylinder": np.pi / 4, "peg": peg_fraction}
    return float(filled_fractions[shape] * np.prod(size_m))


def get_mass_range_kg(solid: Solid, max_drawn_mass_kg: float = np.inf) -> Range:
    """Return the lowest and highest mass that a trial of `solid` can have. A stated mass is both."""
    if solid.mass is not None:
        return solid.mass, solid.mass
    return compute_mass_range_kg(solid.volume_m3, max_drawn_mass_kg)


def compute_mass_range_kg(volume_m3: float, max_mass_kg: float = np.inf) -> Range:
    """Return the lowest and highest mass that `sample_mass` can give."""
    low_kg, high_kg = (
        np.multiply(volume_m3, DENSITY_RANGE_KG_PER_M3).clip(MIN_DRAWN_MASS_KG, max_mass_kg).tolist()
    )
    return low_kg, high_kg


def sample_mass(volume_m3: float, max_mass_kg: float, rng: np.random.Generator) -> float:
    return float(np.clip(volume_m3 * rng.uniform(*DENSITY_RANGE_KG_PER_M3), MIN_DRAWN_MASS_KG, max_mass_kg))


def sample_primitive(shape: Shape, rng: np.random.Generator) -> Solid:
    """Sample an object from the task's distribution for the class `shape`."""
    length_m = rng.uniform(0.06, 0.15 if shape == "circle" else 0.185)
    height_m = max(rng.uniform(0.02 if shape == "peg" else 0.01, 0.05), length_m / 10)
    if shape == "box":
        width_m = rng.uniform(max(0.02, height_m), min(0.15, length_m))
    else:
        width_m = length_m if shape == "circle" else height_m
    size_m = (length_m, width_m, height_m)
    return Solid(shape, size_m, sample_mass(compute_primitive_volume(shape, size_m), MAX_SUITE_MASS_KG, rng))
