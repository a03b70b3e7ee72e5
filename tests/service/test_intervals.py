"""The intervals against scipy.stats where it has them, and their coverage by seeded simulation."""

from functools import cache

import numpy as np
import pytest
from scipy.stats import binom, binomtest

from upend.service.statistics.intervals import (
    compute_object_level_interval,
    compute_paired_difference_interval,
    compute_sign_test_p_value,
    compute_wilson_interval,
)

COUNTS = [(0, 2), (2, 2), (0, 50), (30, 40), (194, 200), (500, 500)]


@pytest.mark.parametrize(("successes", "trials"), COUNTS)
def test_wilson_interval_matches_scipy(successes, trials):
    expected = binomtest(successes, trials).proportion_ci(method="wilson")
    assert compute_wilson_interval(successes, trials) == pytest.approx(tuple(expected), abs=1e-12)


def test_wilson_interval_covers_95_percent_on_average():
    low, high = np.array([compute_wilson_interval(k, 50) for k in range(51)]).T
    rates = np.linspace(0.01, 0.99, 99)[:, None]
    coverage = (binom.pmf(np.arange(51), 50, rates) * ((low <= rates) & (rates <= high))).sum(axis=1)
    assert coverage.mean() == pytest.approx(0.95, abs=0.005)


@pytest.mark.parametrize("trials_per_object", [1, 25])
@pytest.mark.parametrize(("successful_count", "object_count"), COUNTS)
def test_deterministic_objects_count_as_one_trial_each(successful_count, object_count, trials_per_object):
    exact, score = (
        binomtest(successful_count, object_count).proportion_ci(method="exact"),
        compute_wilson_interval(successful_count * trials_per_object, object_count * trials_per_object),
    )
    interval = compute_object_level_interval(
        [(trials_per_object * (i < successful_count), trials_per_object) for i in range(object_count)]
    )
    assert interval == pytest.approx((min(exact.low, score[0]), max(exact.high, score[1])))


POPULATIONS = {
    "alike": (0.9, lambda rng, n: np.full(n, 0.9)),
    "spread": (0.8, lambda rng, n: rng.beta(2, 0.5, n)),
    "a few always fail": (0.99 * 0.95, lambda rng, n: 0.99 * (rng.random(n) < 0.95)),
}


@pytest.mark.parametrize("population", POPULATIONS)
@pytest.mark.parametrize(
    ("object_count", "min_trials", "max_trials"), [(3, 50, 50), (11, 20, 20), (40, 2, 100), (400, 10, 10)]
)
def test_object_level_interval_covers_where_wilson_does_not(population, object_count, min_trials, max_trials):
    true_rate, sample_rates = POPULATIONS[population]
    rng, covered = np.random.default_rng(0), []
    for _ in range(500):
        trials = rng.integers(min_trials, max_trials + 1, object_count)
        successes = rng.binomial(trials, sample_rates(rng, object_count))
        intervals = (
            compute_object_level_interval(np.column_stack([successes, trials])),
            compute_wilson_interval(successes.sum(), trials.sum()),
        )
        covered.append([low <= true_rate <= high for low, high in intervals])
    object_coverage, wilson_coverage = np.mean(covered, axis=0)
    print(
        f"{population}, {object_count} objects: {object_coverage:.1%} covered; Wilson {wilson_coverage:.1%}"
    )
    assert object_coverage >= 0.94
    assert population == "alike" or wilson_coverage < 0.85
    assert population == "alike" or object_count < 400 or object_coverage < 0.99


def test_intervals_match_documented_examples():
    assert (
        compute_wilson_interval(550, 550)[0],
        compute_object_level_interval([(50, 50)] * 11)[0],
    ) == pytest.approx((0.993, 0.715), abs=5e-4)
    assert (
        compute_paired_difference_interval(0, 0, 183)[1]
        < 0.02
        < compute_paired_difference_interval(0, 0, 182)[1]
    )


@pytest.mark.parametrize("ties", [0, 7, 3000])
def test_paired_interval_agrees_with_exact_test(ties):
    for wins, losses in [(0, 1), (5, 0), (6, 0), (7, 1), (8, 1), (4, 13), (4, 12), (60, 40), (61, 40)]:
        p = compute_sign_test_p_value(wins, losses)
        low, high = compute_paired_difference_interval(wins, losses, ties)
        assert p == pytest.approx(binomtest(wins, wins + losses).pvalue)
        assert (p < 0.05) == (not low <= 0 <= high)
        assert low <= (wins - losses) / (wins + losses + ties) <= high
        assert compute_paired_difference_interval(losses, wins, ties) == (-high, -low)


def test_paired_interval_without_discordant_pairs_is_exact():
    bound = binomtest(0, 200).proportion_ci(method="exact").high
    assert compute_paired_difference_interval(0, 0, 200) == pytest.approx((-bound, bound), abs=1e-6)
    assert (compute_sign_test_p_value(0, 0), compute_paired_difference_interval(0, 0, 0)) == (1, (-1, 1))


@pytest.mark.parametrize(
    ("pairs", "win", "loss"), [(10, 0.3, 0.1), (55, 0.06, 0.01), (55, 0.1, 0.1), (400, 0.05, 0.005)]
)
def test_paired_interval_covers_true_difference(pairs, win, loss):
    draws = np.random.default_rng(0).multinomial(pairs, [win, loss, 1 - win - loss], 1000)
    low, high = np.array(
        list(map(cache(compute_paired_difference_interval), *draws.T.tolist(), strict=True))
    ).T
    covered = np.mean((low <= win - loss) & (win - loss <= high))
    print(f"{pairs} pairs, {win} against {loss}: {covered:.1%} covered")
    assert covered >= 0.95
    assert (high - low).mean() < 1.6 * 2 * 1.96 * np.sqrt((win + loss - (win - loss) ** 2) / pairs)
