"""95% intervals and exact tests. docs/reference/statistics.md gives the reasons for each.

The distributions are `scipy.special`'s, loaded at first use: `scipy.stats` takes four times as long to load.
"""

from bisect import bisect_left
from collections.abc import Collection
from math import sqrt

import numpy as np

Interval = tuple[float, float]

SIGNIFICANCE_LEVEL = 0.05
_TAIL_PROBABILITY = SIGNIFICANCE_LEVEL / 2
_QUADRATURE_NODE_COUNT = 1000
_GRID_STEP_COUNT = 10**6
"""The grid steps for each unit of difference, on which a bound is found by bisection."""


def compute_wilson_interval(successes: int, trials: int) -> Interval:
    """Return the score interval, for independent trials."""
    from scipy.special import ndtri

    z = float(ndtri(1 - _TAIL_PROBABILITY))
    centre = (successes + z**2 / 2) / (trials + z**2)
    half_width = z * sqrt(successes * (trials - successes) / trials + z**2 / 4) / (trials + z**2)
    return (centre - half_width if successes else 0.0), (centre + half_width if successes < trials else 1.0)


def _compute_rate_lower_bound(successes: np.ndarray, trials: np.ndarray) -> float:
    from scipy.special import betaincinv

    if not successes.any():
        return 0.0
    # An added object that always fails represents the kinds of object that the sample missed.
    successes, trials = np.append(successes, 0), np.append(trials, trials @ trials / trials.sum())
    rate = successes.sum() / trials.sum()
    variance = np.square((successes - rate * trials) / trials.sum()).sum() * len(trials) / (len(trials) + 1)
    concentration = rate * (1 - rate) / variance - 1
    return float(betaincinv(rate * concentration, (1 - rate) * concentration, _TAIL_PROBABILITY))


def compute_object_level_interval(counts: Collection[tuple[int, int]]) -> Interval:
    """Return the interval of the rate on similar objects, from each object's `(successes, trials)`.

    Each bound is a quantile of the Bayesian bootstrap over objects, with the least favourable object added,
    taken from the beta distribution of the same mean and variance. With one trial for each object, this is
    exactly the Clopper-Pearson interval.
    """
    successes, trials = np.array(list(counts), float).T
    low, high = compute_wilson_interval(int(successes.sum()), int(trials.sum()))
    return min(low, _compute_rate_lower_bound(successes, trials)), max(
        high, 1 - _compute_rate_lower_bound(trials - successes, trials)
    )


def compute_sign_test_p_value(wins: int, losses: int) -> float:
    """Return the exact two-sided p-value. On paired trials it is McNemar's test."""
    from scipy.special import bdtr

    return min(1.0, 2 * float(bdtr(min(wins, losses), wins + losses, 0.5)))


def _compute_difference_lower_bound(wins: int, losses: int, ties: int) -> float:
    from scipy.special import betainc, betaincinv

    if not wins:
        return -float(betaincinv(losses + 1, ties, 1 - _TAIL_PROBABILITY)) if ties else -1.0
    # The fractions of wins, losses and ties are Dirichlet, with one loss added. The difference is then
    # discordant fraction * (2 * win fraction - 1), a function of two independent beta variables.
    discordant_fractions = (
        betaincinv(
            wins + losses + 1, ties, (np.arange(_QUADRATURE_NODE_COUNT) + 0.5) / _QUADRATURE_NODE_COUNT
        )
        if ties
        else np.ones(1)
    )

    def compute_probability_below(step: int) -> float:
        win_fractions = np.clip((1 + step / _GRID_STEP_COUNT / discordant_fractions) / 2, 0, 1)
        return float(betainc(wins, losses + 1, win_fractions).mean())

    return (
        bisect_left(
            range(-_GRID_STEP_COUNT, _GRID_STEP_COUNT + 1), _TAIL_PROBABILITY, key=compute_probability_below
        )
        / _GRID_STEP_COUNT
        - 1
    )


def compute_paired_difference_interval(wins: int, losses: int, ties: int) -> Interval:
    """Return the interval of the difference between two rates on paired trials.

    It excludes 0 exactly when `compute_sign_test_p_value` is below `SIGNIFICANCE_LEVEL`.
    """
    return round(_compute_difference_lower_bound(wins, losses, ties), 6), round(
        -_compute_difference_lower_bound(losses, wins, ties), 6
    )
