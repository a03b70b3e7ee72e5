"""Chained tasks over HTTP."""

import pytest


@pytest.fixture(scope="module")
def server(run_server, tmp_path_factory):
    with run_server(tmp_path_factory.mktemp("chain") / "data") as server:
        yield server


def test_frames_include_skill_and_proximity(server, bundle):
    box = server.add_object()
    assert server.run_trial(box, task="retrieve", policy=None)["transitions"] == bundle.default_transitions
    trial = server.run_trial(box, task="repeat", policy=None, transitions="learned", seed=0)
    assert (trial["success"], trial["score"], trial["policy"]) == (True, 5, "adaptive")
    frames = server.request_json("GET", f"/v1/trials/{trial['id']}/trajectory")["frames"]
    assert {"to_push", "push", "pivot", "grasp"} <= {frame["skill"] for frame in frames}
    assert all(0 <= frame["proximity"] <= 1 for frame in frames[1:] if frame["skill"] == "to_push")
    assert (frames[-1]["proximity"], len(frames[-1]["action"])) == (None, 5)


def test_success_rates_separate_tasks_and_transitions(server):
    disc = server.add_object("circle", (0.13, 0.13, 0.025))
    for task, transitions in (("retrieve", "scripted"), ("retrieve", "none"), ("repeat", "scripted")):
        server.run_evaluation([disc], 2, task=task, transitions=transitions, policies=["adaptive"], seed=0)
    rows = {
        (row["task"], row["transitions"]): row
        for row in server.list_items("/v1/success-rates", object_id=disc["id"])
    }
    assert [row["trials"] for row in rows.values()] == [2, 2, 2]
    assert rows["repeat", "scripted"]["mean_score"] == 5


@pytest.mark.parametrize(
    ("size", "overrides", "code", "expected_text"),
    [
        ((0.15, 0.1, 0.07), None, "too_thick", "70 mm thick"),
        ((0.07, 0.07, 0.03), None, "too_short", "60 mm wall"),
        ((0.12, 0.08, 0.03), {"wall_height_m": 0.1}, "too_short", "100 mm wall"),
    ],
)
def test_unretrievable_object_is_rejected_with_reason(server, size, overrides, code, expected_text):
    box = server.add_object(size=size)
    setup = {"task": "retrieve", "overrides": overrides}
    for path, object_fields in (
        ("/v1/trials", {"object_id": box["id"]}),
        ("/v1/evaluations", {"object_ids": [box["id"]], "trials_per_object": 1}),
    ):
        response = server.post(path, json=object_fields | setup)
        assert (response.status_code, response.json()["code"]) == (422, code)
        assert expected_text in response.json()["detail"]
    assert server.list_items("/v1/trials", object_id=box["id"]) == []


def test_unretrievable_suite_error_suggests_chain_suite(server):
    response = server.post(
        "/v1/evaluations", json={"suite": "bench", "task": "repeat", "trials_per_object": 1}
    )
    assert (response.status_code, "'chain'" in response.json()["detail"]) == (422, True)
