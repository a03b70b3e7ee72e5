"""Convex solids drawn into a depth buffer, exactly to the pixel's centre.

The buffer holds inverse depth, in which a plane is linear across the image.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from upend.common.arrays import Array
from upend.perception.camera import Intrinsics
from upend.perception.tracking.convex import ConvexPolytope
from upend.perception.tracking.poses import transform_points

type Window = tuple[slice, slice]
_NEAR_PLANE_M = 0.01
_SUBPIXEL_BITS = 4
_MAX_CLIPPED_FACE_COUNT = 6


@dataclass(frozen=True, eq=False)
class ConvexMesh:
    solid: ConvexPolytope
    faces: list[Array]
    """For each plane, its vertices' indices in order round it."""

    @classmethod
    def from_points(cls, points: Array) -> Self:
        solid = ConvexPolytope.from_points(points)
        faces = []
        for normal, is_on_plane in zip(
            solid.normals, solid.compute_plane_distances(solid.vertices).T > -2e-6, strict=True
        ):
            radial_vectors = solid.vertices[is_on_plane] - solid.vertices[is_on_plane].mean(axis=0)
            angles = np.arctan2(
                radial_vectors @ np.cross(normal, radial_vectors[0]), radial_vectors @ radial_vectors[0]
            )
            faces.append(np.flatnonzero(is_on_plane)[np.argsort(angles)])
        return cls(solid, faces)


def compute_pixel_window(points: Array, intrinsics: Intrinsics, shape: tuple[int, ...]) -> Window | None:
    """Return the pixels that the hull of (n, 3) camera-frame `points` may cover, or None."""
    if points[:, 2].max() < _NEAR_PLANE_M:
        return None
    if points[:, 2].min() < _NEAR_PLANE_M:
        return slice(0, shape[0]), slice(0, shape[1])
    rows, columns = (
        slice(max(0, int(coordinates.min())), min(count, int(coordinates.max()) + 2))
        for coordinates, count in zip(intrinsics.project_points(points)[::-1], shape, strict=False)
    )
    return (rows, columns) if rows.start < rows.stop and columns.start < columns.stop else None


def _rasterize_by_clipping(
    planes: Array, front: Array, x: Array, y: Array, face_colours: Array
) -> tuple[Array, Array]:
    """Return inverse depth and colour. A ray is inside from the last front plane to the first back one."""
    near = np.full((len(y), len(x)), np.inf, np.float32)
    far, pixel_colours = np.zeros_like(near), np.zeros(near.shape, np.uint32)
    for (a, b, c), is_front, colour in zip(planes, front, face_colours, strict=True):
        inverse = (a * x + c) + (b * y)[:, None]
        if is_front:
            np.copyto(pixel_colours, colour, where=inverse < near)
            np.minimum(near, inverse, out=near)
        else:
            np.maximum(far, inverse, out=far)
    return near * (near > far), pixel_colours


def _compute_hull_mask(outline: Array, shape: tuple[int, int]) -> Array:
    """Mask the pixels whose centres are in the hull of `outline`. OpenCV fills half a pixel too wide."""
    start = cv2.convexHull(outline.astype(np.float32))[:, 0]
    step = np.roll(start, -1, axis=0) - start
    edge_fraction = (np.arange(shape[0])[:, None] - start[:, 1]) / np.where(step[:, 1] == 0, 1e-9, step[:, 1])
    crossings, crosses = start[:, 0] + edge_fraction * step[:, 0], (edge_fraction >= 0) & (edge_fraction <= 1)
    left = np.where(crosses, crossings, np.inf).min(axis=1, keepdims=True).astype(np.float32)
    right = np.where(crosses, crossings, -np.inf).max(axis=1, keepdims=True).astype(np.float32)
    columns = np.arange(shape[1], dtype=np.float32)
    return (columns >= left) & (columns <= right)


class FrameBuffer:
    """Inverse depth, and colour as one RGBA word a pixel."""

    def __init__(self, intrinsics: Intrinsics, inverse_depth: Array, rgba: Array) -> None:
        self.intrinsics, self.inverse_depth, self.rgba = intrinsics, inverse_depth, rgba
        self.ray_x = ((np.arange(inverse_depth.shape[1]) - intrinsics.cx) / intrinsics.fx).astype(np.float32)
        self.ray_y = ((np.arange(inverse_depth.shape[0]) - intrinsics.cy) / intrinsics.fy).astype(np.float32)

    def draw_mesh(self, mesh: ConvexMesh, mesh_to_camera: Array, face_colours: Array) -> Window | None:
        """Draw `mesh` with one colour per face. Return the window of pixels that it may cover."""
        points = transform_points(mesh_to_camera, mesh.solid.vertices)
        normals = mesh.solid.normals @ mesh_to_camera[:3, :3].T
        offsets = mesh.solid.offsets + normals @ mesh_to_camera[:3, 3]
        window, front = compute_pixel_window(points, self.intrinsics, self.inverse_depth.shape), offsets < 0
        if window is None or not front.any():
            return None
        planes = (normals / np.where(np.abs(offsets) < 1e-9, 1e-9, offsets)[:, None]).astype(np.float32)
        x, y = self.ray_x[window[1]], self.ray_y[window[0]]
        if len(planes) <= _MAX_CLIPPED_FACE_COUNT or points[:, 2].min() < _NEAR_PLANE_M:
            inverse_depth, pixel_colours = _rasterize_by_clipping(planes, front, x, y, face_colours)
        else:
            points_2d = np.stack(self.intrinsics.project_points(points), axis=1) - (
                window[1].start,
                window[0].start,
            )
            fixed_points = np.rint(points_2d * 2**_SUBPIXEL_BITS).astype(np.int32)
            faces = np.zeros((len(y), len(x)), np.int32)
            # The faces seen most squarely go last: their planes err least where a fill overshoots.
            order = np.argsort(-offsets)
            for face in order[front[order]].tolist():
                cv2.fillConvexPoly(faces, fixed_points[mesh.faces[face]], face + 1, shift=_SUBPIXEL_BITS)
            index = faces.astype(np.intp)
            a, b, c = (np.insert(column, 0, 0).take(index) for column in planes.T)
            inverse_depth = (a * x + b * y[:, None] + c) * _compute_hull_mask(points_2d, (len(y), len(x)))
            pixel_colours = np.insert(face_colours, 0, 0).take(index)
        np.copyto(self.rgba[window], pixel_colours, where=inverse_depth > self.inverse_depth[window])
        np.maximum(self.inverse_depth[window], inverse_depth, out=self.inverse_depth[window])
        return window
