"""The outcome counts and intervals that success tables and comparisons both report."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from upend.common.enums import Status
from upend.service.statistics import intervals
from upend.store.rows import OutcomeCountRow, TrialOutcomeRow
from upend.task.registry import load_tasks

type Outcome = OutcomeCountRow | TrialOutcomeRow


def is_counted_success(trial: Outcome) -> bool:
    """Return the operator's verdict if there is one, and otherwise the measured one."""
    return bool(trial.success if trial.operator_success is None else trial.operator_success)


@dataclass
class OutcomeCounts:
    task: str
    trials: Counter[str] = field(default_factory=Counter)
    """Keyed by object id, as is `successes`."""
    successes: Counter[str] = field(default_factory=Counter)
    failures: Counter[str | None] = field(default_factory=Counter)
    """Keyed by failure reason."""
    failure_causes: Counter[str] = field(default_factory=Counter)
    force_limits_n: set[float] = field(default_factory=set)
    sides: set[int | None] = field(default_factory=set)
    excluded: Counter[str] = field(default_factory=Counter)
    """Keyed by status."""
    score: int = 0
    overruled: int = 0

    def _get_score(self, trial: Outcome, success: bool) -> int:
        """Return the objects that `trial` completed, given the verdict `success` that counts."""
        if task := load_tasks().get(self.task):
            # An operator's verdict does not say how many of several rounds were completed.
            return (trial.score or 0) if task.round_count > 1 else int(success)
        # The task is no longer installed, so its round count is unknown.
        return (trial.score or 0) if success == trial.success else int(success)

    def add_trials(self, trial: Outcome, trial_count: int = 1) -> None:
        """Add `trial_count` ended trials that have the object and outcome of `trial`."""
        if trial.status != Status.FINISHED:
            self.excluded[trial.status] += trial_count
            return
        success = is_counted_success(trial)
        self.trials[trial.object_id] += trial_count
        self.overruled += trial_count * (success != trial.success)
        self.score += trial_count * self._get_score(trial, success)
        self.sides.add(trial.side)
        if trial.force_limit_n is not None:
            self.force_limits_n.add(trial.force_limit_n)
        if trial.failure_cause:
            self.failure_causes[trial.failure_cause] += trial_count
        if success:
            self.successes[trial.object_id] += trial_count
        else:
            self.failures["overruled" if trial.success else trial.failure_reason] += trial_count

    def get_recorded_side(self) -> int | None:
        """Return the side that all trials share. An index means nothing across objects."""
        return next(iter(self.sides)) if len(self.trials) == len(self.sides) == 1 else None

    def get_summary_fields(self, distinct_ids: Mapping[str, str]) -> dict[str, Any]:
        """Return the fields of a `Summary`. `distinct_ids` is from `assign_distinct_ids`."""
        successes, trials = self.successes.total(), self.trials.total()
        object_successes: Counter[str] = Counter()
        object_trials: Counter[str] = Counter()
        for object_id, trial_count in self.trials.items():
            object_successes[distinct_ids[object_id]] += self.successes[object_id]
            object_trials[distinct_ids[object_id]] += trial_count
        object_counts = [(object_successes[object_id], count) for object_id, count in object_trials.items()]
        low, high = intervals.compute_wilson_interval(successes, trials) if trials else (None, None)
        object_low, object_high = (
            intervals.compute_object_level_interval(object_counts) if len(object_counts) > 1 else (None, None)
        )
        return {
            "successes": successes,
            "trials": trials,
            "rate": successes / trials if trials else None,
            "ci_low": low,
            "ci_high": high,
            "cluster_ci_low": object_low,
            "cluster_ci_high": object_high,
            "distinct_objects": len(object_counts),
            "mean_score": self.score / trials if trials else None,
            "overruled": self.overruled,
            "excluded": self.excluded.total(),
            "excluded_by_status": dict(self.excluded),
            "failure_reasons": dict(self.failures.most_common()),
            "failure_causes": dict(self.failure_causes.most_common()),
            "force_limit_range_n": (min(limits_n), max(limits_n))
            if (limits_n := self.force_limits_n)
            else None,
        }
