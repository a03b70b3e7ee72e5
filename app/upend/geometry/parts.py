"""The convex parts of a shape. MuJoCo, MCAP and the dashboard all draw an object from one list of them."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from upend.common.arrays import Array, Vector
from upend.geometry.rotations import compute_axes

type Quaternion = tuple[float, float, float, float]

IDENTITY: Quaternion = (1.0, 0.0, 0.0, 0.0)
Z_TO_X: Quaternion = (0.5**0.5, 0.0, 0.5**0.5, 0.0)
_PRISM_SIDE_COUNT = 32


@dataclass(frozen=True)
class PrimitivePart:
    """A box, or a cylinder about its own z axis, posed in the object frame."""

    kind: Literal["box", "cylinder"]
    size_m: Vector
    """The full extent along each of its own axes."""
    position_m: Vector = (0.0, 0.0, 0.0)
    quaternion: Quaternion = IDENTITY

    @property
    def vertices_m(self) -> Array:
        """(n, 3) in the object frame: a box's corners, or a prism inscribed in a cylinder."""
        if self.kind == "box":
            outline = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
        else:
            angles_rad = np.linspace(0, 2 * np.pi, _PRISM_SIDE_COUNT, endpoint=False)
            outline = np.column_stack([np.cos(angles_rad), np.sin(angles_rad)])
        corners = np.concatenate([np.insert(outline, 2, z, axis=1) for z in (-1, 1)])
        return corners * self.size_m / 2 @ compute_axes(np.array(self.quaternion)) + self.position_m

    def to_json(self) -> dict[str, Any]:
        size_m = [float(side_m) for side_m in self.size_m]
        return {"kind": self.kind, "size_m": size_m, "pose": [*map(float, self.position_m), *self.quaternion]}


@dataclass(frozen=True, eq=False)
class HullPart:
    """The convex hull of (n, 3) vertices in the object frame."""

    vertices_m: Array

    def to_json(self) -> dict[str, Any]:
        return {"kind": "hull", "vertices_m": self.vertices_m.round(6).tolist()}


type Part = PrimitivePart | HullPart
