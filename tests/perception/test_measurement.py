"""Sizes and height maps of isolated objects, against the rendered ground truth."""

from dataclasses import replace

import numpy as np
import pytest

from upend.perception.measurement.result import HEIGHT_MAP_PIXEL_SIZE_M
from upend.perception.pipeline import measure_object
from upend.sim.camera import CameraViewpoint, render_and_measure, render_depth, sample_viewpoint
from upend.task.irregular import create_bottle, sample_irregular_solid
from upend.task.objects import SHAPES, Solid, sample_primitive

BOX = Solid("box", (0.12, 0.08, 0.035))


def measure_from_viewpoint(solid, viewpoint):
    return measure_object(*render_depth(solid, viewpoint, np.random.default_rng(0)))


@pytest.mark.parametrize("shape", [*SHAPES, "irregular"])
def test_default_camera_measures_size_of_every_shape(shape):
    rng = np.random.default_rng(1)
    for _ in range(12):
        solid = sample_irregular_solid(rng) if shape == "irregular" else sample_primitive(shape, rng)
        measurement = render_and_measure(solid, rng)
        assert measurement.size == pytest.approx(solid.size, abs=0.004)
        assert measurement.is_disc == (shape == "circle")


def test_other_cameras_and_tilts_meet_stated_accuracy():
    rng = np.random.default_rng(2)
    cameras = [
        ((424, 240), 212, 0.4),
        ((640, 480), 615, 1.1),
        ((1280, 720), 640, 0.3),
        ((1920, 1080), 1380, 1.2),
    ]
    errors_m = []
    for resolution, focal_length_px, distance_m in cameras:
        for shape in SHAPES * 2:
            solid = sample_primitive(shape, rng)
            tilt_rad = np.radians(rng.uniform(25, 55))
            viewpoint = replace(
                sample_viewpoint(rng),
                resolution=resolution,
                focal_length_px=focal_length_px,
                distance_m=distance_m,
                tilt_rad=tilt_rad,
            )
            errors_m.append(
                np.abs(np.subtract(measure_from_viewpoint(solid, viewpoint).size, solid.size)).max()
            )
    assert np.median(errors_m) < 0.002
    assert np.percentile(errors_m, 95) < 0.006


@pytest.mark.parametrize("solid", [Solid("cylinder", (0.06, 0.01, 0.01)), Solid("box", (0.3, 0.3, 0.06))])
def test_smallest_and_largest_objects_are_measured(solid):
    rng = np.random.default_rng(3)
    for _ in range(15):
        assert render_and_measure(solid, rng).size == pytest.approx(solid.size, abs=0.003)


def test_height_map_integrates_to_object_volume():
    assert render_and_measure(BOX).height_map.sum() * HEIGHT_MAP_PIXEL_SIZE_M**2 == pytest.approx(
        np.prod(BOX.size), rel=0.03
    )


@pytest.mark.parametrize(
    "solid", [Solid("peg", (0.14, 0.04, 0.04)), create_bottle((0.14, 0.06, 0.035), 0.25)]
)
@pytest.mark.parametrize("yaw_rad", [0.3, 1.7, 3.4, 5.0])
def test_blunter_end_is_at_negative_x(solid, yaw_rad):
    widths_m, heights_m = measure_from_viewpoint(
        solid, CameraViewpoint(tilt_rad=0.3, object_yaw_rad=yaw_rad)
    ).profile
    assert widths_m[0] > widths_m[-1] + 0.008
    assert heights_m[0] > heights_m[-1] + 0.004


def test_occluded_side_of_cylinder_is_restored():
    solid = Solid("cylinder", (0.15, 0.05, 0.05))
    overhead, oblique = (
        measure_from_viewpoint(solid, CameraViewpoint(tilt_rad=tilt_rad, object_yaw_rad=np.pi / 2))
        for tilt_rad in (0, np.radians(55))
    )
    assert oblique.size == pytest.approx(solid.size, abs=0.003)
    assert np.abs(oblique.height_map - overhead.height_map).sum() < 0.08 * overhead.height_map.sum()
