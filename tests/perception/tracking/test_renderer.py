"""The emulated camera's images, compared with MuJoCo's ray casts and the true tag poses."""

import mujoco
import numpy as np
import pytest

from upend.emulator.camera.renderer import Renderer
from upend.perception.tracking.frame import CameraFrame
from upend.perception.tracking.poses import pose_to_transform, transform_points
from upend.perception.tracking.rig import Rig
from upend.perception.tracking.tags import UNIT_TAG_CORNERS, detect_tags
from upend.task.objects import Solid

DISPARITY_NOISE_PX = 0.08
DEPTH_FOCAL_LENGTH_PX = 424
STEREO_BASELINE_M = 0.0502
QUANTIZATION_NOISE_M = 0.001 / 12**0.5
HALF_NORMAL_MEDIAN = 0.6745


def compute_true_depths(scene, frame: CameraFrame, rows, columns):
    """Cast MuJoCo rays through the pixels. Return their depths, and whether each ray hit the object."""
    data, camera_to_cell = mujoco.MjData(scene.model), pose_to_transform(scene.rig.camera)
    data.qpos[:] = scene.qpos
    mujoco.mj_kinematics(scene.model, data)
    rays = frame.intrinsics.compute_rays(columns, rows) @ camera_to_cell[:3, :3].T
    depths, geom_ids = np.empty(len(rays)), np.empty(len(rays), np.int32)
    origin = camera_to_cell[:3, 3].copy()
    mujoco.mj_multiRay(
        scene.model, data, origin, rays.ravel(), None, True, -1, geom_ids, depths, None, len(rays), 10
    )
    return depths, scene.model.geom_bodyid[geom_ids] == scene.model.body("object").id


@pytest.mark.parametrize(
    "solid",
    [Solid("peg", (0.12, 0.04, 0.04)), Solid("circle", (0.1, 0.1, 0.02)), Solid("box", (0.1, 0.06, 0.02))],
    ids=["peg", "disc", "box"],
)
def test_rendered_depth_matches_ray_casts_with_d435_noise(make_scene, solid):
    scene = make_scene(solid)
    scene.set_object_pose(0.07, yaw_deg=20, rise_deg=35)
    scene.set_gripper_pose(0.1, -0.05, 0.05, width_m=0.02)
    frame, _ = scene.render_view()
    rows, columns = (grid.ravel() for grid in np.mgrid[0:480:3, 0:600:3])
    true_depths, is_object = compute_true_depths(scene, frame, rows, columns)
    depths = frame.depth[rows, columns]
    stereo_noise_m = DISPARITY_NOISE_PX * true_depths**2 / (DEPTH_FOCAL_LENGTH_PX * STEREO_BASELINE_M)
    error_sigmas = np.abs(depths - true_depths) / np.hypot(stereo_noise_m, QUANTIZATION_NOISE_M)
    assert np.mean(depths == 0) == pytest.approx(0.02, abs=0.005)
    assert np.mean(error_sigmas[depths > 0] > 5) < 0.001
    assert np.count_nonzero(is_object) > 200
    for mask in (depths > 0, is_object & (depths > 0)):
        assert np.median(error_sigmas[mask]) == pytest.approx(HALF_NORMAL_MEDIAN, abs=0.1)


def test_rendered_tag_is_detected_at_its_true_corners(make_scene):
    rig = Rig()
    scene = make_scene(rig=rig)
    renderer: Renderer = scene.renderer
    decal = renderer.stickers[scene.model.body("object").id][0]
    frame, _ = scene.render_view()
    (detection,) = (tag for tag in detect_tags(frame.colour) if tag.id == decal.id)
    expected = transform_points(
        pose_to_transform(scene.object_pose) @ decal.tag_to_body,
        UNIT_TAG_CORNERS * rig.tags.sizes_m[decal.id],
    )
    assert transform_points(pose_to_transform(rig.camera), detection.measure_corners(frame)) == pytest.approx(
        expected, abs=0.0007
    )


def test_gripper_occludes_rendered_tag(make_scene):
    scene = make_scene()
    decal = scene.renderer.stickers[scene.model.body("object").id][0]
    scene.set_gripper_pose(0.07, -0.055, 0.02)
    frame, _ = scene.render_view()
    assert decal.id not in [tag.id for tag in detect_tags(frame.colour)]
