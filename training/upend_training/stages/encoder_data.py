"""Rendered height maps of generated objects, labelled with size and class, for training the encoder."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from upend.common.arrays import Array
from upend.sim.camera import render_and_measure
from upend.skills.features import ENCODER_SIZE_UNIT_M
from upend.task.irregular import sample_irregular_solid
from upend.task.objects import SHAPES, Solid, sample_primitive
from upend_training.parallel import map_in_parallel

_MAX_LENGTH_M = 0.22
"""The side of the largest object that a height map covers."""
_UNSTRETCHED_FRACTION = 2 / 3


class EncoderDataset(NamedTuple):
    height_maps: Tensor
    """(n, 1, rows, columns), in metres."""
    sizes: Tensor
    """(n, 3), in units of `ENCODER_SIZE_UNIT_M`."""
    shape_indices: Tensor
    """(n,) indices into `SHAPES`."""


def sample_training_solid(index: int, rng: np.random.Generator) -> Solid:
    """Cycle through the primitives and an irregular solid. A third of the primitives are stretched."""
    shape_index = index % (len(SHAPES) + 1)
    if shape_index == len(SHAPES):
        return sample_irregular_solid(rng)
    solid = sample_primitive(SHAPES[shape_index], rng)
    if rng.random() < _UNSTRETCHED_FRACTION:
        return solid
    length_m, width_m, height_m = np.array(solid.size) * rng.uniform(0.8, 1.2)
    length_m = min(length_m * rng.uniform(1, max(1, _MAX_LENGTH_M / length_m)), _MAX_LENGTH_M)
    if solid.shape == "box":
        width_m = min(width_m, length_m)
        if rng.random() < 0.5:
            width_m = rng.uniform(width_m, length_m)
    return Solid(solid.shape, (length_m, length_m if solid.is_disc else width_m, height_m))


def _render_height_maps(solid: Solid, view_count: int, rng: np.random.Generator) -> Array:
    return np.stack([render_and_measure(solid, rng).height_map for _ in range(view_count)])


def render_dataset(solids: Sequence[Solid], view_count: int, rng: np.random.Generator) -> EncoderDataset:
    jobs = [
        (solid, view_count, job_rng) for solid, job_rng in zip(solids, rng.spawn(len(solids)), strict=True)
    ]
    height_maps = np.concatenate(map_in_parallel(_render_height_maps, jobs, "rendering"))[:, None]
    sizes = torch.tensor([solid.size for solid in solids], dtype=torch.float32) / ENCODER_SIZE_UNIT_M
    shape_indices = torch.tensor([SHAPES.index(solid.shape) for solid in solids])
    return EncoderDataset(
        torch.from_numpy(height_maps),
        sizes.repeat_interleave(view_count, 0),
        shape_indices.repeat_interleave(view_count),
    )
