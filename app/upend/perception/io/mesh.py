"""A triangle mesh, as every mesh reader returns it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from upend.common.arrays import Array


@dataclass(frozen=True, eq=False)
class Mesh:
    vertices: Array
    """(vertex_count, 3) float64. Coincident vertices are not merged."""
    faces: Array = field(default_factory=lambda: np.empty((0, 3), np.int64))
    """(face_count, 3) int64 indices into `vertices`. A point cloud has none."""


def build_mesh(vertices: Array, faces: Array) -> Mesh:
    """Keep the vertices that `faces` reference, or all of them if there are no faces.

    Raises:
        ValueError: An index is out of range.
    """
    if not len(faces):
        return Mesh(np.asarray(vertices, float))
    if faces.min() < 0 or faces.max() >= len(vertices):
        raise ValueError(f"a face references a vertex that is not among its {len(vertices):,}")
    if len(vertices) > faces.size:
        # Many small parts can share one large vertex array, so the cost must follow the faces alone.
        used_indices, new_faces = np.unique(faces, return_inverse=True)
        return Mesh(np.asarray(vertices[used_indices], float), new_faces.reshape(-1, 3))
    is_used = np.zeros(len(vertices), bool)
    is_used[faces] = True
    return Mesh(np.asarray(vertices[is_used], float), (np.cumsum(is_used) - 1)[faces])


def concatenate_meshes(parts: Sequence[Mesh]) -> Mesh:
    offsets = np.cumsum([0, *(len(part.vertices) for part in parts)])
    faces = [part.faces + offset for part, offset in zip(parts, offsets, strict=False)]
    return Mesh(
        np.concatenate([np.empty((0, 3)), *(part.vertices for part in parts)]),
        np.concatenate([np.empty((0, 3), np.int64), *faces]),
    )
