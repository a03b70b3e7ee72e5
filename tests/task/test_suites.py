"""The object suites and the irregular solids."""

import numpy as np
import pytest
from scipy.spatial import ConvexHull

from upend.geometry.hull import MAX_HULL_VERTEX_COUNT
from upend.task.irregular import sample_irregular_solid
from upend.task.objects import SHAPES
from upend.task.suites import get_suite


def test_suites_are_disjoint_and_within_size_ranges():
    paper_solids, unseen_solids = list(get_suite("paper").values()), list(get_suite("unseen").values())
    assert [sum(solid.shape == shape for solid in unseen_solids) for shape in SHAPES] == [100] * 4
    assert (len(paper_solids), len(get_suite("bench"))) == (40, 11)
    assert not {solid.size for solid in paper_solids} & {solid.size for solid in unseen_solids}
    for solid in paper_solids + unseen_solids:
        length, width, height = solid.size
        assert 0.06 <= length <= 0.185
        assert max(0.01, length / 10) <= height <= width <= min(length, 0.15)
        assert 0.02 <= solid.mass <= 0.5


def test_irregular_solids_fill_bounding_box_within_vertex_limit():
    rng = np.random.default_rng(0)
    for solid in (sample_irregular_solid(rng) for _ in range(100)):
        assert np.ptp(solid.vertices, axis=0) == pytest.approx(solid.size)
        assert len(solid.vertices) <= MAX_HULL_VERTEX_COUNT
        assert ConvexHull(solid.vertices).volume > 0.4 * np.prod(solid.size)
