"""Paper tags: their placement on an object, and their appearance on a curved surface."""

from dataclasses import dataclass

import cv2
import numpy as np

from upend.common.arrays import Array
from upend.emulator.camera.raster import FrameBuffer, compute_pixel_window
from upend.geometry.rotations import normalize_vectors
from upend.perception.tracking.convex import ConvexPolytope, make_box_vertices
from upend.perception.tracking.poses import invert_transform, make_transform, transform_points
from upend.perception.tracking.rig import TagSpec
from upend.perception.tracking.tags import BORDER_TO_TAG_RATIO, generate_tag_pattern

_BLACK, _WHITE = 25, 230
_SUPERSAMPLING_FACTOR = 3
"""Each way, in a pixel."""
_MIN_FLAT_COSINE, _MIN_WRAPPED_COSINE = np.cos(np.radians((35, 62)))
"""How far the surface may turn under a tag: any tag, and the smallest where nothing else fits."""
_WRAPPED_CHORD_FRACTION = 0.88
"""The chord of a tag that is wrapped so tightly, over its side."""
_SPIRAL_POSITIONS = ((-0.12, 0.85), (0.12, 1.15), (-0.36, 0.2), (0.36, -0.5))
"""Fractions of the length, and radians up from the side that faces the camera."""
_RAY_OFFSET_M = 1.0


@dataclass(frozen=True, eq=False)
class TagDecal:
    id: int
    side_m: float
    """With the white border."""
    tag_to_body: Array
    """Of the tag's frame in its body's."""
    cells: Array
    bends_along_x: bool
    max_sag_m: float
    """How far the paper sinks from its tangent plane."""

    def draw_decal(
        self, frame_buffer: FrameBuffer, body_to_camera: Array, background_inverse_depth: Array
    ) -> None:
        """Draw the tag where its body is nearer than `background_inverse_depth`."""
        pose, half = body_to_camera @ self.tag_to_body, self.side_m / 2
        if pose[:3, 2] @ normalize_vectors(pose[:3, 3]) < -0.5:
            return
        window = compute_pixel_window(
            transform_points(pose, make_box_vertices((self.side_m,) * 3)),
            frame_buffer.intrinsics,
            background_inverse_depth.shape,
        )
        if window is None:
            return
        inverse_depth = frame_buffer.inverse_depth[window]
        depth = 1 / np.maximum(inverse_depth, np.float32(1e-3))
        x, y = frame_buffer.ray_x[window[1]], frame_buffer.ray_y[window[0], None]
        u, v, sag_m = (
            (a * x + b * y + c) * depth + d for a, b, c, d in invert_transform(pose)[:3].astype(np.float32)
        )
        # Paper does not stretch, so a point that has sunk from the tangent plane is farther along it.
        distance = np.maximum(np.maximum(np.abs(u), np.abs(v)), np.float32(1e-6))
        stretch = np.sqrt(1 + 4 / 3 * (sag_m / distance) ** 2)
        u, v = (u * stretch, v) if self.bends_along_x else (u, v * stretch)
        is_on_tag = (np.abs(u) < half) & (np.abs(v) < half) & (sag_m < self.max_sag_m) & (sag_m > -0.002)
        is_on_tag &= inverse_depth > background_inverse_depth[window]
        if not is_on_tag.any():
            return
        u, v = (
            cv2.resize(
                at * (10 / self.side_m) + 4.5, None, fx=_SUPERSAMPLING_FACTOR, fy=_SUPERSAMPLING_FACTOR
            )
            for at in (u, v)
        )
        supersampled = cv2.remap(self.cells, u, v, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
        grey = cv2.resize(supersampled, is_on_tag.shape[::-1], interpolation=cv2.INTER_AREA)
        np.copyto(frame_buffer.rgba[window], grey.astype(np.uint32) * 0x010101, where=is_on_tag)


def _cast_rays(solids: list[ConvexPolytope], origins: Array, direction: Array) -> tuple[Array, Array]:
    distances, normals = map(
        np.array, zip(*(solid.compute_ray_hits(origins, direction) for solid in solids), strict=True)
    )
    first, rays = distances.argmin(axis=0), np.arange(len(origins))
    return distances[first, rays], normals[first, rays]


def _sample_surface(solids: list[ConvexPolytope], pose: Array, side: float) -> tuple[Array, Array]:
    """Return the surface's sag and the cosine of its slope, on a 5 x 5 grid over a tag."""
    u, v = np.meshgrid(*[np.linspace(-side, side, 5) / 2] * 2)
    origins = transform_points(pose, np.stack([u.ravel(), v.ravel(), np.full(25, -_RAY_OFFSET_M)], axis=1))
    distance, normals = _cast_rays(solids, origins, pose[:3, 2])
    return (distance - _RAY_OFFSET_M).reshape(5, 5), -(normals @ pose[:3, 2]).reshape(5, 5)


def make_tag_decal(tag_id: int, size: float, pose: Array, solids: list[ConvexPolytope]) -> TagDecal:
    sag_m, _ = _sample_surface(solids, pose, size * BORDER_TO_TAG_RATIO)
    sag_m = np.where(np.isfinite(sag_m), sag_m, 0)
    cells = np.where(generate_tag_pattern(tag_id) > 0, _WHITE, _BLACK).astype(np.uint8)
    return TagDecal(
        tag_id, size * BORDER_TO_TAG_RATIO, pose, cells, sag_m[2, 0] > sag_m[0, 2], sag_m.max() + 0.001
    )


def compute_tag_pose(position: Array, normal: Array) -> Array:
    """Return the 4 x 4 pose of a tag on a surface, with its rows along the body's x axis if possible."""
    along = np.eye(3)[int(abs(normal[0]) > 0.99)]
    along = normalize_vectors(along - along @ normal * normal)
    return make_transform(np.stack([along, np.cross(-normal, along), -normal], axis=1), position)


def _list_tag_sites(solids: list[ConvexPolytope], side: float) -> list[tuple[Array, Array]]:
    """Return interior points, each with the direction of a tag site from it, the most useful first."""
    length, width, height = np.ptp(np.concatenate([solid.vertices for solid in solids]), axis=0)

    def make_site(x: float, degrees: float) -> tuple[Array, Array]:
        angle = np.radians(degrees)
        return np.array([x * length, 0, 0]), np.array([0, side * np.cos(angle), np.sin(angle)])

    far_end = np.zeros(3), np.array([1.0, 0, 0])
    if len(solids) == 1 and len(solids[0].normals) > 6 and width < min(3 * height, 0.99 * length):
        # A round thing rolls, so it gets a spiral of tags. The angles are those of an oval's normals.
        spiral = [(x, at + half) for half in (0, np.pi) for x, at in _SPIRAL_POSITIONS]
        oval = [(x, np.arctan2(height**2 * np.sin(at), width**2 * np.cos(at))) for x, at in spiral]
        return [make_site(x, np.degrees(at)) for x, at in oval] + [far_end]
    rim = [(np.zeros(3), np.array([np.sin(a), side * np.cos(a), 0])) for a in np.radians((0, 45, -45))]
    sides = rim if width > 0.99 * length else [make_site(-0.25, 0), make_site(0.25, 0)]
    return [*sides, make_site(-0.22, 90), make_site(0.22, 90), far_end]


def attach_tags(solids: list[ConvexPolytope], tags: TagSpec, side: float) -> list[TagDecal]:
    """Attach the largest tags that fit to the camera's `side` (the sign of y), the top and the far end."""
    unused_sizes_m, decals = dict(tags.sizes_m), list[TagDecal]()
    for interior_point, direction in _list_tag_sites(solids, side):
        distance, normal = _cast_rays(solids, (interior_point + _RAY_OFFSET_M * direction)[None], -direction)
        if np.isinf(distance[0]):  # the ray passes through a hole
            continue
        pose = compute_tag_pose(interior_point + (_RAY_OFFSET_M - distance[0]) * direction, normal[0])
        sizes = sorted(set(unused_sizes_m.values()), reverse=True)
        for size, min_cosine in [(size, _MIN_FLAT_COSINE) for size in sizes] + [
            (size, _MIN_WRAPPED_COSINE) for size in sizes[-1:]
        ]:
            sag_m, cosine = _sample_surface(
                solids,
                pose,
                size
                * BORDER_TO_TAG_RATIO
                * (1 if min_cosine == _MIN_FLAT_COSINE else _WRAPPED_CHORD_FRACTION),
            )
            is_smooth = sag_m.min() > -0.001 and sag_m.max() < size / 2 and cosine.min() > min_cosine
            # Only a surface that curves away lets a tag be wrapped.
            is_smooth &= min_cosine == _MIN_FLAT_COSINE or cosine.min() < 0.95
            is_free = all(
                other.tag_to_body[:3, 2] @ pose[:3, 2] < 0.1
                or np.abs(transform_points(invert_transform(pose), other.tag_to_body[:3, 3])[:2]).max()
                > (other.side_m + size * BORDER_TO_TAG_RATIO) / 2
                for other in decals
            )
            if is_smooth and is_free:
                tag_id = min(i for i in unused_sizes_m if unused_sizes_m[i] == size)
                decals.append(make_tag_decal(tag_id, unused_sizes_m.pop(tag_id), pose, solids))
                break
    return decals
