"""The true shape of an object: convex parts, and the mass properties of the solid that they approximate."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from upend.common.arrays import Array


@dataclass(frozen=True, eq=False)
class TrueShape:
    """A rigid body of uniform density. All fields are in one frame."""

    parts_m: tuple[Array, ...]
    """The (n, 3) vertices of each convex part."""
    centre_of_mass_m: Array
    inertia_m2: Array
    """(3, 3): the inertia tensor per kilogram, about the centre of mass."""
    volume_m3: float

    @classmethod
    def from_triangles(cls, parts_m: Iterable[Array], triangles_m: Array) -> Self:
        """Take the mass properties from (k, 3, 3) `triangles_m`: closed surfaces, all wound the same way."""
        apex_m = triangles_m.mean(axis=(0, 1))
        tetrahedra_m = triangles_m - apex_m
        volumes_m3 = compute_signed_volumes(tetrahedra_m)
        weights = volumes_m3 / volumes_m3.sum()
        sums_m = tetrahedra_m.sum(axis=1)
        centre_m = weights @ sums_m / 4
        # A tetrahedron's second moment is V / 20 times the outer products of its corners and of their sum.
        terms_m = np.concatenate([tetrahedra_m, sums_m[:, None]], axis=1)
        second_moment_m2 = (terms_m * weights[:, None, None]).reshape(-1, 3).T @ terms_m.reshape(-1, 3) / 20
        covariance_m2 = second_moment_m2 - np.outer(centre_m, centre_m)
        inertia_m2 = np.trace(covariance_m2) * np.eye(3) - covariance_m2
        return cls(tuple(parts_m), apex_m + centre_m, inertia_m2, abs(float(volumes_m3.sum())))

    @classmethod
    def from_parts(cls, parts_m: Iterable[ArrayLike]) -> Self:
        """Sum the mass properties of the hulls of (n, 3) point sets. An overlap counts twice."""
        parts = tuple(np.asarray(part_m, float) for part_m in parts_m)
        return cls.from_triangles(parts, np.concatenate([triangulate_hull(part_m) for part_m in parts]))

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        parts_m = tuple(np.array(part_m, float) for part_m in values["parts_m"])
        return cls(
            parts_m, np.array(values["centre_of_mass_m"]), np.array(values["inertia_m2"]), values["volume_m3"]
        )

    def to_json(self) -> dict[str, Any]:
        """Return JSON values from which `from_json` restores every bit."""
        return {
            "parts_m": [part_m.tolist() for part_m in self.parts_m],
            "centre_of_mass_m": self.centre_of_mass_m.tolist(),
            "inertia_m2": self.inertia_m2.tolist(),
            "volume_m3": self.volume_m3,
        }

    def transform(self, rotation: ArrayLike, translation_m: ArrayLike = (0.0, 0.0, 0.0)) -> Self:
        """Move each point p to `rotation @ p + translation_m`, where `rotation` is a (3, 3) matrix."""
        matrix, offset_m = np.asarray(rotation, float), np.asarray(translation_m, float)
        return type(self)(
            tuple(part_m @ matrix.T + offset_m for part_m in self.parts_m),
            matrix @ self.centre_of_mass_m + offset_m,
            matrix @ self.inertia_m2 @ matrix.T,
            self.volume_m3,
        )


def compute_signed_volumes(triangles: Array) -> Array:
    """Return the signed volume of the tetrahedron between the origin and each of (k, 3, 3) `triangles`."""
    return np.einsum("ij,ij->i", triangles[:, 0], np.cross(triangles[:, 1], triangles[:, 2])) / 6


def triangulate_hull(points: Array) -> Array:
    """Return the hull of (n, 3) `points` as (k, 3, 3) triangles, wound counter-clockwise."""
    from scipy.spatial import ConvexHull

    triangles = points[ConvexHull(points).simplices]
    is_reversed = compute_signed_volumes(triangles - points.mean(axis=0)) < 0
    return np.where(is_reversed[:, None, None], triangles[:, ::-1], triangles)
