"""Success tables against an independent recount, after seeded sequences of changes, on both databases.

Trials end with synthetic outcomes in any order, so no scheduler runs. The rest is the service's own code.
"""

import math
import os
import random
from collections import Counter, defaultdict
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from sqlalchemy import update

from upend.schemas.evaluations import EvaluationRequest
from upend.schemas.rates import RateQuery
from upend.schemas.trials import TrialQuery, TrialRequest
from upend.service.cells.request_timing import RequestTiming
from upend.service.context import open_service
from upend.service.settings import Settings
from upend.service.statistics import rates
from upend.service.trials import evaluations, single
from upend.store import objects, queue, tables
from upend.store.trials import fetch_trial_page, insert_setup, insert_trials, update_side_and_limits
from upend.task.objects import Solid
from upend.task.sides import Side

SOLIDS = {
    "box": Solid("box", (0.12, 0.08, 0.03), 0.1),
    "box_copy": Solid("box", (0.12, 0.08, 0.03), 0.1),
    "box_other_copy": Solid("box", (0.12, 0.08, 0.03), 0.2),
    "small_box": Solid("box", (0.07, 0.05, 0.02)),
    "disc": Solid("circle", (0.1, 0.1, 0.03), 0.1),
}
POLICIES = ("scripted", "unitary")
FAILURE_REASONS = ("timeout", "dropped")
FAILURE_CAUSES = ("too_heavy", "jammed")
SIDES = (Side(0.0, (1, 0, 0), 0.1), Side(math.pi, (-1, 0, 0), 0.1))
TIMING = RequestTiming(arrived_at_s=0, requested_at_s=0, is_declared=False)
CHANGE_COUNT = 90
CHECK_INTERVAL = 30


class History:
    """Applies random changes, and keeps the masses that the recount needs."""

    def __init__(self, service, seed):
        self.service, self.rng = service, random.Random(seed)
        self.masses = {name: [solid.mass] for name, solid in SOLIDS.items()}
        self.evaluation_ids = []
        with service.database.begin_write() as db:
            for name, solid in SOLIDS.items():
                objects.insert_object(db, name, solid, SIDES, name=name, source="size")
            setup = {"cell": "arm", "cell_kind": "real", "task": "pivot", "conditions": "nominal"}
            insert_setup(db, "arm", setup | {"policy": "scripted", "bundle": "0", "overrides": {}})

    def list_trials(self, **filters):
        return single.list_trials(self.service, TrialQuery(limit=10_000, **filters)).items[::-1]

    def apply_random_change(self):
        weights = {
            self.submit_evaluation: 3,
            self.edit_mass: 2,
            self.repeat_trial: 2,
            self.add_robot_trial: 2,
            self.end_trials: 6,
            self.cancel_trial: 1,
            self.cancel_evaluation: 1,
            self.overrule_trial: 2,
        }
        self.rng.choices(list(weights), list(weights.values()))[0]()

    def submit_evaluation(self):
        request = EvaluationRequest(
            object_ids=self.rng.sample(list(SOLIDS), self.rng.randint(1, 3)),
            policies=self.rng.sample(POLICIES, self.rng.randint(1, 2)),
            trials_per_object=self.rng.randint(1, 3),
            seed=self.rng.randrange(2),
            side=self.rng.choice([None, None, None, 1, "best"]),
            overrides=self.rng.choice([None, None, None, {"force_limit_n": 20}]),
        )
        self.evaluation_ids.append(evaluations.submit_evaluation(self.service, request, None, TIMING))

    def edit_mass(self):
        name = self.rng.choice(list(SOLIDS))
        self.masses[name].append(self.rng.choice([0.1, 0.1, 0.2, None]))
        with self.service.database.begin_write() as db:
            objects.insert_revision(db, name, len(self.masses[name]), self.masses[name][-1])

    def sample_trials(self, count, **filters):
        with self.service.database.begin_read() as db:
            records, _ = fetch_trial_page(db, filters, 10_000, None)
        return self.rng.sample(records, min(count, len(records)))

    def repeat_trial(self):
        for trial in self.sample_trials(2, cell="sim"):
            name = self.rng.choice([trial.object_id, "box", "box_copy"])
            revision = self.rng.randint(1, len(self.masses[name]))
            request = TrialRequest(
                object_id=name,
                object_revision=revision,
                seed=trial.seed,
                policy=trial.policy,
                side=trial.requested_side,
                overrides=trial.overrides,
            )
            single.submit_trial(self.service, request, None, TIMING)

    def add_robot_trial(self):
        name = self.rng.choice(list(SOLIDS))
        record = {
            "id": tables.generate_id("trial"),
            "object_id": name,
            "object_revision": len(self.masses[name]),
        }
        with self.service.database.begin_write() as db:
            insert_trials(
                db,
                [record],
                setup_id="arm",
                realtime=True,
                service_version="0",
                created_at=tables.get_utc_now(),
            )

    def sample_outcome(self, is_simulated):
        if self.rng.random() < 0.1:
            return {
                "status": "error",
                "success": None,
                "failure_reason": None,
                "failure_cause": None,
                "score": None,
            }
        success = self.rng.random() < 0.5
        reason = None if success else self.rng.choice(FAILURE_REASONS)
        cause = reason and (self.rng.choice(FAILURE_CAUSES) if is_simulated else None)
        return {
            "status": "finished",
            "success": success,
            "failure_reason": reason,
            "failure_cause": cause,
            "score": int(success),
        }

    def end_trials(self):
        ending = self.sample_trials(5, status="queued")
        outcomes = {trial.seq: self.sample_outcome(trial.cell == "sim") for trial in ending}
        with self.service.database.begin_write() as db:
            db.execute(
                update(tables.trials).where(tables.trials.c.seq.in_(outcomes)).values(status="running")
            )
            for trial in ending:
                if trial.side is None:
                    update_side_and_limits(db, [trial.seq], self.rng.randrange(len(SIDES)), 20.0, 60)
            queue.finish_trials(db, outcomes, {})

    def cancel_trial(self):
        for trial in self.sample_trials(1, status="queued"):
            single.cancel_trial(self.service, trial.id)

    def cancel_evaluation(self):
        if self.evaluation_ids:
            evaluations.cancel_evaluation(self.service, self.rng.choice(self.evaluation_ids))

    def overrule_trial(self):
        for trial in self.sample_trials(1, cell="arm", status="finished"):
            single.set_operator_success(self.service, trial.id, self.rng.choice([True, False, None]))


def get_failure_reason(trial):
    """Return the reason that counts, or None for a success."""
    if trial.operator_success is None:
        return trial.failure_reason
    return None if trial.operator_success else trial.failure_reason or "overruled"


def get_setup_key(trial):
    return trial.cell, trial.policy, str(trial.overrides), str(trial.requested_side)


def matches_outcome_filters(trial, query):
    is_failure = trial.status == "finished" and get_failure_reason(trial) is not None
    if "success" in query:
        return is_failure
    if query.get("side") == "best":
        return trial.requested_side == "best"
    return all(query.get(name) in (None, getattr(trial, name)) for name in ("side", "failure_cause"))


def recount_rows(history, all_trials, query):
    """Return the documented table as `(counted, repeats, excluded)` lists of trials, in plain Python."""
    in_scope = [
        trial
        for trial in all_trials
        if trial.status not in ("queued", "running")
        and all(query.get(name) in (None, getattr(trial, name)) for name in ("evaluation_id", "object_id"))
        and trial.created_at >= query.get("since", trial.created_at)
    ]
    revisions = defaultdict(set)
    for trial in in_scope:
        revisions[get_setup_key(trial), trial.object_id].add(trial.object_revision)
    rows = defaultdict(lambda: SimpleNamespace(counted=[], repeats=[], excluded=[], starts=set()))
    for trial in in_scope:
        rank = sum(
            other > trial.object_revision for other in revisions[get_setup_key(trial), trial.object_id]
        )
        group = {"": None, "shape": trial.shape, "object": trial.object_id}[query["group_by"]]
        row = rows[get_setup_key(trial), group, rank]
        start = (
            SOLIDS[trial.object_id].size,
            history.masses[trial.object_id][trial.object_revision - 1],
            trial.seed,
        )
        if trial.status != "finished":
            bucket = row.excluded
        else:
            bucket = row.repeats if trial.seed is not None and start in row.starts else row.counted
            row.starts.add(start)
        if matches_outcome_filters(trial, query):
            bucket.append(trial)
    return [
        (row.counted, row.repeats, row.excluded)
        for _, row in sorted(rows.items())
        if row.counted or row.repeats or row.excluded
    ]


def check_table(history, all_trials, query):
    rows = rates.compute_success_rates(history.service, RateQuery(**query))
    # The sort is stable, so the rows of one setup keep the table's order.
    rows.sort(key=lambda row: (row.cell, row.policy, str(row.overrides), str(row.side)))
    for row, (counted, repeats, excluded) in zip(rows, recount_rows(history, all_trials, query), strict=True):
        reasons = Counter(map(get_failure_reason, counted))
        assert (row.trials, row.successes, row.repeats) == (len(counted), reasons.pop(None, 0), len(repeats))
        assert row.failure_reasons == reasons
        assert row.failure_causes == Counter(trial.failure_cause for trial in counted if trial.failure_cause)
        limits_n = [trial.force_limit_n for trial in counted]
        assert row.force_limit_range_n == ((min(limits_n), max(limits_n)) if counted else None)
        starts = {(trial.object_id, trial.side) for trial in counted}
        assert row.recorded_side == (counted[0].side if len(starts) == 1 else None)
        assert row.excluded_by_status == Counter(trial.status for trial in excluded)
        assert row.overruled == sum(trial.operator_success not in (None, trial.success) for trial in counted)
        assert history.list_trials(**row.filter) == counted
        for reason in list(reasons)[:1]:
            expected = [trial for trial in counted if get_failure_reason(trial) == reason]
            assert history.list_trials(**row.filter, failure_reason=reason) == expected
        if repeats or excluded:
            uncounted = history.list_trials(**row.filter | {"counted": False})
            assert {trial.id for trial in uncounted if trial.ended_at} == {
                trial.id for trial in repeats + excluded
            }


@pytest.mark.parametrize("seed", range(int(os.environ.get("UPEND_TEST_EXAMPLES", 1))))
def test_each_row_equals_a_recount_and_its_filter_lists_its_trials(database_url, seed, monkeypatch):
    monkeypatch.setattr("upend.service.context.Scheduler", Mock())
    with open_service(Settings(database_url=database_url)) as service:
        history = History(service, seed)
        history.submit_evaluation()
        for change_index in range(1, CHANGE_COUNT + 1):
            history.apply_random_change()
            if change_index % CHECK_INTERVAL:
                continue
            all_trials = history.list_trials()
            scopes = [
                {},
                {"success": False},
                {"object_id": "box"},
                {"side": history.rng.choice([0, 1, "best"])},
                {"failure_cause": "jammed"},
                {"evaluation_id": history.rng.choice(history.evaluation_ids)},
                {"since": history.rng.choice(all_trials).created_at},
            ]
            check_table(history, all_trials, {"group_by": ""})
            for scope in scopes:
                check_table(
                    history, all_trials, scope | {"group_by": history.rng.choice(["", "shape", "object"])}
                )
        final_rows = rates.compute_success_rates(service, RateQuery())
    assert {row.side for row in final_rows} == {None, 1, "best"}
    assert any(row.repeats for row in final_rows)
    assert any(row.filter["revision_rank"] for row in final_rows)
