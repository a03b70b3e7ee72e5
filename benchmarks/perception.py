"""Measure the size error on rendered objects of known size, by kind of scene, and the time of each step.

The cameras, distances and tilts go well beyond the one camera that training uses. Everything is simulated.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import tyro
from harness import SAMPLES_DIRECTORY, measure_interleaved

from upend.common.arrays import Array
from upend.errors import InvalidInputError
from upend.perception.io.upload import DepthUpload, measure_upload
from upend.perception.pipeline import measure_object
from upend.sim.camera import CameraViewpoint, SceneObject, render_and_measure, render_depth, sample_viewpoint
from upend.sim.twins import create_twin_from_measurement
from upend.skills.bundle import Bundle
from upend.task.irregular import sample_irregular_solid
from upend.task.objects import SHAPES, Solid, sample_primitive

CAMERAS = (
    ((424, 240), 212.0),
    ((640, 480), 390.0),
    ((640, 480), 615.0),
    ((1280, 720), 640.0),
    ((1280, 720), 920.0),
    ((1920, 1080), 1380.0),
)
SCENES = (
    "task camera",
    "other cameras",
    "touching the wall",
    "arm and fixtures",
    "flying pixels",
    "irregular",
)
CLUTTER = (
    SceneObject(Solid("cylinder", (0.9, 0.08, 0.08)), (0.1, 0.68, 0.13), yaw_rad=1.5),
    SceneObject(Solid("box", (0.07, 0.07, 0.12)), (0.0, -0.26, 0.06)),
    SceneObject(Solid("box", (0.03, 0.03, 0.02)), (0.25, 0.1, 0.01)),
)


def sample_other_viewpoint(rng: np.random.Generator) -> CameraViewpoint:
    """Sample a view from 0.3-1.2 m, tilted up to 55 degrees, at least 0.33 m high, with pixels up to 2 mm."""
    while True:
        resolution, focal_length_px = CAMERAS[rng.integers(len(CAMERAS))]
        distance_m = rng.uniform(0.3, 1.2)
        if 0.33 / resolution[1] < distance_m / focal_length_px <= 0.002:
            tilt_rad = np.radians(rng.uniform(0, 55))
            return replace(
                sample_viewpoint(rng),
                distance_m=distance_m,
                tilt_rad=tilt_rad,
                resolution=resolution,
                focal_length_px=focal_length_px,
            )


def sample_scene_viewpoint(scene: str, rng: np.random.Generator) -> CameraViewpoint:
    if scene == "task camera":
        return sample_viewpoint(rng)
    viewpoint = sample_other_viewpoint(rng)
    if scene in ("touching the wall", "arm and fixtures"):
        yaw_rad = rng.choice([0, np.pi / 2, viewpoint.object_yaw_rad, viewpoint.object_yaw_rad])
        viewpoint = replace(
            viewpoint,
            azimuth_rad=rng.uniform(-1.5, 1.5),
            object_yaw_rad=yaw_rad,
            wall_gap_m=0,
            wall_height_m=rng.uniform(0.06, 0.2),
        )
    return replace(viewpoint, other_objects=CLUTTER) if scene == "arm and fixtures" else viewpoint


def add_flying_pixels(depth: Array, rng: np.random.Generator) -> Array:
    """Move 40% of the pixels at each depth edge to a random depth between its near and far sides."""
    kernel = np.ones((3, 3), np.uint8)
    near_m, far_m = cv2.erode(np.where(depth > 0, depth, np.float32(99)), kernel), cv2.dilate(depth, kernel)
    is_flying = (depth > 0) & (far_m - near_m > 0.012) & (rng.random(depth.shape) < 0.4)
    return np.where(is_flying, near_m + (far_m - near_m) * rng.random(depth.shape, np.float32), depth)


def measure_scene_accuracy(
    scene: str, object_count: int, bundle: Bundle | None, rng: np.random.Generator
) -> str:
    """Return the scene's row of the table."""
    errors_mm = []
    correct_count = 0
    rejection_counts = Counter[str]()
    for index in range(object_count):
        solid = (
            sample_irregular_solid(rng)
            if scene == "irregular"
            else sample_primitive(SHAPES[index % len(SHAPES)], rng)
        )
        depth, intrinsics = render_depth(solid, sample_scene_viewpoint(scene, rng), rng)
        try:
            measurement = measure_object(
                add_flying_pixels(depth, rng) if scene == "flying pixels" else depth, intrinsics
            )
        except InvalidInputError as error:
            rejection_counts[error.code] += 1
            continue
        errors_mm.append(1000 * np.abs(np.subtract(measurement.size, solid.size)).max())
        correct_count += bundle is not None and bundle.features(measurement).shape == solid.shape
    error_cells = " | ".join(f"{error:.1f}" for error in np.percentile(errors_mm, [50, 95, 100]))
    class_cell = f"{correct_count} of {len(errors_mm)}" if bundle and scene != "irregular" else "-"
    return f"| {scene} | {error_cells} | {class_cell} | {dict(rejection_counts) or 0} |"


def measure_median_ms(function: Callable[[], object]) -> float:
    return 1000 * float(np.median(measure_interleaved(30, function)))


def print_timings() -> None:
    upload = DepthUpload(
        (SAMPLES_DIRECTORY / "box.png").read_bytes(),
        "box.png",
        (SAMPLES_DIRECTORY / "camera.json").read_bytes(),
    )
    measurement = measure_upload(upload)
    box = Solid("box", (0.12, 0.08, 0.035))
    for label, function in (
        ("Decode and measure samples/box.png", lambda: measure_upload(upload)),
        ("Build its twin", lambda: create_twin_from_measurement(measurement, "box", None)),
        ("Render and measure a box", lambda: render_and_measure(box)),
    ):
        print(f"{label}: {measure_median_ms(function):.1f} ms")


def main(objects: int = 400, seed: int = 0, classify: bool = True, bundle: Path | None = None) -> None:
    """Measure `objects` objects in each scene. `classify` also runs the encoder of `bundle`."""
    encoder = Bundle.load(bundle) if classify else None
    print("Error of the worst of each object's three sizes, in mm.\n")
    print("| Scene | Median | 95th percentile | Largest | Class right | Refused |\n|---|---|---|---|---|---|")
    for index, scene in enumerate(SCENES):
        print(
            measure_scene_accuracy(scene, objects, encoder, np.random.default_rng([seed, index])), flush=True
        )
    print()
    print_timings()


if __name__ == "__main__":
    tyro.cli(main)
