"""Segmentation of the object from walls, arms, floors and other objects, and its error codes."""

import cv2
import numpy as np
import pytest

from upend.errors import InvalidInputError
from upend.perception.pipeline import measure_object
from upend.sim.camera import CameraViewpoint, SceneObject, render_depth
from upend.task.irregular import create_loft_vertices
from upend.task.objects import Solid

BOX = Solid("box", (0.12, 0.08, 0.035))
DISC = Solid("circle", (0.09, 0.09, 0.02))
BOTTLE_SIZE_M = (0.14, 0.06, 0.05)
BOTTLE = Solid(
    "cylinder",
    BOTTLE_SIZE_M,
    None,
    create_loft_vertices(BOTTLE_SIZE_M, [(0, 1, 1), (0.7, 1, 1), (0.88, 0.75, 0.75), (1, 0.15, 0.15)], 2),
)
INVISIBLE_OBJECT = Solid("box", (0.001, 0.001, 0.001))
ARM = Solid("cylinder", (0.9, 0.08, 0.08))


def render_scene(solid=BOX, **viewpoint):
    return render_depth(solid, CameraViewpoint(**viewpoint), np.random.default_rng(0))


def create_block(size_m, x, y):
    return SceneObject(Solid("box", size_m), (x, y, size_m[2] / 2))


def get_measurement_error(depth_m, intrinsics, roi=None):
    with pytest.raises(InvalidInputError) as caught:
        measure_object(depth_m, intrinsics, roi)
    return caught.value


def assert_measured_size(solid, depth_m, intrinsics, roi=None):
    assert measure_object(depth_m, intrinsics, roi).size == pytest.approx(solid.size, abs=0.004)


@pytest.mark.parametrize("solid", [BOX, DISC, Solid("cylinder", (0.16, 0.05, 0.05))])
@pytest.mark.parametrize(
    ("tilt_rad", "azimuth_rad", "yaw_rad"), [(0, 0, 0), (0.5, 1.2, 0.4), (0.95, -0.3, np.pi / 2)]
)
@pytest.mark.parametrize("height_m", [0.06, 0.2])
def test_object_touching_wall_is_measured(solid, tilt_rad, azimuth_rad, yaw_rad, height_m):
    assert_measured_size(
        solid,
        *render_scene(
            solid,
            tilt_rad=tilt_rad,
            azimuth_rad=azimuth_rad,
            object_yaw_rad=yaw_rad,
            wall_gap_m=0,
            wall_height_m=height_m,
        ),
    )


@pytest.mark.parametrize(
    "obstacles",
    [
        pytest.param([create_block((0.04, 0.22, 0.1), -0.08, 0)], id="short wall"),
        pytest.param([create_block((0.02, 0.8, 0.025), -0.07, 0)], id="fence lower than the object"),
        pytest.param([create_block((0.02, 4, 2), -0.07, 0)], id="room wall"),
        pytest.param(
            [create_block((0.02, 0.6, 0.1), -0.07, 0), create_block((0.6, 0.02, 0.1), 0.2, -0.05)],
            id="corner",
        ),
        pytest.param([SceneObject(ARM, (0, 0.6, 0.15), np.pi / 2)], id="arm"),
        pytest.param(
            [create_block((0.06, 0.06, 0.12), 0, 0.2), create_block((0.03, 0.03, 0.02), 0, -0.15)],
            id="fixtures",
        ),
    ],
)
@pytest.mark.parametrize("tilt_rad", [0.2, 0.9])
def test_object_among_obstacles_is_measured(obstacles, tilt_rad):
    assert_measured_size(
        BOX, *render_scene(tilt_rad=tilt_rad, azimuth_rad=0.3, other_objects=tuple(obstacles))
    )


def test_arm_above_object_is_not_classified_as_wall():
    assert_measured_size(
        BOX,
        *render_scene(
            distance_m=0.7, tilt_rad=0.8, other_objects=(SceneObject(ARM, (-0.04, 0, 0.22), np.pi / 2),)
        ),
    )


@pytest.mark.parametrize("drop_m", [0.04, 0.75])
def test_table_is_preferred_to_larger_plane_below(drop_m):
    platform = create_block((0.4, 0.4, drop_m), 0, 0)
    raised_box = SceneObject(BOX, (0, 0, drop_m + BOX.size[2] / 2))
    assert_measured_size(
        BOX, *render_scene(INVISIBLE_OBJECT, distance_m=0.55 + drop_m, other_objects=(platform, raised_box))
    )


def test_several_objects_error_gives_boxes_usable_as_roi():
    depth_m, intrinsics = render_scene(tilt_rad=0.4, other_objects=(SceneObject(DISC, (0, 0.16, 0.01)),))
    error = get_measurement_error(depth_m, intrinsics)
    assert error.code == "several_objects"
    for solid, box in zip((BOX, DISC), error.extra["boxes"], strict=True):
        assert_measured_size(solid, depth_m, intrinsics, tuple(box))


def test_roi_selects_without_cropping():
    assert_measured_size(BOX, *render_scene(), (400, 220, 450, 260))


def test_roi_without_object_gives_no_object():
    assert get_measurement_error(*render_scene(), (0, 0, 100, 100)).code == "no_object"


def test_inverted_roi_is_invalid():
    assert get_measurement_error(*render_scene(), (500, 0, 400, 100)).code == "invalid_roi"


def test_isolated_object_outside_pivot_range_is_measured():
    large_box = Solid("box", (0.35, 0.12, 0.09))
    assert_measured_size(large_box, *render_scene(large_box, distance_m=0.7, tilt_rad=0.3, object_yaw_rad=1))


@pytest.mark.parametrize(
    "viewpoint",
    [
        pytest.param({"object_offset_m": (0.26, 0)}, id="by the frame"),
        pytest.param({"other_objects": (SceneObject(ARM, (0, 0.46, 0.15), np.pi / 2),)}, id="by an arm"),
        pytest.param({"tilt_rad": 0.6, "azimuth_rad": np.pi, "wall_gap_m": 0}, id="by the wall"),
    ],
)
def test_partly_visible_object_is_rejected(viewpoint):
    error = get_measurement_error(*render_scene(**viewpoint))
    assert error.code == "no_whole_object"
    assert error.extra["boxes"]


def test_blank_stereo_band_truncates_like_image_border():
    depth_m, intrinsics = render_scene(object_offset_m=(0, -0.38))
    depth_m[:, :70] = 0
    assert get_measurement_error(depth_m, intrinsics).code == "no_whole_object"


@pytest.mark.parametrize("viewpoint", [{}, {"distance_m": 1.2}, {"tilt_rad": 0.8, "wall_gap_m": 0.05}])
def test_empty_table_gives_no_object(viewpoint):
    assert get_measurement_error(*render_scene(INVISIBLE_OBJECT, **viewpoint)).code == "no_object"


@pytest.mark.parametrize(("height_m", "distance_m"), [(0.003, 0.5), (0.01, 1.0), (0.01, 1.2)])
def test_object_below_noise_is_too_low(height_m, distance_m):
    assert (
        get_measurement_error(*render_scene(Solid("box", (0.12, 0.08, height_m)), distance_m=distance_m)).code
        == "object_too_low"
    )


def test_specular_dropout_does_not_split_object():
    depth_m, intrinsics = render_scene()
    depth_m[236:243, 380:470] = 0
    assert_measured_size(BOX, depth_m, intrinsics)


def test_sparse_depth_of_transparent_object_is_rejected():
    depth_m, intrinsics = render_scene()
    patch_m = depth_m[222:258, 406:442].copy()
    depth_m[180:300, 380:470] = 0
    depth_m[222:258, 406:442] = patch_m
    assert get_measurement_error(depth_m, intrinsics).code == "object_not_seen"


def test_blurred_edges_do_not_widen_object():
    depth_m, intrinsics = render_scene(tilt_rad=0.6, object_yaw_rad=0.5)
    assert_measured_size(BOX, cv2.blur(cv2.medianBlur(depth_m, 3), (3, 3)), intrinsics)


def test_table_seen_edge_on_gives_no_table():
    depth_m, intrinsics = render_scene(tilt_rad=1.35)
    assert get_measurement_error(depth_m, intrinsics).code == "no_table"


def test_blank_image_gives_no_readings():
    depth_m, intrinsics = render_scene()
    assert get_measurement_error(0 * depth_m, intrinsics).code == "no_readings"


@pytest.mark.parametrize(
    ("solid", "yaw_rad", "expects_warning"), [(BOTTLE, np.pi, True), (BOTTLE, 0, False), (BOX, np.pi, False)]
)
def test_tip_that_may_be_self_occluded_gives_warning(solid, yaw_rad, expects_warning):
    warnings = measure_object(*render_scene(solid, tilt_rad=0.9, object_yaw_rad=yaw_rad)).warnings
    assert any("tapers into its own shadow" in warning for warning in warnings) == expects_warning
