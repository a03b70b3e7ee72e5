"""A depth camera like a RealSense D435 over the table. It casts rays, so it needs no OpenGL.

The table frame has its origin where the camera aims, and z up.
"""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

import mujoco
import numpy as np

from upend.common.arrays import Array, Vector
from upend.errors import InvalidInputError
from upend.perception.camera import Intrinsics
from upend.perception.measurement.isolated_object import measure_isolated_object
from upend.perception.measurement.orientation import orient_measurement
from upend.perception.measurement.result import Measurement
from upend.perception.pipeline import measure_object
from upend.perception.segmentation.planes import Plane
from upend.sim.solids import add_solid
from upend.task.objects import Solid

BASELINE_M = 0.0502
DISPARITY_NOISE_PX = 0.08
HOLE_FRACTION = 0.02
_MAX_RANGE_M = 10.0
_MIN_RANGE_M = 1e-3
_WALL_THICKNESS_M = 0.02
_WALL_LENGTH_M = 0.6
_DISTANCE_PER_DIAGONAL = 1.3
_MAX_NEAR_LENGTH_M = 0.2
"""For a longer object, the camera's distance grows in proportion to the length."""


@dataclass(frozen=True)
class SceneObject:
    """An object in view, such as a wall or a fixture."""

    solid: Solid
    position_m: Vector
    """Of its centre, in the table frame."""
    yaw_rad: float = 0.0


@dataclass(frozen=True)
class CameraViewpoint:
    """The poses of the camera and the object, in the table frame."""

    distance_m: float = 0.5
    """From the camera to the origin."""
    tilt_rad: float = 0.0
    """From straight down."""
    azimuth_rad: float = 0.0
    """The direction along the table from the origin to the camera."""
    object_yaw_rad: float = 0.0
    object_offset_m: tuple[float, float] = (0.0, 0.0)
    resolution: tuple[int, int] = (848, 480)
    focal_length_px: float = 424.0
    wall_gap_m: float | None = None
    """From the object to a wall on its -x side, or None for no wall."""
    wall_height_m: float = 0.1
    other_objects: tuple[SceneObject, ...] = ()

    @property
    def intrinsics(self) -> Intrinsics:
        width_px, height_px = self.resolution
        focal_px = self.focal_length_px
        return Intrinsics(focal_px, focal_px, (width_px - 1) / 2, (height_px - 1) / 2, self.resolution)

    @property
    def axes(self) -> Array:
        """The camera's axes in the table frame, as the rows of (3, 3)."""
        cos, sin, tilt_sine = np.cos(self.azimuth_rad), np.sin(self.azimuth_rad), np.sin(self.tilt_rad)
        right = np.array([-sin, cos, 0.0])
        forward = -np.array([tilt_sine * cos, tilt_sine * sin, np.cos(self.tilt_rad)])
        return np.stack([right, np.cross(forward, right), forward])

    @property
    def position_m(self) -> Array:
        return -self.distance_m * self.axes[2]

    @property
    def table(self) -> Plane:
        """The table in the camera frame, with the noise at its origin."""
        noise_m = self.distance_m**2 * DISPARITY_NOISE_PX / (self.focal_length_px * BASELINE_M)
        return Plane(self.axes[:, 2], float(self.position_m[2]), noise_m, self.distance_m)


def sample_viewpoint(rng: np.random.Generator) -> CameraViewpoint:
    """Sample the task's camera: 0.4-0.6 m away and tilted up to 20 degrees, with the object at any yaw."""
    azimuth_rad, yaw_rad = rng.uniform(-np.pi, np.pi, 2)
    x_m, y_m = rng.uniform(-0.025, 0.025, 2)
    return CameraViewpoint(
        rng.uniform(0.4, 0.6), rng.uniform(0, np.radians(20)), azimuth_rad, yaw_rad, (x_m, y_m)
    )


def _list_scene_objects(solid: Solid, viewpoint: CameraViewpoint) -> list[SceneObject]:
    (x_m, y_m), yaw_rad = viewpoint.object_offset_m, viewpoint.object_yaw_rad
    scene_objects = [SceneObject(solid, (x_m, y_m, solid.size[2] / 2), yaw_rad), *viewpoint.other_objects]
    if viewpoint.wall_gap_m is not None:
        toward_wall = np.array([-np.cos(yaw_rad), np.sin(yaw_rad)])
        face_x_m = x_m - solid.compute_support_distance(toward_wall) - viewpoint.wall_gap_m
        wall = Solid("box", (_WALL_THICKNESS_M, _WALL_LENGTH_M, viewpoint.wall_height_m))
        scene_objects.append(
            SceneObject(wall, (face_x_m - _WALL_THICKNESS_M / 2, y_m, viewpoint.wall_height_m / 2))
        )
    return scene_objects


def _draw_object(scene_object: SceneObject, viewpoint: CameraViewpoint, depth_m: Array) -> None:
    """Lower `depth_m` wherever the object is nearer. Only the rays through its bounding box are cast."""
    cos, sin = np.cos(scene_object.yaw_rad), np.sin(scene_object.yaw_rad)
    rotation = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    # The camera, in the object frame.
    axes, origin_m = viewpoint.axes @ rotation, (viewpoint.position_m - scene_object.position_m) @ rotation
    corners_m = (np.array(list(product((-0.5, 0.5), repeat=3))) * scene_object.solid.size - origin_m) @ axes.T
    corners_m[:, 2] = corners_m[:, 2].clip(_MIN_RANGE_M)
    columns, rows = (
        np.arange(max(0, int(pixels.min())), min(pixel_count, int(pixels.max()) + 2))
        for pixels, pixel_count in zip(
            viewpoint.intrinsics.project_points(corners_m), viewpoint.resolution, strict=True
        )
    )
    if not (len(columns) and len(rows)):
        return
    spec = mujoco.MjSpec()
    add_solid(spec, spec.worldbody.add_body(), scene_object.solid)
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    rays = viewpoint.intrinsics.compute_rays(columns, rows[:, None]).reshape(-1, 3) @ axes
    hits_m, geom_ids = np.empty(len(rays)), np.empty(len(rays), np.int32)
    mujoco.mj_multiRay(
        model, data, origin_m, rays.ravel(), None, True, -1, geom_ids, hits_m, None, len(rays), _MAX_RANGE_M
    )
    window = depth_m[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    np.minimum(window, np.where(geom_ids < 0, np.inf, hits_m).reshape(window.shape), out=window)


def render_depth(
    solid: Solid, viewpoint: CameraViewpoint, rng: np.random.Generator
) -> tuple[Array, Intrinsics]:
    """Return a noisy float32 image in metres, rounded to millimetres, with 0 for no reading."""
    width_px, height_px = viewpoint.resolution
    intrinsics = viewpoint.intrinsics
    descent = intrinsics.compute_ray_components(
        -viewpoint.axes[:, 2], np.arange(width_px), np.arange(height_px)
    )
    camera_height_m = np.float32(viewpoint.position_m[2])
    depth_m = camera_height_m / np.maximum(descent, camera_height_m / np.float32(2 * _MAX_RANGE_M))
    for scene_object in _list_scene_objects(solid, viewpoint):
        _draw_object(scene_object, viewpoint, depth_m)
    depth_m[depth_m > _MAX_RANGE_M] = 0
    noise_m = rng.standard_normal(depth_m.shape, np.float32)
    noise_m *= depth_m * depth_m * np.float32(DISPARITY_NOISE_PX / (viewpoint.focal_length_px * BASELINE_M))
    depth_m = np.rint((depth_m + noise_m) * np.float32(1000)) * np.float32(0.001)
    depth_m.ravel()[rng.integers(depth_m.size, size=round(HOLE_FRACTION * depth_m.size))] = 0
    return depth_m, intrinsics


def _measure_rendered_image(
    solid: Solid, rng: np.random.Generator | None
) -> tuple[Measurement, CameraViewpoint]:
    if rng is None:
        geometry = np.append(solid.size, () if solid.vertices is None else solid.vertices)
        digest = hashlib.sha256(solid.shape.encode() + geometry.tobytes()).digest()
        rng = np.random.default_rng(int.from_bytes(digest))
    viewpoint = sample_viewpoint(rng)
    length_m = max(solid.size[:2])
    is_long = length_m > _MAX_NEAR_LENGTH_M
    distance_m = viewpoint.distance_m * (length_m / _MAX_NEAR_LENGTH_M if is_long else 1)
    # A tall object, or one with a long diagonal, would otherwise leave the image.
    min_distance_m = solid.size[2] + _DISTANCE_PER_DIAGONAL * float(np.hypot(*solid.size[:2]))
    viewpoint = replace(viewpoint, distance_m=max(distance_m, min_distance_m))
    depth_m, intrinsics = render_depth(solid, viewpoint, rng)
    # Segmentation may select one lobe of a long object without an error.
    if not is_long:
        with suppress(InvalidInputError):
            # The selection mask is a hundred times the size of the rest, and callers keep thousands.
            return replace(measure_object(depth_m, intrinsics), selection=None), viewpoint
    return measure_isolated_object(depth_m, intrinsics, viewpoint.table), viewpoint


def render_and_measure(solid: Solid, rng: np.random.Generator | None = None) -> Measurement:
    """Measure one noisy image of the object. Without `rng`, the same geometry always gets the same image."""
    return _measure_rendered_image(solid, rng)[0]


def measure_in_object_frame(solid: Solid, rng: np.random.Generator | None = None) -> Measurement:
    """Return `render_and_measure` in the frame whose pose a trial reports, with the standing side at -x.

    The pipeline chooses a frame from the image alone. A tracker reports the pose of that frame, but the
    simulator reports that of `solid`, so the image is registered to it.
    """
    measurement, viewpoint = _measure_rendered_image(solid, rng)
    assert measurement.object_to_camera is not None
    rotation, position_m = measurement.object_to_camera[:3, :3], measurement.object_to_camera[:3, 3]
    x_axis = (np.cos(viewpoint.object_yaw_rad), np.sin(viewpoint.object_yaw_rad), 0)
    centre_m = (*viewpoint.object_offset_m, solid.size[2] / 2) - viewpoint.position_m
    x, y, _ = viewpoint.axes @ x_axis @ rotation
    origin_x_m, origin_y_m, _ = (viewpoint.axes @ centre_m - position_m) @ rotation
    return orient_measurement(measurement, float(np.arctan2(y, x)), (origin_x_m, origin_y_m))
