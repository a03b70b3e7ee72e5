"""Columns that are derived from an object's geometry when it is stored."""

import hashlib
import json

import numpy as np

from upend.task.objects import Solid


def compute_geometry_hash(solid: Solid) -> str:
    """Hash the class, size, hull and parts to the micrometre, so that copies of one object are equal.

    The hash is stored: a change here needs a migration that recomputes `objects.geometry_hash`.
    """
    size_um = np.rint(np.multiply(solid.size, 1e6)).astype(int).tolist()
    vertices_um = [] if solid.vertices is None else np.rint(solid.vertices * 1e6).astype(int).tolist()
    content = [solid.shape, size_um, sorted(vertices_um)]
    if solid.true_shape is not None and len(solid.true_shape.parts_m) > 1:
        content.append(sorted(np.rint(np.concatenate(solid.true_shape.parts_m) * 1e6).astype(int).tolist()))
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]


def compute_volume_m3(solid: Solid) -> float:
    """Return the volume from which a trial draws an unknown mass."""
    return float(solid.volume_m3)
