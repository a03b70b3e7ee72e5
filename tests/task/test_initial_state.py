"""The sampled initial states of the pivot task."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from upend.task.conditions import NOMINAL, ROUGH, apply_overrides
from upend.task.initial_state import sample_pivot_start
from upend.task.irregular import sample_irregular_solid
from upend.task.suites import UNITARY_BOX


def test_initial_state_clears_wall_with_fingertip_20_mm_behind():
    rng = np.random.default_rng(0)
    for solid in (sample_irregular_solid(rng) for _ in range(200)):
        initial_state = sample_pivot_start(solid, 1e-4, NOMINAL, rng)
        points = (
            Rotation.from_euler("z", initial_state.yaw_rad).apply(solid.vertices)
            + initial_state.object_position_m
        )
        assert points[:, 0].min() >= 0
        assert initial_state.fingertip_position_m[0] - points[:, 0].max() == pytest.approx(0.02)


def test_override_changes_only_its_own_field():
    default_fields, overridden_fields = (
        vars(sample_pivot_start(UNITARY_BOX, 2e-4, conditions, np.random.default_rng(3)))
        for conditions in (ROUGH, apply_overrides(ROUGH, wall_friction=0.9))
    )
    assert overridden_fields["wall_friction"] == 0.9
    assert {name for name in default_fields if default_fields[name] != overridden_fields[name]} == {
        "wall_friction",
        "conditions",
    }
