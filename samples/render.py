"""Regenerate the sample files: `python samples/render.py`."""

import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import trimesh

from upend.sim.camera import CameraViewpoint, SceneObject, render_depth
from upend.task.objects import Solid

OUTPUT_DIRECTORY = Path(__file__).parent


def write_depth(filename: str, solid: Solid, viewpoint: CameraViewpoint) -> None:
    depth_m, _ = render_depth(solid, viewpoint, np.random.default_rng(0))
    cv2.imwrite(str(OUTPUT_DIRECTORY / filename), np.rint(depth_m * 1000).astype(np.uint16))


def write_depth_samples() -> None:
    viewpoint = CameraViewpoint(
        distance_m=0.5, tilt_rad=np.radians(18), azimuth_rad=0.2, object_yaw_rad=0.25, wall_gap_m=0.025
    )
    write_depth("box.png", Solid("box", (0.12, 0.08, 0.035)), viewpoint)

    other_objects = (
        SceneObject(Solid("peg", (0.14, 0.04, 0.04)), (0.02, -0.2, 0.02), 0.7),
        SceneObject(Solid("cylinder", (0.13, 0.045, 0.045)), (0.03, 0.2, 0.0225), -0.5),
    )
    multi_object_viewpoint = replace(
        viewpoint, tilt_rad=np.radians(8), azimuth_rad=0.05, wall_gap_m=0.07, other_objects=other_objects
    )
    write_depth("several.png", Solid("circle", (0.11, 0.11, 0.03)), multi_object_viewpoint)

    keys = ("width", "height", "fx", "fy", "cx", "cy")
    fields = dict(zip(keys, (*viewpoint.resolution, *viewpoint.intrinsics.parameters), strict=True))
    (OUTPUT_DIRECTORY / "camera.json").write_text(json.dumps(fields, indent=2) + "\n")


def write_bottle_mesh() -> None:
    profile = [(0, 0), (0.034, 0), (0.034, 0.095), (0.028, 0.115), (0.014, 0.14), (0, 0.14)]
    bottle = trimesh.creation.revolve(profile, sections=32).apply_scale((1, 0.55, 1))
    bottle.export(OUTPUT_DIRECTORY / "bottle.stl")


if __name__ == "__main__":
    write_depth_samples()
    write_bottle_mesh()
