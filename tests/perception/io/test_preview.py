"""The preview image of a measurement."""

import cv2
import numpy as np
import pytest

from upend.perception.io.preview import render_preview_png
from upend.perception.pipeline import measure_object
from upend.sim.camera import CameraViewpoint, render_depth
from upend.task.objects import Solid

BOX = Solid("box", (0.12, 0.08, 0.035))


def test_preview_colours_only_object():
    depth_m, intrinsics = render_depth(BOX, CameraViewpoint(wall_gap_m=0), np.random.default_rng(0))
    preview = cv2.imdecode(
        np.frombuffer(render_preview_png(measure_object(depth_m, intrinsics)), np.uint8), cv2.IMREAD_COLOR
    )
    scene_panel = preview[:, : -preview.shape[0]]
    rows, columns = np.nonzero(np.ptp(scene_panel, axis=2))
    pixel_size_m = (0.5 - BOX.size[2]) / 424 * 480 / scene_panel.shape[0]
    assert (np.ptp(rows) * pixel_size_m, np.ptp(columns) * pixel_size_m) == pytest.approx(
        BOX.size[:2], abs=0.012
    )
