from dataclasses import replace

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from tests.support.shapes import (
    FORK_BOXES_MM,
    L_BOXES_MM,
    compute_signed_distances,
    create_box_mesh,
    create_box_solid,
)
from upend.emulator.camera.renderer import Renderer
from upend.geometry.true_shape import TrueShape
from upend.perception.io.mesh_files import read_mesh
from upend.perception.tracking.rig import Rig
from upend.sim.camera import CameraViewpoint, render_and_measure, render_depth
from upend.sim.cell import SimCell, seeded_start
from upend.sim.env import PivotVectorEnv
from upend.sim.stability import can_stand
from upend.sim.twins import (
    create_twin_from_measurement,
    create_twin_from_mesh,
    create_twin_from_points,
    create_twin_from_shape,
    restore_shape_from_measurement,
    restore_shape_from_mesh,
)
from upend.task.conditions import NOMINAL, ROUGH
from upend.task.objects import Solid, get_mass_range_kg, sample_primitive

BOX = Solid("box", (0.12, 0.08, 0.03), 0.1)
FORK = create_box_solid(FORK_BOXES_MM)
STEP = create_box_solid(L_BOXES_MM)
SLICED_BOX = create_box_solid([((x, -40, -15), (x + 20, 40, 15)) for x in range(-60, 60, 20)])
PUSH = (-0.3, 0, 0, 0, -1)


def create_cell(starts):
    cell = SimCell(len(starts))
    cell.place(np.arange(len(starts)), starts)
    return cell


def repeat_action(cell, action, step_count):
    env_count = len(cell.models)
    for _ in range(step_count):
        cell.apply_actions(np.arange(env_count), np.tile(action, (env_count, 1)), np.ones(env_count, bool))


def create_square_start(solid, **changes):
    """The object is square to the wall and 1 mm from it, and the fingertip is on its centre line."""
    start, rng = seeded_start(solid, NOMINAL, 0)
    length_m, _, height_m = solid.size
    position_m, fingertip_m = (length_m / 2 + 0.001, 0, height_m / 2), (length_m + 0.02, 0, 0.012)
    start = replace(start, object_position_m=position_m, yaw_rad=0.0, fingertip_position_m=fingertip_m)
    return replace(start, **changes), rng


def measure_finger_entry(solid):
    """Push toward the wall, and return how far the fingertip gets past the object's far end."""
    cell = create_cell([create_square_start(solid)])
    repeat_action(cell, PUSH, 25)
    return cell.readout.object_pose[0, 0] + solid.size[0] / 2 - cell.readout.gripper_pose[0, 0]


def export_in_random_pose(mesh, seed):
    vertices_m = Rotation.random(rng=seed).apply(np.array(mesh.vertices)) + np.array([0.3, -1, 2])
    return trimesh.Trimesh(vertices_m, mesh.faces, process=False).export(file_type="stl")


def test_finger_enters_gap_of_h_bracket(shared):
    solid = create_twin_from_mesh((shared / "cases/h_bracket.stl").read_bytes(), "h.stl", "m", 0.1).solid
    assert measure_finger_entry(replace(solid, true_shape=None)) < 0.002
    assert measure_finger_entry(solid) > 0.02


def test_parts_stop_finger_and_wall_stops_parts():
    cell = create_cell([create_square_start(SLICED_BOX)])
    repeat_action(cell, PUSH, 25)
    assert cell.readout.object_pose[0, 0] == pytest.approx(0.06, abs=0.0005)
    assert cell.readout.force_n[0, 0] == pytest.approx(7.5, abs=0.5)


@pytest.mark.parametrize(("finger_friction", "is_lifted"), [(1.0, True), (0.02, False)])
def test_parts_take_finger_friction(finger_friction, is_lifted):
    cell = create_cell([create_square_start(SLICED_BOX, finger_friction=finger_friction, wall_friction=0.3)])
    repeat_action(cell, PUSH, 10)
    repeat_action(cell, (-0.3, 0, 0.15, 0, -1), 8)
    assert (cell.readout.tilt_rad[0] < np.radians(87)) == is_lifted


def test_trial_is_identical_alone_and_in_mixed_batch():
    solids = [FORK, BOX, SLICED_BOX, STEP]
    cells = [create_cell([seeded_start(solid, ROUGH, seed)]) for seed, solid in enumerate(solids)]
    mixed = create_cell([seeded_start(solid, ROUGH, seed) for seed, solid in enumerate(solids)])
    for cell in (*cells, mixed):
        repeat_action(cell, (-0.4, 0, 0.05, 0, -1), 25)
    assert mixed.readout.touched_gripper.all()
    np.testing.assert_array_equal(mixed.batch.state, np.concatenate([cell.batch.state for cell in cells]))


def test_reset_to_another_layout_leaves_no_trace():
    reused = create_cell([seeded_start(FORK, NOMINAL, 0), seeded_start(BOX, NOMINAL, 1)])
    repeat_action(reused, PUSH, 15)
    reused.place(np.arange(2), [seeded_start(BOX, NOMINAL, 2), seeded_start(STEP, NOMINAL, 3)])
    fresh = create_cell([seeded_start(BOX, NOMINAL, 2), seeded_start(STEP, NOMINAL, 3)])
    for cell in (reused, fresh):
        repeat_action(cell, PUSH, 15)
    np.testing.assert_array_equal(reused.batch.state, fresh.batch.state)


def test_instability_in_parts_layout_faults_only_its_trial():
    cell = create_cell([seeded_start(solid, NOMINAL, 0) for solid in (BOX, FORK, STEP)])
    cell.batch.bind("qvel")[1, -1] = 1e12
    repeat_action(cell, PUSH, 1)
    assert cell.readout.fault.tolist() == ["", "unstable", ""]


def test_vector_env_mixes_parts_and_primitives():
    env = PivotVectorEnv(12, [FORK, BOX, SLICED_BOX], threads=1)
    _, info = env.reset(seed=0)
    observation, _, terminated, _, _ = env.step(np.zeros((12, 4)))
    assert set(info["object_index"]) == {0, 1, 2}
    assert not terminated.any()
    assert observation[:, 2] == pytest.approx(0.015, abs=0.004)


def test_part_may_list_repeated_and_collinear_points():
    first, *others = FORK.true_shape.parts_m
    parts_m = [np.vstack([first[0], first[0], first[:2].mean(axis=0), first[1:]]), *others]
    assert measure_finger_entry(replace(FORK, true_shape=TrueShape.from_parts(parts_m))) > 0.02


def test_model_has_true_centre_of_mass():
    body = create_cell([seeded_start(STEP, NOMINAL, 0)]).models[0].body("object")
    assert body.ipos == pytest.approx(create_box_mesh(L_BOXES_MM).center_mass)


def test_drawn_mass_follows_true_volume():
    solid, volume_m3 = replace(STEP, mass=None), create_box_mesh(L_BOXES_MM).volume
    assert get_mass_range_kg(solid) == pytest.approx((200 * volume_m3, 1000 * volume_m3))
    assert max(seeded_start(solid, NOMINAL, seed)[0].mass_kg for seed in range(30)) <= 1000 * volume_m3


def test_stability_follows_true_centre_of_mass():
    # The block on the far end moves the centre of mass too near the edge of the foot on the -x end.
    solid = create_box_solid(
        [
            ((-60, -40, -20), (-58, 8, 20)),
            ((-58, -40, -20), (30, -38, 20)),
            ((30, -40, -20), (60, 40, 20)),
        ]
    )
    assert can_stand(replace(solid, true_shape=None))
    assert not can_stand(solid)


def test_depth_camera_sees_table_through_gap():
    viewpoint = CameraViewpoint(0.4, object_offset_m=(-0.03, 0.0))
    depth_m, _ = render_depth(FORK, viewpoint, np.random.default_rng(0))
    assert np.median(depth_m[235:245, 419:429]) == pytest.approx(0.4, abs=0.002)


def test_emulated_camera_sees_through_gap():
    def render_cell_depth(solid):
        cell = create_cell([create_square_start(solid, fingertip_position_m=(0.5, 0, 0.3))])
        return Renderer(cell.models[0], Rig()).render(cell.batch.bind("qpos")[0], 0.0).depth

    parts_depth_m, hull_depth_m = map(render_cell_depth, (FORK, replace(FORK, true_shape=None)))
    is_valid = (parts_depth_m > 0) & (hull_depth_m > 0)
    assert np.count_nonzero(is_valid & (parts_depth_m - hull_depth_m > 0.015)) > 500


@pytest.mark.parametrize("seed", range(3))
def test_mesh_twin_has_true_shape_in_object_frame(seed):
    mesh = create_box_mesh(L_BOXES_MM)
    solid = create_twin_from_mesh(export_in_random_pose(mesh, seed), "step.stl", "m", None).solid
    assert solid.centre_of_mass_m == pytest.approx(mesh.center_mass, abs=1e-5)
    assert compute_signed_distances(np.array([[0, 0, 0.002]]), solid.true_shape.parts_m) > 0.008


def test_twin_of_parts_moves_them_to_object_frame():
    rotation = Rotation.random(rng=0).as_matrix()
    solid = create_twin_from_shape(STEP.true_shape.transform(rotation, (0.3, -1, 2))).solid
    assert solid.centre_of_mass_m == pytest.approx(STEP.centre_of_mass_m, abs=1e-5)
    assert compute_signed_distances(solid.vertices, solid.true_shape.parts_m).max() < 1e-9


def test_mesh_twin_lies_with_true_centre_of_mass_lowest():
    tray = create_box_mesh(
        [((-60, -40, 10), (60, 40, 20)), ((-60, -40, -20), (-57, 40, 10)), ((57, -40, -20), (60, 40, 10))]
    )
    for seed in range(3):
        solid = create_twin_from_mesh(export_in_random_pose(tray, seed), "tray.stl", "m", None).solid
        assert solid.centre_of_mass_m[2] == pytest.approx(-tray.center_mass[2], abs=1e-5)


def test_depth_twin_keeps_seen_gap():
    solid = create_twin_from_measurement(render_and_measure(FORK), "box", None).solid
    assert solid.volume_m3 == pytest.approx(FORK.volume_m3, rel=0.12)
    gap_points_m = np.array([[-0.04, 0, 0], [0.04, 0, 0]])
    assert compute_signed_distances(gap_points_m, solid.true_shape.parts_m).max() > 0.015


@pytest.mark.parametrize("shape", ["box", "circle", "cylinder"])
def test_depth_twin_of_convex_object_is_one_part(shape):
    rng = np.random.default_rng(1)
    for _ in range(5):
        measurement = render_and_measure(sample_primitive(shape, rng), rng)
        assert len(create_twin_from_measurement(measurement, shape, None).solid.parts) == 1


@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, -1, 1)])
def test_restored_mesh_shape_is_in_stored_frame(signs):
    mesh = create_box_mesh(L_BOXES_MM)
    data = export_in_random_pose(mesh, 0)
    stored_vertices = (
        create_twin_from_points(read_mesh(data, "step.stl", "m").vertices).solid.vertices * signs
    )
    shape = restore_shape_from_mesh(stored_vertices, data, "step.stl", "m")
    assert shape.centre_of_mass_m == pytest.approx(mesh.center_mass * signs, abs=1e-5)
    assert compute_signed_distances(stored_vertices, shape.parts_m).max() < 1e-5


def test_restore_returns_none_for_another_objects_hull():
    data = create_box_mesh(L_BOXES_MM).export(file_type="stl")
    assert restore_shape_from_mesh(FORK.vertices, data, "step.stl", "m") is None


@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, -1, 1)])
def test_restored_depth_shape_is_in_stored_frame(signs):
    measurement = render_and_measure(STEP)
    solid = create_twin_from_measurement(measurement, "box", None).solid
    shape = restore_shape_from_measurement(solid.vertices * signs, measurement, "box")
    assert shape.centre_of_mass_m == pytest.approx(solid.centre_of_mass_m * signs, abs=1e-4)
