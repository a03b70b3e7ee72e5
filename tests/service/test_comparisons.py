"""Paired comparisons, on both databases."""

from collections import Counter

import pytest
from scipy.stats import binomtest

PATH = "/v1/comparisons"


@pytest.fixture
def server(each_server):
    return each_server


def get_comparison(server, a, b, **query):
    return server.request_json("GET", PATH, params={"a": a, "b": b, **query})


def test_verdict_favours_working_policy_given_enough_trials(server, box):
    verdicts = []
    for trial_count in (3, 12):
        name = server.run_evaluation([box], trial_count, policies=["scripted", "idle"], seed=1)["id"]
        comparison = get_comparison(server, f"{name}:scripted", f"{name}:idle")
        verdicts.append(comparison["verdict"])
    wins = len(server.list_items("/v1/trials", evaluation_id=name, success=True))
    assert verdicts == ["too few trials", "a is better"]
    assert (comparison["pairs"], comparison["only_a"], comparison["only_b"], comparison["difference"]) == (
        12,
        wins,
        0,
        wins / 12,
    )
    assert comparison["p_value"] == pytest.approx(binomtest(wins, wins).pvalue)
    assert (comparison["differs_in"], comparison["complete"]) == (["policy", "policy_version"], True)
    assert get_comparison(server, f"{name}:idle", f"{name}:scripted")["verdict"] == "b is better"


def test_evaluations_pair_on_shared_seeds(server, box, disc):
    a = server.run_evaluation([box, disc], 5, policies=["idle"], seed=4)["id"]
    server.request_json("PATCH", f"/v1/objects/{box['id']}", json={"mass_kg": 0.3})
    b = server.run_evaluation([box], 8, policies=["idle"], seed=4, overrides={"wall_height_m": 0.1})["id"]
    comparison = get_comparison(server, a, b, margin=0.6)
    assert (comparison["pairs"], comparison["a"]["unpaired"], comparison["b"]["unpaired"]) == (5, 5, 3)
    assert (comparison["verdict"], comparison["differs_in"]) == (
        "equivalent",
        ["overrides", "object_revision"],
    )


def test_errors_leave_no_pairs(server, execute_sql, disc):
    name = server.run_evaluation([disc], 2, policies=["idle", "raising"])["id"]
    execute_sql(
        "UPDATE trials SET status = 'error', success = NULL, failure_reason = NULL "
        "WHERE evaluation_id = ? AND error IS NOT NULL",
        name,
    )
    comparison = get_comparison(server, f"{name}:idle", f"{name}:raising")
    assert (comparison["pairs"], comparison["difference"], comparison["verdict"]) == (
        0,
        None,
        "too few trials",
    )
    assert (comparison["a"]["unpaired"], comparison["b"]["excluded"]) == (2, 2)


def test_seedless_trials_pair_by_order_with_operator_verdicts(server, execute_sql, assert_rejected, box):
    evaluation_ids = [server.run_evaluation([box], 4, policies=["idle", "gated"])["id"] for _ in range(2)]
    execute_sql("UPDATE trials SET seed = NULL WHERE object_id = ?", box["id"])
    seqs = [
        seq
        for (seq,) in execute_sql(
            "SELECT seq FROM trials WHERE evaluation_id = ? ORDER BY seq", evaluation_ids[0]
        )
    ]
    execute_sql("UPDATE trials SET status = 'cancelled', success = NULL WHERE seq = ?", seqs[0])
    execute_sql("UPDATE trials SET operator_success = TRUE WHERE seq IN (?, ?, ?)", *seqs[2:5])
    execute_sql(
        "UPDATE trials SET success = TRUE, failure_reason = NULL, operator_success = FALSE WHERE seq = ?",
        seqs[6],
    )
    execute_sql("UPDATE trials SET operator_success = FALSE WHERE seq = ?", seqs[7])

    comparison = get_comparison(server, f"{evaluation_ids[0]}:idle", f"{evaluation_ids[0]}:gated")
    assert [comparison[name] for name in ("both", "only_a", "only_b", "neither")] == [1, 1, 0, 1]
    query = {"evaluation_id": evaluation_ids[0]}
    gated, idle = server.list_items("/v1/success-rates", **query)
    assert (idle["successes"], idle["trials"], idle["overruled"], idle["mean_score"]) == (2, 3, 3, 2 / 3)
    assert Counter(idle["failure_reasons"]) == {"overruled": 1}
    assert (gated["successes"], gated["trials"], gated["overruled"], gated["repeats"]) == (1, 4, 1, 0)
    assert "| overruled |" in server.get("/v1/success-rates", params=query | {"format": "markdown"}).text
    assert_rejected(
        422,
        "no_shared_starts",
        "one evaluation",
        "GET",
        f"{PATH}?a={evaluation_ids[0]}:idle&b={evaluation_ids[1]}:idle",
    )


def test_comparison_rejects_unpairable_sides(server, assert_rejected, box):
    a, b = (server.run_evaluation([box], 1, policies=["idle", "gated"], seed=seed)["id"] for seed in (1, 2))
    assert_rejected(422, "no_shared_starts", "seed", "GET", f"{PATH}?a={a}:idle&b={b}:idle")
    assert_rejected(422, "unknown_policy", f"{a}:gated", "GET", f"{PATH}?a={a}:scripted&b={a}:idle")
    assert_rejected(422, "unknown_policy", f"{a}:gated", "GET", f"{PATH}?a={a}&b={a}:idle")
    assert_rejected(404, "evaluation_not_found", "eval_1", "GET", f"{PATH}?a=eval_1:idle&b={a}:idle")
