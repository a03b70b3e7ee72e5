"""What a row of a success table counts, and what it says of its objects and masses."""

import csv
import io

import cv2
import numpy as np
import pytest

PATH = "/v1/success-rates"


def get_markdown(server, **query):
    return server.get(PATH, params=query | {"format": "markdown"}).text


def list_seeds(server, evaluation, object_record):
    trials = server.list_items("/v1/trials", evaluation_id=evaluation["id"], object_id=object_record["id"])
    return [trial["seed"] for trial in trials]


@pytest.fixture(scope="module")
def copied_upload(server, sample_files):
    """Three uploads of one image, each evaluated with one seed, and the filter of their trials."""
    copies = [server.request_json("POST", "/v1/objects/from-depth", files=sample_files) for _ in range(3)]
    evaluations = [server.run_evaluation([copy], 4, policies=["idle"], seed=1) for copy in copies]
    return {"since": evaluations[0]["created_at"], "until": evaluations[-1]["ended_at"]}


def test_copies_of_one_upload_count_each_seed_once(server, copied_upload):
    [row] = server.list_items(PATH, **copied_upload)
    assert (row["trials"], row["repeats"], row["cluster_ci_low"]) == (4, 8, None)
    assert len(server.list_items("/v1/trials", **row["filter"])) == 4


def test_each_copy_keeps_its_trials_in_a_table_by_object(server, copied_upload):
    assert [row["trials"] for row in server.list_items(PATH, **copied_upload, group_by="object")] == [4, 4, 4]


@pytest.fixture(scope="module")
def recaptured_evaluation(server, sample_files):
    """Two policies on three images of one box that differ in their noise."""
    depth = cv2.imdecode(np.frombuffer(sample_files["depth"][1], np.uint8), cv2.IMREAD_UNCHANGED)
    captures = []
    for seed in range(3):
        noise = np.random.default_rng(seed).integers(0, 3, depth.shape, depth.dtype) * (depth > 0)
        image = {"depth": ("box.png", cv2.imencode(".png", depth + noise)[1].tobytes())}
        captures.append(server.request_json("POST", "/v1/objects/from-depth", files=sample_files | image))
    assert len({tuple(capture["size_m"]) for capture in captures}) == 3
    return server.run_evaluation(captures, 1, policies=["idle", "gated"])["id"]


def test_captures_of_one_object_give_no_interval_over_objects(server, recaptured_evaluation):
    [row] = server.list_items(PATH, evaluation_id=recaptured_evaluation, policy="idle")
    assert (row["cluster_ci_high"], row["trials"], row["objects"], row["distinct_objects"]) == (None, 3, 3, 1)


def test_captures_of_one_object_are_one_object_in_a_comparison(server, recaptured_evaluation):
    sides = {"a": f"{recaptured_evaluation}:idle", "b": f"{recaptured_evaluation}:gated"}
    comparison = server.request_json("GET", "/v1/comparisons", params=sides)
    assert (comparison["pairs"], comparison["objects"], comparison["a"]["cluster_ci_high"]) == (3, 1, None)


@pytest.mark.parametrize("other_mass_kg", [0.15, 0.3])
def test_order_of_objects_that_share_a_geometry_does_not_change_their_starts(server, box, other_mass_kg):
    other = server.add_object(mass_kg=other_mass_kg)
    forward, backward = (
        server.run_evaluation(order, 2, policies=["idle"], seed=5) for order in ([box, other], [other, box])
    )
    assert list_seeds(server, forward, box) == list_seeds(server, backward, box)
    assert list_seeds(server, forward, other) == list_seeds(server, backward, other)


def test_row_filter_lists_its_failures_after_a_mass_edit(server, box, disc):
    since = server.run_evaluation([box, disc], 2, policies=["idle"])["created_at"]
    server.request_json("PATCH", f"/v1/objects/{box['id']}", json={"mass_kg": 0.3})
    server.run_evaluation([box], 3, policies=["idle"])
    listed = [
        [
            trial["object_revision"]
            for trial in server.list_items("/v1/trials", **row["filter"], success=False)
        ]
        for row in server.list_items(PATH, since=since)
    ]
    assert listed == [[2, 2, 2, 1, 1], [1, 1]]


def test_trial_runs_on_a_requested_earlier_revision(server, box):
    server.request_json("PATCH", f"/v1/objects/{box['id']}", json={"mass_kg": 0.3})
    assert server.run_trial(box, policy="idle", object_revision=1)["object_revision"] == 1
    assert server.list_items(PATH, object_id=box["id"])[0]["mass_range_kg"] == [0.15, 0.15]


def test_trial_on_a_missing_revision_is_rejected(box, assert_rejected):
    body = {"object_id": box["id"], "object_revision": 2}
    assert_rejected(404, "revision_not_found", "1 to 1, not 2", "POST", "/v1/trials", json=body)


def test_reuse_returns_the_stored_trial_of_the_same_start_only(server, box):
    first, again, other = (server.run_trial(box, policy="idle", seed=seed, reuse=True) for seed in (1, 1, 2))
    assert again == first
    assert server.list_items("/v1/trials", object_id=box["id"]) == [other, first]


def test_rows_of_a_cancelled_evaluation_over_different_objects_are_marked(server, box, disc, block_file):
    evaluation_id = server.run_evaluation([box, disc], 1, wait=0, policies=["idle", "gated"])["id"]
    # The first batch holds both of idle's trials or neither, and gated waits on the disc.
    path = f"/v1/evaluations/{evaluation_id}"
    server.wait_until(
        f"/v1/trials?evaluation_id={evaluation_id}&policy=idle&status=finished",
        lambda page: len(page["items"]) == 2,
    )
    server.request_json("POST", f"{path}/cancel")
    block_file.unlink()
    server.run_trial(box, policy="gated")
    query = {"since": server.request_json("GET", path)["created_at"]}
    assert get_markdown(server, **query).count("not comparable") == 2
    assert "no result on 1 of 2 objects" in get_markdown(server, **query)
    rows = server.list_items(PATH, **query)
    assert [(row["same_objects"], row["unfinished_objects"]) for row in rows] == [(False, 1), (False, 0)]


def test_rows_of_a_complete_evaluation_are_not_marked(server, recaptured_evaluation):
    assert [row["same_objects"] for row in server.list_items(PATH, evaluation_id=recaptured_evaluation)] == [
        True
    ] * 2
    assert "| note |" not in get_markdown(server, evaluation_id=recaptured_evaluation)


def test_row_states_the_range_of_drawn_masses_in_every_format(server):
    large_box = server.add_object(size=(0.185, 0.15, 0.05))
    server.run_trial(large_box, policy="idle")
    query = {"object_id": large_box["id"]}
    [row] = server.list_items(PATH, **query)
    assert (row["mass_range_kg"], row["mass_drawn"]) == (pytest.approx([0.2775, 1.3875]), True)
    [record] = csv.DictReader(io.StringIO(server.get(PATH, params=query | {"format": "csv"}).text))
    assert [float(record["min_mass_kg"]), float(record["max_mass_kg"])] == row["mass_range_kg"]
    assert "| {:.0f}-{:.0f} g (drawn) |".format(*np.multiply(row["mass_range_kg"], 1000)) in get_markdown(
        server, **query
    )


def test_row_states_the_range_of_given_masses(server, box, disc):
    evaluation = server.run_evaluation([box, disc], 1, policies=["idle"])
    assert "| 120-150 g (given) |" in get_markdown(server, evaluation_id=evaluation["id"])


def test_trials_of_simulator_version_2_keep_their_capped_masses(server, execute_sql, open_stream):
    heavy_box = server.add_object(size=(0.3, 0.2, 0.05))
    trial = server.run_trial(heavy_box, policy="idle", overrides={"wall_height_m": 0.123})
    [(setup_id,)] = execute_sql("SELECT setup_id FROM trials WHERE id = ?", trial["id"])
    execute_sql("UPDATE setups SET simulator_version = '2+mujoco-3.0.0' WHERE id = ?", setup_id)
    assert server.list_items(PATH, object_id=heavy_box["id"])[0]["mass_range_kg"] == [0.5, 0.5]
    with open_stream(server, trial["id"]) as messages:
        assert next(messages)["object"]["mass_kg"] == 0.5
