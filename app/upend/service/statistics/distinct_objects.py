"""Which stored objects are one physical object, and so one sample in the statistics over objects."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from upend.common.enums import ObjectSource
from upend.store.rows import RevisionRow

SIZE_TOLERANCE = {
    ObjectSource.DEPTH: (0.0025, 0.01),
    ObjectSource.CAPTURE: (0.0025, 0.01),
    ObjectSource.MESH: (0.0005, 0.0),
}
"""By source, how far a measured side may be from the true one: metres, plus a fraction of the side."""


def assign_distinct_ids(revisions: Iterable[RevisionRow]) -> dict[str, str]:
    """Map each object's id to the id of the first-stored object that is indistinguishable from it.

    A measured object matches any object of its class whose sides agree within both tolerances, however it
    lies. Objects given by their size match each other only if geometry and mass are equal. A false match
    widens an interval, and a missed one narrows it, so the tolerances are generous.
    """
    by_shape: dict[str, list[RevisionRow]] = defaultdict(list)
    for revision in sorted(revisions, key=lambda revision: revision.seq):
        by_shape[revision.shape].append(revision)
    return {
        object_id: distinct_id
        for same_shape in by_shape.values()
        for object_id, distinct_id in _cluster_by_size(same_shape).items()
    }


def _cluster_by_size(revisions: list[RevisionRow]) -> dict[str, str]:
    """Compare with each cluster's first object only, so that a gradual series of sizes does not chain."""
    sides_m = np.sort([revision.size_m for revision in revisions])
    absolute_m, relative = np.array([SIZE_TOLERANCE.get(row.source, (0, 0)) for row in revisions]).T
    tolerance_m = absolute_m[:, None] + relative[:, None] * sides_m
    is_measured = absolute_m > 0
    has_measured = is_measured.any()
    is_first = np.zeros(len(revisions), bool)
    first_by_identity: dict[tuple[str, float | None], str] = {}
    distinct_ids = {}
    for index, revision in enumerate(revisions):
        identity = revision.geometry_hash, revision.mass_kg
        if identity not in first_by_identity:
            first_index = index
            if has_measured:
                candidates = np.flatnonzero(is_first & (is_measured | is_measured[index]))
                difference_m = np.abs(sides_m[candidates] - sides_m[index])
                is_close = (difference_m <= tolerance_m[candidates] + tolerance_m[index]).all(axis=1)
                first_index = next(iter(candidates[is_close]), index)
            is_first[first_index] = True
            first_by_identity[identity] = revisions[first_index].id
        distinct_ids[revision.id] = first_by_identity[identity]
    return distinct_ids
