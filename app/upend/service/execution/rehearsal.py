"""The choice of an object's best side, by a few unscored trials on each candidate.

Every side gets the same seeds, and a trial's outcome does not depend on its batch, so the choice is the same
on every worker.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from upend.common.enums import Status
from upend.schemas.common import SEED_LIMIT
from upend.service.execution.jobs import TrialOutcome

_SEED_HASH_LENGTH = 12
ROUND_SEED_OFFSETS = (range(6), range(6, 11), range(11, 16))
_MAX_CONTENDER_COUNTS = (3, 2, 1)
"""How many sides may remain after each round."""

type RoundRunner = Callable[[Sequence[tuple[int, int]]], Iterable[TrialOutcome]]
"""Runs a trial for each `(side, seed)` and yields the outcomes in order. It may stop after a policy error."""


@dataclass(frozen=True)
class SideChoice:
    side: int
    fault: TrialOutcome | None = None
    """If set, the rehearsal was aborted on `side`, and the trials that waited for it end with this."""


def _count_successes(outcomes: Sequence[TrialOutcome]) -> int:
    return sum(bool(outcome.success) for outcome in outcomes)


def _compute_sort_key(outcomes: Sequence[TrialOutcome]) -> tuple[int, int]:
    return -_count_successes(outcomes), -sum(outcome.score or 0 for outcome in outcomes)


def _select_contenders(outcomes: Mapping[int, Sequence[TrialOutcome]], max_count: int) -> list[int]:
    """Return, best first, the sides within 2 successes of the best, or within 1 if the best never failed.

    A tie goes to the lower index. That is an end, whose longer lever forgives more than a long edge's does.
    """
    ranked_sides = sorted(outcomes, key=lambda side: (_compute_sort_key(outcomes[side]), side))
    best_outcomes = outcomes[ranked_sides[0]]
    best_count = _count_successes(best_outcomes)
    min_count = best_count - (1 if best_count == len(best_outcomes) else 2)
    return [side for side in ranked_sides[:max_count] if _count_successes(outcomes[side]) >= min_count]


def _to_fault(outcome: TrialOutcome, side: int) -> TrialOutcome:
    """Omit the steps, tilt and force, which the waiting trials did not have."""
    return TrialOutcome(
        outcome.status,
        f"In the rehearsal of side {side}: {outcome.error}",
        success=outcome.success,
        failure_reason=outcome.failure_reason,
        failure_cause=outcome.failure_cause,
        score=None if outcome.score is None else 0,
    )


def derive_first_seed(geometry_hash: str) -> int:
    """Return a seed above those that the service accepts or draws, so that no trial is ever scored on it.

    It depends on the geometry, so that one unrepresentative set of starts cannot bias every object's choice.
    """
    return SEED_LIMIT + int(geometry_hash[:_SEED_HASH_LENGTH], 16)


def choose_best_side(candidate_sides: Sequence[int], first_seed: int, run_round: RoundRunner) -> SideChoice:
    """Rehearse in rounds until one side remains. The first policy error or service error aborts."""
    outcomes: dict[int, list[TrialOutcome]] = {side: [] for side in candidate_sides}
    for seed_offsets, max_count in zip(ROUND_SEED_OFFSETS, _MAX_CONTENDER_COUNTS, strict=True):
        if len(outcomes) == 1:
            break
        starts = [(side, first_seed + offset) for side in outcomes for offset in seed_offsets]
        for (side, _), outcome in zip(starts, run_round(starts), strict=True):
            if outcome.status == Status.ERROR or outcome.is_policy_error:
                return SideChoice(side, _to_fault(outcome, side))
            outcomes[side].append(outcome)
        outcomes = {side: outcomes[side] for side in _select_contenders(outcomes, max_count)}
    [best_side] = outcomes
    return SideChoice(best_side)
