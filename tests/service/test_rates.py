"""Success tables: their sums, grouping and formats."""

import csv
import io
from collections import Counter
from html import escape
from types import SimpleNamespace

import pytest
from markdown_it import MarkdownIt

from upend.service.statistics.counts import OutcomeCounts
from upend.service.statistics.intervals import compute_object_level_interval, compute_wilson_interval

PATH = "/v1/success-rates"


def test_rows_equal_sums_of_their_trials(server, box, disc):
    evaluation = server.run_evaluation([box, server.add_object(), disc], 4, policies=["scripted", "idle"])
    scope = {"evaluation_id": evaluation["id"]}
    trials = server.list_items("/v1/trials", **scope)
    for group_by, keys, row_count in (
        ("", [], 2),
        ("shape", ["shape"], 4),
        ("shape,object", ["object_id"], 6),
    ):
        rows = server.list_items(PATH, **scope, group_by=group_by)
        assert len(rows) == row_count
        for row in rows:
            row_trials = [
                trial for trial in trials if all(trial[key] == row[key] for key in ("policy", *keys))
            ]
            successes = sum(trial["success"] for trial in row_trials)
            assert (row["successes"], row["trials"], row["rate"]) == (
                successes,
                len(row_trials),
                successes / len(row_trials),
            )
            assert (row["ci_low"], row["ci_high"]) == compute_wilson_interval(successes, len(row_trials))
            assert row["failure_reasons"] == Counter(
                trial["failure_reason"] for trial in row_trials if not trial["success"]
            )
            trial_counts = Counter(trial["object_id"] for trial in row_trials)
            counts = [
                (sum(trial["success"] for trial in row_trials if trial["object_id"] == name), n)
                for name, n in trial_counts.items()
            ]
            expected = (
                pytest.approx(compute_object_level_interval(counts))
                if len(trial_counts) > 1
                else (None, None)
            )
            assert (row["cluster_ci_low"], row["cluster_ci_high"]) == expected
            assert row["mean_score"] == row["rate"]
            assert (row["size_m"] is not None) == ("object" in group_by)


def test_different_setups_get_separate_rows(server, box):
    variants = [{}, {"policy": "idle"}, {"conditions": "rough"}, {"overrides": {"wall_height_m": 0.1}}]
    for fields in variants:
        server.run_trial(box, seed=1, **fields)
    server.run_trial(box, seed=2, overrides={})
    assert sorted(row["trials"] for row in server.list_items(PATH, object_id=box["id"])) == [1, 1, 1, 2]


def test_revisions_of_one_object_get_separate_rows(server, box):
    since = server.run_trial(box, seed=1)["created_at"]
    server.request_json("PATCH", f"/v1/objects/{box['id']}", json={"mass_kg": 0.3})
    server.run_trial(box, seed=1)
    server.run_trial(server.add_object(), seed=1)
    rows = server.list_items(PATH, since=since, group_by="shape")
    assert [(row["objects"], row["object_revision"]) for row in rows] == [(2, None), (1, 1)]


def test_repeated_seed_counts_once_except_within_each_evaluation(server, box):
    for _ in range(2):
        evaluation = server.run_evaluation([box], 3, seed=9)
    [pooled] = server.list_items(PATH, object_id=box["id"])
    [evaluation_row] = server.list_items(PATH, evaluation_id=evaluation["id"])
    assert (pooled["trials"], pooled["repeats"]) == (3, 3)
    assert evaluation_row == pooled | {"repeats": 0, "filter": evaluation_row["filter"]}


def test_first_outcome_of_seed_counts(server, execute_sql, box):
    server.run_trial(server.add_object(), policy="idle")  # `since` must leave a trial out, to force a recount
    first, later = (server.run_trial(box, policy="idle", seed=3) for _ in range(2))
    execute_sql("UPDATE trials SET success = TRUE, failure_reason = NULL WHERE id = ?", later["id"])
    for query in ({}, {"since": first["created_at"]}):
        [row] = server.list_items(PATH, object_id=box["id"], group_by="object", **query)
        assert (row["successes"], row["trials"], row["repeats"], row["size_m"]) == (0, 1, 1, box["size_m"])


def test_seed_counts_once_in_any_time_range(server, box):
    _, second, third = (server.run_trial(box, policy="idle", seed=3)["created_at"] for _ in range(3))
    for query, repeats in (
        ({}, 2),
        ({"since": "2020-01-01"}, 2),
        ({"since": second}, 1),
        ({"until": third}, 1),
    ):
        [row] = server.list_items(PATH, object_id=box["id"], group_by="object", **query)
        assert (row["trials"], row["repeats"], row["size_m"]) == (1, repeats, box["size_m"])


def test_repeat_task_is_scored_out_of_five():
    counts = OutcomeCounts("repeat")
    for score, trial_count in ((5, 1), (2, 3)):
        outcome = {
            "success": score == 5,
            "operator_success": None,
            "failure_reason": "dropped",
            "score": score,
        }
        counts.add_trials(
            SimpleNamespace(
                status="finished", object_id="a", side=0, force_limit_n=10, failure_cause=None, **outcome
            ),
            trial_count,
        )
    summary = counts.get_summary_fields({"a": "a"})
    assert (summary["rate"], summary["mean_score"]) == (0.25, 2.75)


def test_errors_are_excluded_from_rate(server, unmeasurable_object):
    object_id = unmeasurable_object["id"]
    assert server.run_evaluation([unmeasurable_object], 2)["status"] == "error"
    [row] = server.list_items(PATH, object_id=object_id)
    assert (row["trials"], row["rate"], row["ci_low"], row["excluded"]) == (0, None, None, 2)
    assert "error: 2" in server.get(PATH, params={"object_id": object_id, "format": "markdown"}).text


@pytest.mark.parametrize(
    "name",
    ["=1+1", " @SUM(A1)", "<b>x</b> &amp;", 'a,"b"\nc | d', "[x](y) *z* _w_ `v` ~~u~~ a_b\\", "茶筒 شاي"],
)
def test_object_name_is_escaped_in_every_format(server, name):
    named_object = server.add_object(name=name)
    server.run_trial(named_object, policy="idle")
    query = {"object_id": named_object["id"], "group_by": "object"}
    assert server.list_items(PATH, **query)[0]["object"] == name
    [row] = csv.DictReader(io.StringIO(server.get(PATH, params=query | {"format": "csv"}).text))
    assert (row["object"], row["trials"]) == ("'" + name if name.strip()[0] in "=@" else name, "1")
    page = MarkdownIt("js-default", {"html": True}).render(
        server.get(PATH, params=query | {"format": "markdown"}).text
    )
    assert f"<td>{escape(' '.join(name.split()))}</td>" in page


def test_table_rejects_invalid_query(assert_rejected):
    assert_rejected(404, "evaluation_not_found", "eval_1", "GET", f"{PATH}?evaluation_id=eval_1")
    assert_rejected(404, "object_not_found", "obj_1", "GET", f"{PATH}?object_id=obj_1")
    assert_rejected(422, "invalid_request", "shape, object", "GET", f"{PATH}?group_by=colour")
    assert_rejected(422, "invalid_request", "since", "GET", f"{PATH}?since=0001-01-01T00:00:00%2B05:00")
