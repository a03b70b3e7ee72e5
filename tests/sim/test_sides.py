"""The sides of an object, and what a policy is shown of each."""

import numpy as np
import pytest

from tests.support.shapes import FORK_BOXES_MM, create_box_solid
from upend.perception.measurement.far_end import measure_end_setbacks
from upend.sim.camera import measure_in_object_frame
from upend.sim.cell import SimCell, seeded_start
from upend.sim.sides import find_sides
from upend.task.conditions import NOMINAL, apply_overrides
from upend.task.objects import Solid
from upend.task.sides import orient_solid

TABBED_PACK_MM = [((-70, -40, -20), (40, 40, 20)), ((40, -40, -20), (70, 40, -18.5))]
"""A 110 mm carton with a 30 mm hang tab that lies on the table, too thin for the camera."""
TRAPEZOID_OUTLINE_M = [(-0.08, -0.04), (0.08, -0.04), (0.0338, 0.04), (-0.08, 0.04)]
"""One end is cut at 30 degrees."""


def create_trapezoid():
    vertices_m = np.array([(x, y, z) for x, y in TRAPEZOID_OUTLINE_M for z in (-0.015, 0.015)])
    return Solid("box", (0.16, 0.08, 0.03), 0.1, vertices_m)


@pytest.mark.parametrize(
    ("solid", "expected_heights_m"),
    [
        (Solid("box", (0.12, 0.08, 0.035)), [0.12, 0.12, 0.08, 0.08]),
        (Solid("box", (0.18, 0.04, 0.004)), [0.04, 0.04]),
        (Solid("cylinder", (0.12, 0.04, 0.04)), [0.12, 0.12]),
        (Solid("circle", (0.1, 0.1, 0.03)), [0.1]),
    ],
)
def test_primitive_has_each_side_that_recovers_from_tilt(solid, expected_heights_m):
    assert [side.standing_height_m for side in find_sides(solid)] == pytest.approx(expected_heights_m)


def test_hang_tab_is_not_a_side():
    ups = [side.up for side in find_sides(create_box_solid(TABBED_PACK_MM))]
    assert np.array(ups) == pytest.approx(np.array([(1, 0, 0), (0, 1, 0), (0, -1, 0)]), abs=0.01)


def test_slanted_side_starts_square_to_wall():
    solid = create_trapezoid()
    [side] = (side for side in find_sides(solid) if abs(np.sin(2 * side.yaw_rad)) > 0.1)
    oriented = orient_solid(solid, side)
    assert np.degrees(side.yaw_rad) == pytest.approx(-150, abs=0.3)
    assert oriented.up == pytest.approx((1, 0, 0), abs=0.005)
    assert np.count_nonzero(oriented.vertices[:, 0] < 0.001 - oriented.size[0] / 2) == 4


@pytest.mark.parametrize("seed", range(3))
def test_measured_size_follows_each_side(seed):
    solid = create_trapezoid()
    for side in find_sides(solid):
        oriented = orient_solid(solid, side)
        measurement = measure_in_object_frame(oriented, np.random.default_rng(seed))
        assert measurement.size == pytest.approx(oriented.size, abs=0.008)


@pytest.mark.parametrize("seed", range(3))
def test_setbacks_locate_carton_behind_hang_tab(seed):
    measurement = measure_in_object_frame(create_box_solid(TABBED_PACK_MM), np.random.default_rng(seed))
    assert measure_end_setbacks(measurement)[:, 1:] == pytest.approx(0.03, abs=0.004)


@pytest.mark.parametrize("seed", range(8))
def test_setback_reaches_bottom_of_gap(seed):
    measurement = measure_in_object_frame(create_box_solid(FORK_BOXES_MM), np.random.default_rng(seed))
    assert measure_end_setbacks(measurement)[2] == pytest.approx(0.06, abs=0.012)


def test_flat_end_has_no_setback():
    measurement = measure_in_object_frame(Solid("box", (0.08, 0.12, 0.035)))
    assert measure_end_setbacks(measurement) == pytest.approx(0, abs=0.003)


@pytest.mark.parametrize("force_limit_n", [10, 25, 40])
def test_gripper_presses_with_force_limit(force_limit_n):
    cell, env_indices = SimCell(1), np.arange(1)
    conditions = apply_overrides(NOMINAL, force_limit_n=force_limit_n)
    cell.place(env_indices, [seeded_start(Solid("box", (0.12, 0.08, 0.035), 0.1), conditions, 0)])
    for _ in range(10):
        cell.apply_actions(env_indices, np.array([[0, 0, -1, 0, -1.0]]), np.ones(1, bool))
    assert cell.readout.force_n[0, 2] == pytest.approx(force_limit_n, rel=0.02)
