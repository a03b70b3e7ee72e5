"""Concave shapes that are unions of boxes, with known dimensions."""

from itertools import product

import numpy as np
import trimesh
from scipy.spatial import ConvexHull

from upend.geometry.hull import simplify_hull
from upend.geometry.true_shape import TrueShape
from upend.task.objects import Solid

L_BOXES_MM = [((-60, -40, -20), (60, 40, -8)), ((-60, -40, -8), (-30, 40, 20))]
"""A plate with a step on its -x end. Each box is its lowest and its highest corner."""
FORK_BOXES_MM = [((-60, -40, -15), (0, 40, 15)), ((0, -40, -15), (60, -25, 15)), ((0, 25, -15), (60, 40, 15))]
"""A block with two prongs toward +x, 50 mm apart."""


def create_box_parts(boxes_mm):
    return [np.array(list(product(*zip(*box_mm, strict=True)))) / 1000 for box_mm in boxes_mm]


def create_box_mesh(boxes_mm):
    return trimesh.util.concatenate([trimesh.creation.box(bounds=np.array(box) / 1000) for box in boxes_mm])


def create_box_solid(boxes_mm, mass_kg=0.1):
    """The boxes' bounding box must be centred on the origin."""
    parts_m = create_box_parts(boxes_mm)
    vertices_m = simplify_hull(np.concatenate(parts_m))
    size_m = tuple(np.ptp(vertices_m, axis=0).tolist())
    return Solid("box", size_m, mass_kg, vertices_m, true_shape=TrueShape.from_parts(parts_m))


def compute_signed_distances(points_m, parts_m):
    """Return each point's distance outside the nearest part, by its facets' planes. It is negative inside."""
    facet_lists = [ConvexHull(part_m).equations for part_m in parts_m]
    return np.min([(points_m @ facets[:, :3].T + facets[:, 3]).max(axis=1) for facets in facet_lists], axis=0)
