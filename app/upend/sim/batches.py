"""Simulations of models with different layouts, stepped together.

One `mujoco.batch.Batch` runs models of one layout. The layouts here differ only in their geoms and meshes,
so a simulation's state vector is the same in all of them.
"""

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from upend.common.arrays import Array


class MixedBatch:
    """One `Batch` for each layout in use, which its geom count identifies.

    `primary` has the layout of `model` and holds every simulation's state. The other batches get a copy of
    the rows that they step.
    """

    def __init__(self, model: mujoco.MjModel, env_count: int, thread_count: int) -> None:
        self.primary = Batch(model, env_count, thread_count)
        self._thread_count = thread_count
        self._batches = {model.ngeom: self.primary}
        self._geom_counts = np.full(env_count, model.ngeom)

    def set_models(self, models: list[mujoco.MjModel]) -> None:
        """Run simulation i on `models[i]`."""
        geom_counts = [model.ngeom for model in models]
        self._geom_counts[:] = geom_counts
        for geom_count in set(geom_counts):
            if geom_count not in self._batches:
                model = models[geom_counts.index(geom_count)]
                self._batches[geom_count] = Batch(model, len(models), self._thread_count)
            batch = self._batches[geom_count]
            batch.set_models(
                [
                    model if count == geom_count else batch.model
                    for model, count in zip(models, geom_counts, strict=True)
                ]
            )

    def reset(self, env_indices: Array) -> None:
        """Clear the velocities, controls and warnings of `env_indices`. The caller then writes their qpos."""
        self.primary.reset(env_indices, stage=mujoco.mjtStage.mjSTAGE_NONE)

    def rollout(self, step_count: int, env_indices: Array, records: dict[str, Array]) -> Array:
        """Step `env_indices`, and fill `records`: an (n, `step_count`, k) array for each MjData field.

        Returns:
            An (n,) mask of the simulations in which MuJoCo has reported an error or a warning.
        """
        if len(self._batches) == 1:
            return _rollout_batch(self.primary, step_count, env_indices, records)
        has_failed = np.zeros(len(env_indices), bool)
        geom_counts = self._geom_counts[env_indices]
        for geom_count in np.unique(geom_counts).tolist():
            batch, is_member = self._batches[geom_count], geom_counts == geom_count
            indices = env_indices[is_member]
            member_records = {name: record[is_member] for name, record in records.items()}
            batch.state[indices], batch.warning[indices] = (
                self.primary.state[indices],
                self.primary.warning[indices],
            )
            has_failed[is_member] = _rollout_batch(batch, step_count, indices, member_records)
            self.primary.state[indices], self.primary.warning[indices] = (
                batch.state[indices],
                batch.warning[indices],
            )
            for name, record in member_records.items():
                records[name][is_member] = record
        return has_failed


def _rollout_batch(batch: Batch, step_count: int, env_indices: Array, records: dict[str, Array]) -> Array:
    has_raised: Array | bool = False
    try:
        batch.rollout(step_count, record=tuple(records), ids=env_indices, out=records)
    except SimulationError as error:  # the other simulations ran to the end
        has_raised = np.isin(env_indices, error.ids)
    return batch.warning[env_indices].any(axis=(1, 2)) | has_raised
