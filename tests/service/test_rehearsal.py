"""The rule by which a rehearsal spends its trials and picks a side."""

import pytest
from pydantic import ValidationError

from upend.common.enums import Status
from upend.schemas.trials import TrialRequest
from upend.service.execution.jobs import TrialOutcome
from upend.service.execution.rehearsal import choose_best_side, derive_first_seed

FIRST_SEED = derive_first_seed("0" * 32)


def run_rehearsal(failing_offsets):
    """Return the chosen side and every start. Side i fails on the seed offsets in `failing_offsets[i]`."""
    all_starts = []

    def run_round(starts):
        all_starts.extend(starts)
        for side, seed in starts:
            yield TrialOutcome(Status.FINISHED, success=seed - FIRST_SEED not in failing_offsets[side])

    return choose_best_side(range(len(failing_offsets)), FIRST_SEED, run_round).side, all_starts


def test_single_side_needs_no_trial():
    assert run_rehearsal([range(16)]) == (0, [])


def test_clear_winner_ends_the_rehearsal_after_six_trials_a_side():
    side, starts = run_rehearsal([range(16), (), range(3)])
    assert (side, len(starts)) == (1, 18)


def test_side_that_trails_by_one_can_still_win():
    side, starts = run_rehearsal([(6, 12, 13), (0,), range(16)])
    assert side == 1
    assert [sum(start[0] == index for start in starts) for index in range(3)] == [16, 16, 6]


def test_tie_goes_to_first_side():
    assert run_rehearsal([range(16), (), (), ()])[0] == 1


def test_no_request_can_score_a_rehearsal_seed():
    _, starts = run_rehearsal([(), ()])
    with pytest.raises(ValidationError, match="seed"):
        TrialRequest(object_id="box", seed=min(seed for _, seed in starts))


def test_different_geometries_rehearse_on_different_seeds():
    assert derive_first_seed("a" * 32) - FIRST_SEED >= 16


def test_service_error_aborts_the_rehearsal():
    choice = choose_best_side(
        [2, 3], FIRST_SEED, lambda starts: [TrialOutcome(Status.ERROR, "broken")] * len(starts)
    )
    assert choice.fault == TrialOutcome(Status.ERROR, "In the rehearsal of side 2: broken")
