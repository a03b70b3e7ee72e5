"""Evaluations, on both databases."""

from collections import Counter

import pytest

from upend.schemas.evaluations import MAX_TRIALS


@pytest.fixture
def server(each_server):
    return each_server


def list_trials(server, evaluation, **filters):
    return server.list_items("/v1/trials", evaluation_id=evaluation["id"], limit=1000, **filters)


def get_sorted_seeds(trials):
    return sorted((trial["shape"], trial["seed"]) for trial in trials)


def test_policies_get_same_seeds(server, box, disc):
    evaluation = server.run_evaluation([box, disc], 3, policies=["scripted", "idle"], conditions="rough")
    assert [evaluation[name] for name in ("status", "done", "errors", "total")] == ["finished", 12, 0, 12]
    scripted, idle = (list_trials(server, evaluation, policy=name) for name in evaluation["policies"])
    assert get_sorted_seeds(scripted) == get_sorted_seeds(idle)
    assert len({trial["seed"] for trial in scripted}) == 6
    assert not any(trial["success"] for trial in idle)


def test_batched_trial_equals_single_trial(server, box, disc):
    batched = list_trials(server, server.run_evaluation([box, disc], 2, conditions="rough"))[1]
    alone = server.run_trial({"id": batched["object_id"]}, seed=batched["seed"], conditions="rough")
    first, second = (
        server.request_json("GET", f"/v1/trials/{trial['id']}/trajectory")["frames"]
        for trial in (batched, alone)
    )
    assert first == second


def test_seeds_depend_on_evaluation_seed_and_geometry_only(server, box, disc):
    copy = server.add_object()
    original, reordered, reseeded, with_copy = (
        get_sorted_seeds(list_trials(server, server.run_evaluation(objects, 2, seed=seed, policies=["idle"])))
        for objects, seed in (([box, disc], 5), ([disc, copy], 5), ([box, disc], 6), ([box, copy], 5))
    )
    assert original == reordered
    assert not set(original) & set(reseeded)
    assert len(set(with_copy)) == 4


def test_suite_objects_group_by_true_shape_and_are_read_only(server, assert_rejected):
    evaluation = server.run_evaluation("bench", 1, policies=["idle"])
    rows = server.list_items("/v1/success-rates", evaluation_id=evaluation["id"], group_by="shape")
    assert {row["shape"]: row["trials"] for row in rows} == {"box": 3, "circle": 2, "cylinder": 4, "peg": 2}
    members = server.list_items("/v1/objects", suite="bench")
    assert len(members) == 11
    assert all(item["source"] != "suite" for item in server.list_items("/v1/objects"))
    assert_rejected(
        409, "suite_object", "bench", "PATCH", f"/v1/objects/{members[0]['id']}", json={"mass_kg": 1}
    )


def test_long_evaluation_yields_to_short_work_and_cancels(server, box):
    long_evaluation = server.run_evaluation([box], 20_000, wait=0)
    path = f"/v1/evaluations/{long_evaluation['id']}"
    server.wait_until(path, lambda state: state["done"] > 0)
    assert server.run_trial(box)["status"] == server.run_evaluation([box], 2)["status"] == "finished"
    assert server.list_items("/v1/evaluations", status="running")[0]["id"] == long_evaluation["id"]
    cancelled = server.request_json("POST", f"{path}/cancel")
    assert cancelled["status"] == "cancelled"
    # The batches that were running return during this evaluation, and must change nothing.
    server.run_evaluation([box], 2)
    assert server.request_json("GET", path) == cancelled
    [row] = server.list_items("/v1/success-rates", evaluation_id=long_evaluation["id"])
    assert (row["trials"], row["excluded_by_status"]) == (
        cancelled["done"],
        {"cancelled": 20_000 - row["trials"]},
    )


def test_cancelled_trial_does_not_block_evaluation_after_wait_times_out(server, disc, block_file):
    body = {"object_ids": [disc["id"]], "trials_per_object": 3, "policies": ["gated"]}
    response = server.post("/v1/evaluations?wait=0.05", json=body)
    assert response.status_code == 202
    server.request_json("POST", f"/v1/trials/{list_trials(server, response.json())[0]['id']}/cancel")
    block_file.unlink()
    evaluation = server.request_json("GET", response.headers["location"], params={"wait": 300})
    assert (evaluation["status"], evaluation["done"]) == ("finished", 2)


@pytest.mark.parametrize(
    ("policy", "cause"), [("raising", "RuntimeError: no discs"), ("crashing", "status 7")]
)
def test_policy_failure_affects_only_its_object(server, box, disc, policy, cause):
    evaluation = server.run_evaluation(
        [box, disc, server.add_object(), server.add_object()], 1, policies=[policy]
    )
    assert (evaluation["status"], evaluation["done"], evaluation["errors"]) == ("finished", 4, 0)
    trials = list_trials(server, evaluation)
    assert Counter((trial["shape"], trial["failure_reason"]) for trial in trials) == {
        ("box", "not_upright"): 3,
        ("circle", "policy_error"): 1,
    }
    [failed] = (trial for trial in trials if trial["error"])
    assert failed["success"] is False
    assert cause in failed["error"]


def test_undecodable_image_fails_only_its_trials_and_still_lists(server, box, unmeasurable_object):
    listed = server.list_items("/v1/objects", limit=1)[0]
    assert (listed["id"], listed["features"]) == (unmeasurable_object["id"], None)
    evaluation = server.run_evaluation([unmeasurable_object, box], 2, policies=["idle"])
    assert (evaluation["done"], evaluation["errors"]) == (4, 2)


@pytest.mark.parametrize(
    ("fields", "status", "code", "cause"),
    [
        ({}, 422, "invalid_request", "either suite or object_ids"),
        ({"suite": "paper", "object_ids": ["a"]}, 422, "invalid_request", "either suite or object_ids"),
        ({"suite": "ycb"}, 422, "invalid_request", "'unseen'"),
        ({"object_ids": ["a", "a"]}, 422, "invalid_request", "once"),
        ({"object_ids": ["a"]}, 404, "object_not_found", "'a'"),
        ({"suite": "paper", "policies": ["scripted", "best"]}, 422, "unknown_policy", "'best'"),
        ({"suite": "paper", "trials_per_object": 0}, 422, "invalid_request", "trials_per_object"),
        ({"suite": "paper", "trials_per_object": MAX_TRIALS}, 422, "evaluation_too_large", f"{MAX_TRIALS:,}"),
    ],
)
def test_submit_rejects_invalid_evaluation(assert_rejected, fields, status, code, cause):
    assert_rejected(status, code, cause, "POST", "/v1/evaluations", json={"trials_per_object": 1, **fields})
