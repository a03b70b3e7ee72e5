"""The objects and seeds of an evaluation's trials, which are the same on every server."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from sqlalchemy import Connection

from upend.common.enums import ObjectSource
from upend.schemas.common import SEED_LIMIT
from upend.service.trials.setups import hash_json
from upend.store import objects
from upend.store.rows import ObjectRow
from upend.store.tables import generate_id
from upend.task.objects import Solid
from upend.task.suites import SuiteName, get_suite

_SUITE_ID_HASH_LENGTH = 6


def _hash_geometry(solid: Solid) -> str:
    """Hash the geometry to the micrometre, so that it is the same on every machine.

    Seeds and suite ids derive from this value, so the stored `geometry_hash` cannot replace it.
    """
    points_m = np.vstack([solid.size] if solid.vertices is None else [solid.size, solid.vertices])
    return hash_json(solid.shape, np.rint(points_m * 1e6).astype(int).tolist())


def store_suite_objects(db: Connection, suite: SuiteName) -> list[str]:
    """Insert the suite's objects that are not stored yet, and return the ids of all of them.

    An id contains its object's hash, so an altered suite gets new ids.
    """
    stored_ids = objects.fetch_suite_object_ids(db, suite)
    object_ids = []
    for name, solid in get_suite(suite).items():
        mass_g = solid.mass and round(solid.mass * 1000, 3)
        object_id = f"{name}-{hash_json(_hash_geometry(solid), mass_g)[:_SUITE_ID_HASH_LENGTH]}"
        if object_id not in stored_ids:
            objects.insert_object(db, object_id, solid, name=name, source=ObjectSource.SUITE, suite=suite)
        object_ids.append(object_id)
    return object_ids


def plan_trials(
    object_rows: Sequence[ObjectRow],
    trials_per_object: int,
    seed: int | None,
    setup_ids: Sequence[str],
    side_columns: Mapping[str, Mapping[str, Any]],
) -> Iterator[dict[str, Any]]:
    """Yield the columns of each trial. `seed` is None on a robot, whose trials get no seed.

    A trial's seed derives from `seed`, the object's geometry and the trial's index, and so not from the ids
    or order of the objects. Objects that share a geometry get independent seeds: they are numbered by mass,
    then by age. A robot runs trials in the yielded order, which alternates the policies on each object.
    `side_columns` holds the result of `plan_side_columns` for each object id.
    """
    copy_counts: Counter[str] = Counter()
    entropy_by_id = {}
    for row in sorted(object_rows, key=lambda row: (row.mass_kg or 0, row.seq)):
        geometry_hash = _hash_geometry(objects.to_hull_solid(row))
        copy_counts[geometry_hash] += 1
        entropy_by_id[row.id] = int(hash_json(seed, geometry_hash, copy_counts[geometry_hash]), 16)
    for row in object_rows:
        rng = np.random.default_rng(entropy_by_id[row.id])
        for trial_seed in rng.integers(SEED_LIMIT, size=trials_per_object).tolist():
            for setup_id in setup_ids:
                yield {
                    "id": generate_id("trial"),
                    "setup_id": setup_id,
                    "object_id": row.id,
                    "object_revision": row.revision,
                    "seed": None if seed is None else trial_seed,
                    **side_columns[row.id],
                }
