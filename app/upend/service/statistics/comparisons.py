"""Paired comparison of two sets of trials that share initial states."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from sqlalchemy import Connection

from upend.common.enums import ACTIVE_STATUSES, Status
from upend.errors import InvalidInputError
from upend.schemas.comparisons import Comparison, ComparisonQuery, Side, Verdict
from upend.schemas.trials import Setup
from upend.service.context import Service
from upend.service.statistics import intervals
from upend.service.statistics.counts import OutcomeCounts, is_counted_success
from upend.service.statistics.distinct_objects import assign_distinct_ids
from upend.store import evaluations, rates, trials
from upend.store.rows import TrialOutcomeRow

type PairingKey = tuple[str, int | tuple[str, int]]
"""An object's id, with a seed or, on a robot, with the evaluation's id and the trial's number."""


@dataclass(frozen=True)
class _TrialSet:
    """The trials of one policy in one evaluation."""

    evaluation_id: str
    setup: Setup
    trials: Mapping[PairingKey, TrialOutcomeRow]

    def summarize_side(self, paired_keys: Collection[PairingKey], distinct_ids: Mapping[str, str]) -> Side:
        counts = OutcomeCounts(self.setup.task)
        unpaired_count = 0
        for key, trial in self.trials.items():
            if trial.status == Status.FINISHED and key not in paired_keys:
                unpaired_count += 1
            elif trial.status not in ACTIVE_STATUSES:
                counts.add_trials(trial)
        return Side(
            **vars(self.setup),
            **counts.get_summary_fields(distinct_ids),
            evaluation_id=self.evaluation_id,
            unpaired=unpaired_count,
        )


def _read_trial_set(db: Connection, side_name: str) -> _TrialSet:
    """Read `EVALUATION:POLICY`, or `EVALUATION` if it has one policy."""
    evaluation_id, _, policy = side_name.partition(":")
    policies = evaluations.fetch_evaluation(db, evaluation_id).policies
    if not policy and len(policies) == 1:
        policy = policies[0]
    if policy not in policies:
        choices = ", ".join(f"{evaluation_id}:{name}" for name in policies)
        raise InvalidInputError(
            "unknown_policy", f"{side_name!r} names no policy of that evaluation. Choose from: {choices}."
        )
    rows = rates.fetch_policy_trials(db, evaluation_id, policy)
    trial_counts: Counter[str] = Counter()
    trials_by_key: dict[PairingKey, TrialOutcomeRow] = {}
    for row in rows:
        # A robot's trials have no seed. Its policies alternate, so an object's nth trials are adjacent.
        trial_counts[row.object_id] += 1
        start = (evaluation_id, trial_counts[row.object_id]) if row.seed is None else row.seed
        trials_by_key[row.object_id, start] = row
    setup = Setup.model_validate(trials.fetch_setup(db, rows[0].setup_id))
    return _TrialSet(evaluation_id, setup, trials_by_key)


def _classify_difference(low: float, high: float, margin: float) -> Verdict:
    """Return the verdict for the interval from `low` to `high` of the rate of a minus that of b."""
    if low > 0 or high < 0:
        return "a is better" if low > 0 else "b is better"
    return "equivalent" if -margin < low and high < margin else "too few trials"


def _list_differing_fields(a: _TrialSet, b: _TrialSet, shared_keys: Collection[PairingKey]) -> list[str]:
    names = [name for name, value in a.setup if value != getattr(b.setup, name)]
    if any(a.trials[key].object_revision != b.trials[key].object_revision for key in shared_keys):
        names.append("object_revision")
    return names


def compare_trial_sets(service: Service, query: ComparisonQuery) -> Comparison:
    with service.database.begin_read() as db:
        a = _read_trial_set(db, query.a)
        b = _read_trial_set(db, query.b)
        revision_keys = {(trial.object_id, trial.object_revision) for trial in a.trials.values()}
        revisions = rates.fetch_revisions(db, {object_id for object_id, _ in revision_keys})
    shared_keys = a.trials.keys() & b.trials.keys()
    if not shared_keys or a.setup.task != b.setup.task:
        raise InvalidInputError(
            "no_shared_starts",
            f"{query.a} and {query.b} have no start in common. Run both policies in one evaluation, or give "
            "two simulated evaluations the same task, objects and seed.",
        )
    distinct_ids = assign_distinct_ids(revisions[key] for key in revision_keys)
    paired_keys = {
        key for key in shared_keys if a.trials[key].status == b.trials[key].status == Status.FINISHED
    }
    pair_counts: Counter[tuple[bool, bool]] = Counter()
    net_wins_by_object: Counter[str] = Counter()
    for key in paired_keys:
        a_success, b_success = is_counted_success(a.trials[key]), is_counted_success(b.trials[key])
        pair_counts[a_success, b_success] += 1
        net_wins_by_object[distinct_ids[a.trials[key].object_id]] += a_success - b_success
    wins, losses = pair_counts[True, False], pair_counts[False, True]
    low, high = intervals.compute_paired_difference_interval(wins, losses, len(paired_keys) - wins - losses)
    object_wins, object_losses = len(+net_wins_by_object), len(-net_wins_by_object)
    return Comparison(
        a=a.summarize_side(paired_keys, distinct_ids),
        b=b.summarize_side(paired_keys, distinct_ids),
        differs_in=_list_differing_fields(a, b, shared_keys),
        complete=not any(
            side.trials[key].status in ACTIVE_STATUSES for side in (a, b) for key in shared_keys
        ),
        pairs=len(paired_keys),
        both=pair_counts[True, True],
        only_a=wins,
        only_b=losses,
        neither=pair_counts[False, False],
        difference=(wins - losses) / len(paired_keys) if paired_keys else None,
        ci_low=low if paired_keys else None,
        ci_high=high if paired_keys else None,
        p_value=intervals.compute_sign_test_p_value(wins, losses),
        margin=query.margin,
        verdict=_classify_difference(low, high, query.margin),
        objects=len(net_wins_by_object),
        objects_a_better=object_wins,
        objects_b_better=object_losses,
        objects_p_value=intervals.compute_sign_test_p_value(object_wins, object_losses),
    )
