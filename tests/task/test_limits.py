"""The limits that follow an object, against the figures of the task's rules."""

import pytest

from upend.task.conditions import NOMINAL, ROUGH, apply_overrides, fit_conditions
from upend.task.objects import Solid

SMALL_SIZE_M = (0.12, 0.08, 0.035)


@pytest.mark.parametrize(("mass_kg", "expected_n"), [(0.02, 10), (0.5, 10), (1.1, 22), (2.0, 40), (5.0, 40)])
def test_force_limit_is_20_newtons_per_kilogram_within_bounds(mass_kg, expected_n):
    limits = fit_conditions(NOMINAL, Solid("box", SMALL_SIZE_M, mass_kg)).limits
    assert (limits.force_n, limits.peak_force_n) == pytest.approx((expected_n, 2 * expected_n + 20))


def test_force_limit_of_unknown_mass_follows_heaviest_draw():
    assert fit_conditions(NOMINAL, Solid("box", (0.185, 0.15, 0.05))).limits.force_n == pytest.approx(27.75)


def test_stiffness_range_scales_with_force_limit():
    conditions = fit_conditions(ROUGH, Solid("box", SMALL_SIZE_M, 1.0))
    assert conditions.stiffness_range_n_per_m == pytest.approx((2000, 24_000))


@pytest.mark.parametrize(
    ("conditions", "length_m", "expected"),
    [(NOMINAL, 0.1, 60), (NOMINAL, 0.185, 60), (NOMINAL, 0.37, 120), (ROUGH, 0.37, 200)],
)
def test_step_limit_grows_with_length_over_185_mm(conditions, length_m, expected):
    assert (
        fit_conditions(conditions, Solid("box", (length_m, 0.08, 0.035), 0.1)).limits.step_count == expected
    )


@pytest.mark.parametrize(("height_m", "expected_m"), [(0.05, 0.06), (0.051, 0.071), (0.08, 0.1)])
def test_wall_is_20_mm_above_object_over_50_mm_high(height_m, expected_m):
    conditions = fit_conditions(NOMINAL, Solid("box", (0.12, 0.09, height_m), 0.1))
    assert conditions.wall_height_range_m == pytest.approx((expected_m, 0.2))


def test_force_override_replaces_fitted_limit_and_its_stiffness():
    conditions = apply_overrides(fit_conditions(NOMINAL, Solid("box", SMALL_SIZE_M, 2.0)), force_limit_n=15)
    assert (conditions.limits.force_n, *conditions.stiffness_range_n_per_m) == pytest.approx((15, 1500, 1500))


def test_stiffness_override_is_not_scaled_by_force_limit():
    conditions = apply_overrides(NOMINAL, force_limit_n=30, stiffness_n_per_m=2000)
    assert conditions.stiffness_range_n_per_m == (2000, 2000)
