"""The synthetic depth camera."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.shapes import create_box_solid
from upend.sim.camera import (
    CameraViewpoint,
    measure_in_object_frame,
    render_and_measure,
    render_depth,
    sample_viewpoint,
)
from upend.task.objects import Solid

BOX = Solid("box", (0.12, 0.08, 0.035))


def test_unseeded_render_depends_only_on_geometry():
    assert np.array_equal(
        render_and_measure(BOX).height_map, render_and_measure(replace(BOX, mass=0.3)).height_map
    )
    assert not np.array_equal(
        render_and_measure(BOX).height_map, render_and_measure(BOX, np.random.default_rng(0)).height_map
    )


def test_rendered_depth_has_d435_noise_and_dropouts():
    depth, _ = render_depth(BOX, CameraViewpoint(distance_m=0.5), np.random.default_rng(0))
    table_depth_m = depth[:150]
    assert np.mean(table_depth_m == 0) == pytest.approx(0.02, abs=0.003)
    assert table_depth_m[table_depth_m > 0].mean() == pytest.approx(0.5, abs=1e-4)
    assert table_depth_m[table_depth_m > 0].std() == pytest.approx(
        np.hypot(0.00094, 0.001 / 12**0.5), rel=0.05
    )


@pytest.mark.parametrize(
    "size_m", [(0.4, 0.4, 0.008), (0.4, 0.4, 0.4), (0.08, 0.4, 0.03), (0.3, 0.2, 0.015), (0.02, 0.01, 0.005)]
)
def test_size_outside_pipeline_range_is_measured(size_m):
    measurement = measure_in_object_frame(Solid("box", size_m))
    assert measurement.size == pytest.approx(size_m, rel=0.02, abs=0.002)


@pytest.mark.parametrize("size_m", [(0.002, 0.002, 0.002), (0.4, 0.002, 0.002)])
def test_object_below_noise_gets_finite_measurement(size_m):
    measurement = measure_in_object_frame(Solid("box", size_m))
    assert np.isfinite(measurement.height_map).all()
    assert 0 < measurement.size[2] < 0.005


def test_lobes_on_thin_neck_are_measured_as_one_object():
    boxes_mm = [
        ((-140, -40, -15), (-40, 40, 15)),
        ((-40, -5, -15), (40, 5, 0)),
        ((40, -40, -15), (140, 40, 15)),
    ]
    measurement = measure_in_object_frame(create_box_solid(boxes_mm))
    assert measurement.size == pytest.approx((0.28, 0.08, 0.03), abs=0.005)
    assert measurement.profile[0, 3:5].max() < 0.04


@pytest.mark.parametrize(("length_m", "expected_scale"), [(0.2, 1), (0.3, 1.5), (0.4, 2)])
def test_camera_distance_is_proportional_to_length_over_200_mm(length_m, expected_scale):
    measurement = render_and_measure(Solid("box", (length_m, 0.08, 0.03)), np.random.default_rng(0))
    expected_m = expected_scale * sample_viewpoint(np.random.default_rng(0)).distance_m
    assert measurement.object_to_camera[2, 3] == pytest.approx(expected_m, abs=0.03)
