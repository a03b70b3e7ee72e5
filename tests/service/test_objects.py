"""Object registration, revisions and deletion, on both databases."""

import json

import cv2
import numpy as np
import pytest
import trimesh

BOX = {"shape": "box", "size_m": [0.12, 0.08, 0.035]}


@pytest.fixture
def server(each_server):
    return each_server


def make_box_stl(*extents):
    return {"mesh": ("part.stl", trimesh.creation.box(extents).export(file_type="stl"))}


def test_features_route_measures_sample_without_storing(server, sample_files, execute_sql):
    before = execute_sql("SELECT count(*) FROM objects")
    features = server.request_json("POST", "/v1/features", files=sample_files)
    assert features["size_m"] == pytest.approx(BOX["size_m"], abs=0.004)
    assert features["shape"] == "box"
    assert sum(features["shape_probabilities"].values()) == pytest.approx(1)
    assert len(features["feature"]) == len(features["feature_std"]) > 0
    assert features["in_range"]
    assert execute_sql("SELECT count(*) FROM objects") == before


def test_intrinsics_fields_equal_camera_file(server, sample_files):
    camera = json.loads(sample_files["camera"][1])
    fields = {name: camera[name] for name in ("fx", "fy", "cx", "cy")} | {"depth_scale": 0.001}
    by_fields = server.request_json(
        "POST", "/v1/features", files={"depth": sample_files["depth"]}, data=fields
    )
    assert by_fields == server.request_json("POST", "/v1/features", files=sample_files)


def test_depth_upload_creates_twin_with_image_features(server, sample_files):
    response = server.post("/v1/objects/from-depth", files=sample_files, data={"mass_kg": 0.2})
    twin = response.json()
    assert response.status_code == 201
    assert (twin["name"], twin["mass_kg"], twin["can_stand"]) == ("box.png", 0.2, True)
    assert twin["features"] == server.request_json("POST", "/v1/features", files=sample_files)
    assert np.ptp(twin["vertices_m"], axis=0) == pytest.approx(twin["size_m"])
    assert server.request_json("GET", f"/v1/objects/{twin['id']}") == twin
    preview = server.get(f"/v1/objects/{twin['id']}/preview.png")
    assert preview.headers["content-type"] == "image/png"
    assert cv2.imdecode(np.frombuffer(preview.content, np.uint8), cv2.IMREAD_COLOR).std() > 10


def test_millimetre_mesh_is_scaled_and_laid_flat(server):
    twin = server.request_json(
        "POST", "/v1/objects/from-mesh", files=make_box_stl(30, 120, 70), data={"unit": "mm"}
    )
    assert twin["size_m"] == pytest.approx([0.12, 0.07, 0.03], abs=1e-4)
    assert server.run_trial(twin)["status"] == "finished"


def test_unstable_object_is_stored_but_rejects_trials(server, assert_rejected):
    points = np.diag([0.07, 0.02, 0.012])
    spindle = trimesh.convex.convex_hull(np.vstack([points, -points]))
    twin = server.request_json(
        "POST", "/v1/objects/from-mesh", files={"mesh": ("a.stl", spindle.export(file_type="stl"))}
    )
    assert twin["can_stand"] is False
    assert_rejected(422, "cannot_stand", "cannot stand", "POST", "/v1/trials", json={"object_id": twin["id"]})
    body = {"object_ids": [twin["id"]], "trials_per_object": 1}
    assert_rejected(422, "cannot_stand", twin["id"], "POST", "/v1/evaluations", json=body)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"size_m": [0.12, -0.08, 0.03]}, "size_m[1]: -0.08 is outside"),
        ({"size_m": [120, 80, 30]}, "not millimetres"),
        ({"size_m": [0.12, float("nan"), 0.03]}, "finite"),
        ({"size_m": [0.12, True, 0.03]}, "size_m[1]"),
        ({"size_m": [0.12, 0.08]}, "size_m[2]"),
        ({"size_m": [0.08, 0.12, 0.03]}, "swap length and width"),
        ({"shape": "circle"}, "diameter"),
        ({"shape": "cylinder"}, "width equals its height"),
        ({"shape": "sphere"}, "'cylinder'"),
        ({"mass_kg": 150}, "not grams"),
        ({"mass": 0.1}, "mass: unknown field"),
        ({"name": "a\0b"}, "control characters"),
        ({"name": "\ud800"}, "name"),
    ],
)
def test_create_rejects_invalid_size(assert_rejected, fields, cause):
    request = {"content": json.dumps(BOX | fields), "headers": {"Content-Type": "application/json"}}
    assert_rejected(422, "invalid_request", cause, "POST", "/v1/objects", **request)


@pytest.mark.parametrize("size_m", [(0.1, 0.05, 0.003), (0.4, 0.4, 0.008)])
def test_create_measures_thin_object(server, size_m):
    features = server.add_object(size=size_m)["features"]
    assert features["size_m"] == pytest.approx(size_m, rel=0.02, abs=0.001)


@pytest.mark.parametrize("path", ["/v1/features", "/v1/objects/from-depth"])
def test_upload_rejects_invalid_form(assert_rejected, sample_files, path):
    assert_rejected(
        422, "not_depth", "notes.txt", "POST", path, files=sample_files | {"depth": ("notes.txt", b"hello")}
    )
    assert_rejected(422, "missing_intrinsics", "fx", "POST", path, files={"depth": sample_files["depth"]})
    assert_rejected(
        422,
        "invalid_request",
        "depth: Field required",
        "POST",
        path,
        files={"camera": sample_files["camera"]},
    )
    assert_rejected(
        422, "invalid_request", "scale: unknown field", "POST", path, files=sample_files, data={"scale": 1}
    )
    assert_rejected(
        422, "invalid_request", "x0,y0,x1,y1", "POST", path, files=sample_files, data={"roi": "1,2,3"}
    )
    assert_rejected(
        422, "invalid_request", "finite", "POST", path, files=sample_files, data={"depth_scale": "inf"}
    )
    assert_rejected(422, "invalid_request", "depth=@FILE", "POST", path, data={"depth": "box.png"})
    wrong_unit = {"files": sample_files, "data": {"depth_scale": 0.01}}
    assert (
        assert_rejected(422, "implausible_distance", "depth_scale", "POST", path, **wrong_unit)["depth_scale"]
        == 0.001
    )


def test_only_mass_change_creates_revision(server, sample_files):
    twin = server.request_json(
        "POST", "/v1/objects/from-depth", files=sample_files, data={"roi": "0,0,848,480"}
    )
    path = f"/v1/objects/{twin['id']}"
    assert server.request_json("PATCH", path, json={"name": "tea"}) == twin | {"name": "tea"}
    heavy = server.request_json("PATCH", path, json={"mass_kg": 3})
    assert (heavy["revision"], heavy["features"]["in_range"]) == (2, False)
    assert heavy["features"]["feature"] == twin["features"]["feature"]
    assert server.request_json("PATCH", path, json={"mass_kg": 3}) == heavy
    assert server.request_json("PATCH", path, json={"mass_kg": None}) == twin | {"name": "tea", "revision": 3}


def test_object_lists_its_convex_parts(server):
    peg = server.add_object("peg", (0.12, 0.03, 0.03))
    head_m, shaft_m = np.array(peg["parts_m"][0]), np.array(peg["parts_m"][1])
    assert (head_m.min(axis=0), head_m.max(axis=0)) == (
        pytest.approx([-0.06, -0.015, -0.015]),
        pytest.approx([0, 0.015, 0.015]),
    )
    assert np.ptp(shaft_m, axis=0) == pytest.approx([0.06, 0.021, 0.021])


def test_delete_erases_unused_object_and_upload(server, sample_files, assert_rejected, execute_sql):
    twin = server.request_json("POST", "/v1/objects/from-depth", files=sample_files)
    assert server.delete(f"/v1/objects/{twin['id']}").status_code == 204
    assert_rejected(404, "object_not_found", twin["id"], "GET", f"/v1/objects/{twin['id']}")
    assert not execute_sql("SELECT 1 FROM uploads WHERE object_id = ?", twin["id"])


def test_delete_archives_object_with_trials(server, box, assert_rejected):
    trial = server.run_trial(box)
    assert server.delete(f"/v1/objects/{box['id']}").status_code == 204
    assert box["id"] not in [item["id"] for item in server.list_items("/v1/objects")]
    assert server.list_items("/v1/objects", archived=True)[0]["id"] == box["id"]
    assert server.request_json("GET", f"/v1/trials/{trial['id']}") == trial
    assert_rejected(409, "object_archived", "archived", "POST", "/v1/trials", json={"object_id": box["id"]})


def test_repeated_upload_with_idempotency_key_creates_one_object(server, assert_rejected):
    path, key = "/v1/objects/from-mesh", {"Idempotency-Key": "part-7"}
    first, second = (
        server.request_json("POST", path, files=make_box_stl(0.1, 0.05, 0.03), headers=key) for _ in range(2)
    )
    assert first == second
    assert_rejected(
        422,
        "idempotency_key_reused",
        first["id"],
        "POST",
        path,
        files=make_box_stl(0.1, 0.06, 0.03),
        headers=key,
    )


def test_object_without_mass_reports_sampled_range(server):
    added = server.add_object(size=(0.185, 0.15, 0.05))
    assert added["mass_range_kg"] == pytest.approx([0.2775, 1.3875])
    assert not added["features"]["in_range"]
    assert any("278-1388 g" in warning for warning in added["features"]["warnings"])
