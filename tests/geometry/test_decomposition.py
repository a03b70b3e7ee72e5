import numpy as np
import pytest
import trimesh

from tests.support.shapes import (
    FORK_BOXES_MM,
    L_BOXES_MM,
    compute_signed_distances,
    create_box_mesh,
    create_box_parts,
)
from upend.geometry.decomposition import create_true_shape
from upend.geometry.hull import simplify_hull

GAP_POINT_M = np.array([[0.03, 0.0, 0.0]])
"""Between the fork's prongs, 25 mm from each."""


def create_shape(triangles_m):
    triangles_m = np.array(triangles_m)
    return create_true_shape(triangles_m, simplify_hull(triangles_m.reshape(-1, 3)))


def add_noise(mesh, std_m):
    mesh = mesh.subdivide_to_size(0.004)
    mesh.merge_vertices()
    return (mesh.vertices + np.random.default_rng(0).normal(0, std_m, mesh.vertices.shape))[mesh.faces]


def test_noisy_convex_mesh_is_one_part():
    assert len(create_shape(add_noise(trimesh.creation.box((0.12, 0.08, 0.03)), 0.0003)).parts_m) == 1


@pytest.mark.parametrize(("boxes_mm", "part_count"), [(L_BOXES_MM, 2), (FORK_BOXES_MM, 3)])
def test_union_of_boxes_gets_one_part_per_box(boxes_mm, part_count):
    assert len(create_shape(create_box_mesh(boxes_mm).triangles).parts_m) == part_count


@pytest.mark.parametrize("defect", ["inverted", "mixed_winding", "no_underside", "doubled", "noisy"])
def test_defective_mesh_keeps_its_gap(defect):
    mesh = create_box_mesh(FORK_BOXES_MM)
    is_flipped = np.random.default_rng(0).random((len(mesh.faces), 1, 1)) < 0.5
    triangles_m = {
        "inverted": mesh.triangles[:, ::-1],
        "mixed_winding": np.where(is_flipped, mesh.triangles[:, ::-1], mesh.triangles),
        "no_underside": mesh.triangles[mesh.face_normals[:, 2] > -0.5],
        "doubled": np.concatenate([mesh.triangles, mesh.triangles[:, ::-1]]),
        "noisy": add_noise(mesh, 0.0003),
    }[defect]
    assert compute_signed_distances(GAP_POINT_M, create_shape(triangles_m).parts_m) > 0.02


def test_scan_without_underside_is_solid():
    mesh = create_box_mesh(FORK_BOXES_MM).subdivide_to_size(0.003)
    lifted_centres_m = mesh.triangles_center + 1e-4 * mesh.face_normals
    is_outer = compute_signed_distances(lifted_centres_m, create_box_parts(FORK_BOXES_MM)) > 0
    parts_m = create_shape(mesh.triangles[is_outer & (mesh.face_normals[:, 2] > -0.5)]).parts_m
    assert len(parts_m) <= 4
    assert compute_signed_distances(np.array([[-0.03, 0, -0.01]]), parts_m) < 0


def test_hole_in_thin_plate_stays_open():
    washer = trimesh.creation.annulus(0.025, 0.05, 0.003)
    assert compute_signed_distances(np.zeros((1, 3)), create_shape(washer.triangles).parts_m) > 0.015


def test_sealed_cavity_costs_no_parts():
    outer, inner = trimesh.creation.box((0.12, 0.08, 0.04)), trimesh.creation.box((0.1, 0.06, 0.02))
    shape = create_shape(np.concatenate([outer.triangles, inner.triangles[:, ::-1]]))
    assert len(shape.parts_m) == 1
    assert shape.volume_m3 == pytest.approx(outer.volume - inner.volume)


def test_centre_of_mass_is_that_of_the_mesh():
    mesh = create_box_mesh(L_BOXES_MM)
    assert np.linalg.norm(mesh.center_mass - mesh.convex_hull.center_mass) > 0.002
    assert create_shape(mesh.triangles).centre_of_mass_m == pytest.approx(mesh.center_mass)


def test_open_mesh_has_its_hulls_mass_properties():
    mesh = create_box_mesh(L_BOXES_MM)
    shape = create_shape(mesh.triangles[mesh.face_normals[:, 1] > -0.5])
    assert shape.volume_m3 == pytest.approx(mesh.convex_hull.volume)
    assert shape.centre_of_mass_m == pytest.approx(mesh.convex_hull.center_mass)


def test_mesh_of_degenerate_faces_is_its_hull():
    corners_m = trimesh.creation.box((0.12, 0.08, 0.03)).vertices
    shape = create_shape(np.repeat(corners_m[:, None], 3, axis=1))
    assert (len(shape.parts_m), shape.volume_m3) == (1, pytest.approx(0.12 * 0.08 * 0.03))


def test_decomposition_is_deterministic():
    triangles_m = add_noise(create_box_mesh(FORK_BOXES_MM), 0.0003)
    assert create_shape(triangles_m).to_json() == create_shape(triangles_m).to_json()


@pytest.mark.parametrize("prefix", ["Canon_Pixma_Ink_Cartridge_251", "Krill_Oil", "Shurtape_Gaffers_Tape"])
def test_product_surface_is_within_2_mm(shared, prefix):
    mesh = trimesh.load(next((shared / "products" / "validation").glob(f"{prefix}*")))
    parts_m = create_shape(mesh.triangles).parts_m
    points_m, face_indices = trimesh.sample.sample_surface(mesh, 4000, seed=0)
    lifted_points_m = points_m + 0.002 * mesh.face_normals[face_indices]

    def compute_coverage(parts_m):
        is_covered = compute_signed_distances(points_m, parts_m) <= 0.002
        return np.mean(is_covered & (compute_signed_distances(lifted_points_m, parts_m) > 0))

    assert compute_coverage([mesh.vertices]) < 0.95 <= compute_coverage(parts_m)
