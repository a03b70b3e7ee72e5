"""Single trials: submission, streaming, cancellation and listing."""

import csv
import io

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus

OUTCOME_FIELDS = ("status", "success", "failure_reason", "final_tilt_deg", "steps", "peak_force_n")


def get_frames(server, trial):
    return server.request_json("GET", f"/v1/trials/{trial['id']}/trajectory")["frames"]


def test_default_policy_stands_sample_upright(server, sample_files):
    twin = server.request_json("POST", "/v1/objects/from-depth", files=sample_files)
    response = server.post("/v1/trials?wait=300", json={"object_id": twin["id"], "seed": 0})
    trial, skills = response.json(), server.request_json("GET", "/v1/skills")
    assert (response.status_code, response.headers["location"]) == (200, f"/v1/trials/{trial['id']}")
    assert (trial["status"], trial["success"], trial["score"]) == ("finished", True, 1)
    assert (trial["policy"], trial["bundle"]) == (skills["default_policy"], skills["bundle"])
    assert trial["cell_kind"] == "simulated"
    frames = get_frames(server, trial)
    assert [frame["step"] for frame in frames] == list(range(len(frames)))
    assert [frame["skill"] for frame in frames][-18:] == ["withdraw"] * 8 + ["hold"] * 10
    w, x, y, z = frames[-1]["object_pose"][3:]
    assert 2 * (x * z - w * y) > np.cos(np.radians(6))  # its x axis points up


def test_recorded_seed_reproduces_trial(server, box):
    first, other = server.run_trial(box), server.run_trial(box)
    repeated = server.run_trial(box, seed=first["seed"])
    assert get_frames(server, repeated) == get_frames(server, first) != get_frames(server, other)


def test_csv_matches_json_frames(server, box):
    trial = server.run_trial(box)
    rows = list(
        csv.DictReader(io.StringIO(server.get(f"/v1/trials/{trial['id']}/trajectory?format=csv").text))
    )
    for row, frame in zip(rows, get_frames(server, trial), strict=True):
        assert (int(row["step"]), row["skill"]) == (frame["step"], frame["skill"])
        assert float(row["gripper_qz"]) == frame["gripper_pose"][6]
        assert float(row["force_x_n"]) == frame["force_n"][0]
        assert float(row["action_pitch"]) == frame["action"][3]


def test_stored_pivot_takes_at_most_8_kb_per_45_frames(server, box, execute_sql):
    trial = server.run_trial(box, seed=1)
    [(size,)] = execute_sql(
        "SELECT length(data) FROM trajectories JOIN trials ON seq = trial_seq WHERE id = ?", trial["id"]
    )
    assert size * 45 / len(get_frames(server, trial)) <= 8000


def test_finished_trial_streams_from_any_step(server, box, open_stream):
    trial = server.run_trial(box)
    with open_stream(server, trial["id"], "?from_step=5") as messages:
        scene, *frames, end = messages
    assert (scene["type"], scene["object"]["size_m"]) == ("scene", box["size_m"])
    assert frames == [{"type": "frame"} | frame for frame in get_frames(server, trial)[5:]]
    assert end == {"type": "end", "trial": trial}


def test_realtime_trial_streams_live_and_equals_unpaced_trial(server, box, open_stream):
    response = server.post("/v1/trials", json={"object_id": box["id"], "policy": "idle", "realtime": True})
    paced = response.json()
    assert (response.status_code, paced["success"]) == (202, None)
    with open_stream(server, paced["id"]) as messages, open_stream(server, paced["id"]) as second_viewer:
        early = [next(messages), next(messages)]
        assert server.request_json("GET", f"/v1/trials/{paced['id']}")["status"] == "running"
        unpaced = server.run_trial(box, policy="idle", seed=paced["seed"])
        _, *frames, end = all_messages = [*early, *messages]
        assert list(second_viewer) == all_messages
    assert frames == [{"type": "frame"} | frame for frame in get_frames(server, unpaced)]
    assert get_frames(server, paced) == get_frames(server, unpaced)
    assert [end["trial"][name] for name in OUTCOME_FIELDS] == [unpaced[name] for name in OUTCOME_FIELDS]


def test_cancel_keeps_frames_of_realtime_trial(server, box, open_stream):
    trial = server.run_trial(box, wait=0, realtime=True, overrides={"pace": 5})
    with open_stream(server, trial["id"]) as messages:
        _, first = next(messages), next(messages)
        assert server.request_json("POST", f"/v1/trials/{trial['id']}/cancel")["status"] == "cancelled"
        *frames, end = first, *messages
    assert (end["trial"]["status"], end["trial"]["success"]) == ("cancelled", None)
    assert [{"type": "frame"} | frame for frame in get_frames(server, trial)] == frames
    assert frames[-1]["skill"] == "pivot"


def test_cancel_leaves_ended_trial_unchanged(server, box):
    trial = server.run_trial(box)
    assert server.request_json("POST", f"/v1/trials/{trial['id']}/cancel") == trial


def test_overrides_reach_simulator(server, box, open_stream):
    overrides = {
        "wall_height_m": 0.08,
        "table_friction": 0.3,
        "wall_friction": 0.35,
        "finger_friction": 0.9,
        "stiffness_n_per_m": 4000,
        "finger_size_m": [0.022, 0.007, 0.06],
        "pace": 2,
    }
    trial = server.run_trial(box, overrides=overrides)
    assert trial["overrides"] == overrides
    with open_stream(server, trial["id"]) as messages:
        scene, _, second, *_ = messages
    assert (scene["wall"], scene["table"]) == ({"height_m": 0.08, "friction": 0.35}, {"friction": 0.3})
    gripper = scene["gripper"]
    assert (gripper["friction"], gripper["finger_size_m"]) == (0.9, overrides["finger_size_m"])
    assert (gripper["stiffness_n_per_m"], second["t"]) == pytest.approx((4000, 0.2))


def test_idempotency_key_creates_one_trial(server, box, assert_rejected):
    request = {"json": {"object_id": box["id"]}, "headers": {"Idempotency-Key": "once"}}
    first, second = (server.request_json("POST", "/v1/trials?wait=300", **request) for _ in range(2))
    assert [first] == [second] == server.list_items("/v1/trials", object_id=box["id"])
    request["json"]["seed"] = 1
    assert_rejected(422, "idempotency_key_reused", first["id"], "POST", "/v1/trials", **request)


def test_list_applies_filters(server, box):
    trials = [server.run_trial(box, policy=policy, seed=3) for policy in ("idle", "scripted", "idle")]
    scope = {"object_id": box["id"]}
    assert server.list_items("/v1/trials", **scope, success=False, policy="idle") == [trials[2], trials[0]]
    assert server.list_items("/v1/trials", **scope, status="queued") == []
    assert server.list_items(
        "/v1/trials", **scope, since=trials[1]["created_at"], until=trials[2]["created_at"]
    ) == [trials[1]]


def test_cursor_is_stable_when_trials_are_added(server, box):
    trials = [server.run_trial(box, policy="idle") for _ in range(3)]
    scope = {"object_id": box["id"]}
    first = server.request_json("GET", "/v1/trials", params={**scope, "limit": 2})
    server.run_trial(box)
    last = server.request_json(
        "GET", "/v1/trials", params={**scope, "limit": 1, "cursor": first["next_cursor"]}
    )
    assert (first["items"] + last["items"], last["next_cursor"]) == (trials[::-1], None)


@pytest.mark.parametrize(
    ("fields", "status", "code", "cause"),
    [
        ({"object_id": "obj_1"}, 404, "object_not_found", "obj_1"),
        ({"policy": "best"}, 422, "unknown_policy", "scripted"),
        ({"cell": "ur5"}, 422, "unknown_cell", "sim"),
        ({"task": "juggle"}, 422, "unknown_task", "pivot"),
        ({"conditions": "wet"}, 422, "unknown_conditions", "nominal, rough"),
        ({"transitions": "learned"}, 422, "unknown_transitions", "Leave transitions out"),
        ({"tracker": "apriltag"}, 422, "unknown_tracker", "Leave tracker out"),
        ({"seed": 2**53}, 422, "invalid_request", "seed"),
        ({"overrides": {"stiffness_n_per_m": 12}}, 422, "invalid_request", "1 N/mm is 1000"),
        ({"overrides": {"gravity": 1.6}}, 422, "invalid_request", "overrides.gravity: unknown field"),
    ],
)
def test_submit_rejects_invalid_trial(box, assert_rejected, fields, status, code, cause):
    assert_rejected(status, code, cause, "POST", "/v1/trials", json={"object_id": box["id"], **fields})


@pytest.mark.parametrize(("query", "code"), [("", "trial_not_found"), ("?from=2", "invalid_request")])
def test_stream_rejects_invalid_request(server, open_stream, query, code):
    with pytest.raises(InvalidStatus) as rejection, open_stream(server, "trial_1", query):
        pass
    assert code in rejection.value.response.body.decode()
