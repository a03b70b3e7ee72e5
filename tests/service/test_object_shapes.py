"""The true shapes and sides of stored objects, including those that 0.1.0 stored."""

import gzip
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trimesh
from sqlalchemy import select, update

from tests.support.shapes import (
    FORK_BOXES_MM,
    L_BOXES_MM,
    compute_signed_distances,
    create_box_mesh,
    create_box_solid,
)
from upend.perception.io.mesh_files import read_mesh
from upend.service.objects.features import fetch_upgraded_objects, get_oriented_objects
from upend.service.objects.upload_pool import UploadPool
from upend.service.objects.upload_tasks import orient_image
from upend.service.settings import Settings
from upend.service.trials.planning import store_suite_objects
from upend.sim.camera import render_and_measure
from upend.sim.sides import find_sides
from upend.sim.twins import create_twin_from_measurement, create_twin_from_points
from upend.skills.bundle import Bundle
from upend.store import objects, tables
from upend.store.database import open_database
from upend.store.geometry import compute_geometry_hash
from upend.task.sides import orient_solid, turn_solid

RELEASED_DATABASE_PATH = Path(__file__).parents[1] / "store/stored/0001.db.gz"


@pytest.fixture
def server(sqlite_server):
    return sqlite_server


@pytest.fixture(scope="module")
def bundle():
    return Bundle.load()


@pytest.fixture(scope="module")
def upload_pool():
    pool = UploadPool(Settings())
    yield pool
    pool.close()


@pytest.fixture
def released_database(tmp_path):
    path = tmp_path / "upend.db"
    path.write_bytes(gzip.decompress(RELEASED_DATABASE_PATH.read_bytes()))
    with open_database(f"sqlite:///{path}") as database:
        yield database


def register_mesh(server, data):
    return server.request_json(
        "POST",
        "/v1/objects/from-mesh",
        files={"mesh": ("part.stl", data)},
        data={"unit": "m", "mass_kg": 0.1},
    )


def test_box_has_four_described_sides(server):
    sides = server.add_object(size=(0.12, 0.08, 0.035))["sides"]
    assert [(side["side"], side["toward_wall"], side["description"]) for side in sides] == [
        (0, [-1, 0, 0], "the 80 x 35 mm end at -x"),
        (1, [1, 0, 0], "the 80 x 35 mm end at +x"),
        (2, [0, -1, 0], "the 120 x 35 mm long edge at -y"),
        (3, [0, 1, 0], "the 120 x 35 mm long edge at +y"),
    ]
    assert [side["standing_height_m"] for side in sides] == pytest.approx([0.12, 0.12, 0.08, 0.08])


def test_object_that_stands_only_on_long_edges_can_stand(server):
    slat = server.add_object(size=(0.39, 0.05, 0.01))
    assert slat["can_stand"]
    assert [side["standing_height_m"] for side in slat["sides"]] == pytest.approx([0.05, 0.05])


def test_h_bracket_is_simulated_with_its_gaps(server, shared, open_stream):
    bracket = register_mesh(server, (shared / "cases/h_bracket.stl").read_bytes())
    trial = server.run_trial(bracket)
    with open_stream(server, trial["id"]) as messages:
        scene, *_ = messages
    gap_points_m = np.array([[-0.45, 0, 0], [0.45, 0, 0]]) * bracket["size_m"]
    for parts_m in (bracket["parts_m"], [part["vertices_m"] for part in scene["object"]["parts"]]):
        assert compute_signed_distances(gap_points_m, parts_m).min() > 0.005


def test_long_mesh_has_no_camera_warning(server):
    data = create_box_mesh([((0, 0, 0), (400, 100, 30))]).export(file_type="stl")
    features = register_mesh(server, data)["features"]
    assert features["size_m"] == pytest.approx([0.4, 0.1, 0.03], abs=0.005)
    assert [warning for warning in features["warnings"] if "success was measured" not in warning] == []


def test_mesh_features_are_in_frame_of_twin(server):
    # The bulkier end is a point on which it cannot stand, so the twin has it at +x, unlike the pipeline.
    wedge_mm = [(x, y, z) for x, z in ((-60, 0), (-60, 25), (30, 0), (30, 40)) for y in (-30, 30)]
    mesh = trimesh.convex.convex_hull(np.array([*wedge_mm, (45, 0, 38)]) / 1000)
    wedge = register_mesh(server, mesh.export(file_type="stl"))
    vertices_m = np.array(wedge["vertices_m"])
    assert vertices_m[vertices_m[:, 2].argmax(), 0] > 0
    assert np.argmax(wedge["features"]["height_profile_m"]) > 4


@pytest.mark.parametrize("twin_yaw_rad", [0, np.pi])
def test_depth_measurements_are_in_frames_of_sides(twin_yaw_rad):
    measurement = render_and_measure(create_box_solid(L_BOXES_MM))
    solid = turn_solid(create_twin_from_measurement(measurement, "box", None).solid, twin_yaw_rad)
    measured = orient_image(solid, find_sides(solid), measurement)
    assert len(measured.sides) >= 3
    for side, side_measurement in zip(measured.sides, measured.side_measurements, strict=True):
        heights_m = side_measurement.top_heights
        row_count, column_count = heights_m.shape
        rows, columns = (np.indices(heights_m.shape) * heights_m).sum(axis=(1, 2)) / heights_m.sum() + 0.5
        centroid_m = np.multiply(
            (columns / column_count - 0.5, rows / row_count - 0.5), side_measurement.size[:2]
        )
        assert centroid_m == pytest.approx(orient_solid(measured.solid, side).centre_of_mass_m[:2], abs=0.005)


def test_released_objects_gain_sides_with_features(released_database, bundle, upload_pool):
    with released_database.begin_read() as db:
        object_ids = db.scalars(select(tables.objects.c.id)).all()
        old_rows = objects.fetch_objects(db, object_ids, bundle.hash)
    rows = fetch_upgraded_objects(released_database, bundle, object_ids, upload_pool)
    assert {row.source for row in rows} == {"size", "depth", "mesh"}
    for old_row, row in zip(old_rows, rows, strict=True):
        assert (row.vertices_m, row.up, row.revision) == (old_row.vertices_m, old_row.up, old_row.revision)
        oriented = get_oriented_objects(released_database, bundle, row, upload_pool)
        assert len(oriented) == 4
        for solid, features in oriented:
            assert features.size_m == pytest.approx(solid.size, abs=0.004)


def test_released_concave_mesh_gains_parts_and_stability(released_database, bundle, upload_pool):
    data = create_box_mesh(L_BOXES_MM).export(file_type="stl")
    hull = create_twin_from_points(read_mesh(data, "step.stl", "m").vertices).solid
    with released_database.begin_write() as db:
        objects.insert_object(db, "step", hull, name="step", source="mesh", can_stand=False)
        objects.insert_upload(db, "step", data, None, {"filename": "step.stl", "unit": "m"})
    [row] = fetch_upgraded_objects(released_database, bundle, ["step"], upload_pool)
    assert row.can_stand
    assert (
        compute_signed_distances(np.array([[0, 0, 0.002]]), objects.to_solid(row).true_shape.parts_m) > 0.008
    )
    assert len(objects.to_hull_solid(row).parts) == 1


def test_released_object_with_unreadable_upload_keeps_its_hull(released_database, bundle, upload_pool):
    with released_database.begin_write() as db:
        db.execute(update(tables.uploads).values(data=b"unreadable"))
        object_ids = db.scalars(select(tables.objects.c.id).where(tables.objects.c.source == "mesh")).all()
    [row] = fetch_upgraded_objects(released_database, bundle, object_ids, upload_pool)
    assert (row.true_shape, len(row.sides)) == (None, 4)


def test_suite_object_has_only_its_released_end(released_database, bundle, upload_pool):
    with released_database.begin_write() as db:
        object_id = store_suite_objects(db, "bench")[0]
        row = objects.fetch_object(db, object_id, bundle.hash)
    [(solid, _)] = get_oriented_objects(released_database, bundle, row, upload_pool)
    assert (list(solid.size), list(solid.up)) == (row.size_m, row.up)


def test_concave_object_is_not_a_copy_of_its_hull():
    fork = create_box_solid(FORK_BOXES_MM)
    assert compute_geometry_hash(fork) != compute_geometry_hash(replace(fork, true_shape=None))
