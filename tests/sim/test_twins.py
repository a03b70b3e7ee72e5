"""Twins from depth and from meshes: their shape, their pose, and whether they stand."""

import numpy as np
import pytest
import trimesh
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from upend.errors import InvalidInputError
from upend.geometry.hull import MAX_HULL_VERTEX_COUNT
from upend.perception.io import mesh_files
from upend.sim.camera import render_and_measure
from upend.sim.stability import can_stand
from upend.sim.twins import create_twin_from_measurement, create_twin_from_mesh, create_twin_from_points
from upend.task.irregular import create_bottle, create_loft_vertices
from upend.task.objects import SHAPES, Solid, compute_primitive_volume, sample_primitive

BOX_SIZE_M = (0.12, 0.08, 0.035)
BOTTLE = create_bottle((0.14, 0.06, 0.035), 0.25)


def transform_randomly(points, seed=0):
    return Rotation.random(rng=seed).apply(np.array(points)) + np.array([0.3, -1, 2])


def export_mesh(mesh, mesh_format):
    data = mesh.export(file_type=mesh_format)
    return data.encode() if isinstance(data, str) else data


def measure_end_width(solid, end_sign):
    return np.ptp(solid.vertices[end_sign * solid.vertices[:, 0] > solid.size[0] / 2 - 1e-3, 1])


@pytest.mark.parametrize("shape", SHAPES)
def test_twin_of_measured_primitive_matches_and_stands(shape):
    rng = np.random.default_rng(0)
    for _ in range(6):
        solid = sample_primitive(shape, rng)
        twin = create_twin_from_measurement(render_and_measure(solid, rng), shape, 0.1)
        assert can_stand(solid)
        assert twin.can_stand
        assert (twin.solid.shape, twin.solid.mass) == (shape, 0.1)
        assert twin.solid.up == pytest.approx((1, 0, 0), abs=0.01)
        assert twin.solid.size == pytest.approx(solid.size, abs=0.003)
        if shape != "peg":
            volume_m3 = ConvexHull(twin.solid.vertices).volume
            assert volume_m3 == pytest.approx(
                compute_primitive_volume(shape, solid.size), rel=0.05, abs=np.prod(solid.size[:2]) * 0.002
            )
        if shape != "circle":
            assert measure_end_width(twin.solid, -1) > solid.size[1] - 0.004


@pytest.mark.parametrize("predicted_shape", ["cylinder", "box", "circle"])
def test_twin_of_measured_bottle_keeps_shape_for_any_class(predicted_shape):
    solid = create_twin_from_measurement(render_and_measure(BOTTLE), predicted_shape, None).solid
    assert not solid.is_disc
    assert ConvexHull(solid.vertices).volume == pytest.approx(ConvexHull(BOTTLE.vertices).volume, rel=0.08)
    assert measure_end_width(solid, 1) < 0.55 * measure_end_width(solid, -1)


def test_twin_of_measured_spindle_cannot_stand():
    size = (0.18, 0.04, 0.04)
    spindle = Solid(
        "cylinder",
        size,
        None,
        create_loft_vertices(size, [(0, 0.02, 0.02), (0.4, 1, 1), (0.6, 1, 1), (1, 0.02, 0.02)], 2),
    )
    assert not create_twin_from_measurement(render_and_measure(spindle), "cylinder", None).can_stand


@pytest.mark.parametrize("seed", range(4))
def test_bottle_in_any_pose_lies_flat_with_base_toward_wall(seed):
    twin = create_twin_from_points(transform_randomly(BOTTLE.vertices, seed))
    assert twin.can_stand
    assert twin.solid.size == pytest.approx(BOTTLE.size, abs=1e-4)
    assert measure_end_width(twin.solid, -1) == pytest.approx(0.06, abs=1e-4)


def test_stable_end_is_base_even_if_lighter():
    points = create_loft_vertices(
        (0.15, 0.05, 0.05), [(0, 0.5, 0.5), (0.7, 1, 1), (0.9, 1, 1), (1, 0.01, 0.01)], np.inf
    )
    twin = create_twin_from_points(transform_randomly(points))
    assert twin.can_stand
    assert measure_end_width(twin.solid, -1) > 0.01


def test_up_is_normal_of_slanted_end():
    points = trimesh.creation.box(BOX_SIZE_M).vertices.copy()
    points[:, 0] += np.tan(np.radians(8)) * points[:, 1]
    assert np.degrees(
        np.arccos(create_twin_from_points(transform_randomly(points)).solid.up[0])
    ) == pytest.approx(8, abs=0.3)


def test_marginally_stable_object_cannot_stand():
    assert can_stand(Solid("box", (0.185, 0.05, 0.0185)))
    assert not can_stand(Solid("box", (0.185, 0.05, 0.004)))
    assert not can_stand(Solid("circle", (0.15, 0.15, 0.003)))
    assert not create_twin_from_points(trimesh.creation.capsule(0.1, 0.02).vertices).can_stand


@pytest.mark.parametrize(
    ("create_mesh", "shape"),
    [
        (lambda: trimesh.creation.cylinder(0.045, 0.03), "circle"),
        (lambda: trimesh.creation.cylinder(0.02, 0.12), "cylinder"),
        (lambda: trimesh.creation.cylinder(0.045, 0.03, sections=6), "box"),
        (lambda: trimesh.creation.box((0.09, 0.09, 0.03)), "box"),
    ],
)
def test_only_disc_is_classified_as_circle(create_mesh, shape):
    assert create_twin_from_points(transform_randomly(create_mesh().vertices)).solid.shape == shape


def test_dense_hull_is_reduced_to_vertex_limit_at_same_size():
    solid = create_twin_from_points(trimesh.creation.icosphere(4).vertices * BOX_SIZE_M / 2).solid
    assert len(solid.vertices) == MAX_HULL_VERTEX_COUNT
    assert solid.size == pytest.approx(BOX_SIZE_M, abs=0.002)


@pytest.mark.parametrize("mesh_format", mesh_files.MESH_FORMATS)
def test_open_mesh_in_millimetres_loads_in_every_format(mesh_format):
    box = trimesh.creation.box(BOX_SIZE_M)
    data = export_mesh(trimesh.Trimesh(transform_randomly(box.vertices) * 1000, box.faces[1:]), mesh_format)
    with pytest.raises(InvalidInputError, match="unit=mm"):
        create_twin_from_mesh(data, f"part.{mesh_format}", None, None)
    twin = create_twin_from_mesh(data, f"PART.{mesh_format.upper()}", "mm", 0.2)
    assert twin.can_stand
    assert twin.solid.size == pytest.approx(BOX_SIZE_M, abs=1e-4)


def test_assembly_parts_keep_their_transforms():
    scene = trimesh.Scene()
    for x in (0, 0.06):
        scene.add_geometry(
            trimesh.creation.box((0.06, 0.08, 0.035)),
            transform=trimesh.transformations.translation_matrix((x, 0, 0)),
        )
    assert create_twin_from_mesh(export_mesh(scene, "glb"), "a.glb", None, None).solid.size == pytest.approx(
        BOX_SIZE_M, abs=1e-4
    )


@pytest.mark.parametrize(
    ("data", "name", "unit", "code"),
    [
        (b"ISO-10303-21;", "part.step", None, "not_a_mesh"),
        (b"a note", "part.obj", None, "unreadable_mesh"),
        (b"a note", "part.stl", None, "unreadable_mesh"),
        (b"a note", "part.ply", None, "unreadable_mesh"),
        (b"", "part.glb", None, "unreadable_mesh"),
        (b"", "part.stl", "furlong", "unknown_unit"),
        (b"v 0 0 0\nv .1 0 0\nv .1 .1 0\nv 0 .1 0\nf 1 2 3 4\n", "part.obj", None, "flat_mesh"),
        (b"v 0 0 0\nv .1 0 0\nv .1 .1 0\nv 0 .1 nan\nf 1 2 3 4\n", "part.obj", None, "unreadable_mesh"),
    ],
)
def test_invalid_mesh_file_gives_error_code(data, name, unit, code):
    with pytest.raises(InvalidInputError) as caught:
        create_twin_from_mesh(data, name, unit, None)
    assert caught.value.code == code
