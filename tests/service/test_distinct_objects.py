"""Which stored objects the statistics take for one object."""

from types import SimpleNamespace

import numpy as np
import pytest

from upend.service.statistics.distinct_objects import assign_distinct_ids


def count_distinct(*objects):
    """Each object is `(source, size in mm)`, with an optional dict of other columns."""
    revisions = []
    for seq, (source, size_mm, *columns) in enumerate(objects):
        defaults = {
            "shape": "box",
            "mass_kg": None,
            "geometry_hash": str(size_mm),
            "size_m": np.divide(size_mm, 1000),
        }
        revisions.append(SimpleNamespace(seq=seq, id=str(seq), source=source, **defaults | dict(*columns)))
    return len(set(assign_distinct_ids(revisions).values()))


@pytest.mark.parametrize(
    "other",
    [
        ("capture", (124, 77, 36)),
        ("depth", (120, 80, 35), {"mass_kg": 0.2}),
        ("capture", (120, 35, 80)),
        ("size", (122, 80, 35)),
        ("mesh", (121, 81, 34)),
    ],
)
def test_measurement_within_tolerance_is_the_same_object(other):
    assert count_distinct(("capture", (120, 80, 35)), other) == 1


@pytest.mark.parametrize(
    "other", [("capture", (130, 80, 35)), ("capture", (120, 80, 35.1), {"shape": "peg"})]
)
def test_measurement_of_another_size_or_class_is_another_object(other):
    assert count_distinct(("capture", (120, 80, 35)), other) == 2


def test_objects_given_by_size_match_only_with_equal_geometry_and_mass():
    box = "size", (120, 80, 35)
    assert count_distinct(box, box, ("size", (121, 80, 35)), (*box, {"mass_kg": 0.3})) == 3


def test_gradual_series_of_sizes_does_not_merge_into_one_object():
    assert count_distinct(*(("depth", (length, 50, 20)) for length in range(100, 130, 5))) == 3
