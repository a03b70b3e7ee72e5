"""The geometry of a detected wall, and the classification of the points near it."""

from dataclasses import dataclass

import numpy as np

from upend.common.arrays import Array, Range

_END_MARGIN_M = 0.03
_MIN_SHADOW_WIDTH_M = 0.004
_MIN_OCCLUDED_FRACTION = 0.005
_EDGE_ON_MAX_THICKNESS_MARGINS = 3
_EDGE_ON_MAX_OFFSET_M = 0.1
_OCCLUSION_SAMPLE_COUNT = 40
_MIN_ADJOINING_POINT_COUNT = 5
_MIN_FACE_POINT_COUNT = 10
_FACE_QUANTILE = 0.995
_FACE_CLEARANCE_M = 0.0003


@dataclass(frozen=True, eq=False)
class Wall:
    """A vertical slab on the table, in the table frame. The camera is above the origin."""

    axes: Array
    """(2, 2) unit rows: along the wall, and across it."""
    ends_m: Range
    """Its extent along the first axis."""
    faces_m: Range
    """Its extent along the second axis."""
    margin_m: float
    """How far noise scatters its points past a face."""
    height_m: float

    def compute_face_distances(self, points: Array) -> Array:
        """Return each point's distance from the nearer face: negative inside, and infinite past the ends."""
        along_m, across_m = self.axes @ points[:, :2].T
        distances_m = np.maximum(self.faces_m[0] - across_m, across_m - self.faces_m[1])
        is_alongside = (along_m > self.ends_m[0] - _END_MARGIN_M) & (along_m < self.ends_m[1] + _END_MARGIN_M)
        return np.where(is_alongside, distances_m, np.inf)

    def contains_points(self, points: Array) -> Array:
        """Return the mask of the points that lie in the slab or within its margin."""
        return self.compute_face_distances(points) <= self.margin_m

    def can_occlude(self, points: Array, camera_height_m: float) -> bool:
        """Return whether the wall is between the camera and `points`, and its top may hide some of them."""
        median_across_m = float(np.median(points[:, :2] @ self.axes[1]))
        face_m = self.faces_m[int(median_across_m > self.faces_m[1])]
        if face_m * (median_across_m - face_m) <= 0:
            return False
        camera_clearance_m = max(camera_height_m - self.height_m, 1e-3)
        shadow_widths_m = np.abs(face_m) * (self.height_m - points[:, 2]) / camera_clearance_m
        is_near_shadow = self.compute_face_distances(points) < shadow_widths_m + 2 * self.margin_m
        return bool(
            np.mean((shadow_widths_m > _MIN_SHADOW_WIDTH_M) & is_near_shadow) > _MIN_OCCLUDED_FRACTION
        )

    def sample_occluded_table_points(self) -> Array:
        """Return (n, 3) table points that the wall must hide. A thin wall seen edge on has none."""
        near_face_m, far_face_m = sorted(self.faces_m, key=abs)
        is_thin = abs(far_face_m - near_face_m) < _EDGE_ON_MAX_THICKNESS_MARGINS * self.margin_m
        if is_thin and abs(near_face_m) < _EDGE_ON_MAX_OFFSET_M:
            return np.empty((0, 3))
        along_m = np.linspace(*self.ends_m, _OCCLUSION_SAMPLE_COUNT)
        across_m = np.full_like(along_m, near_face_m + np.copysign(2 * self.margin_m, far_face_m))
        return np.insert(np.stack([along_m, across_m], axis=1) @ self.axes, 2, 0, axis=1)

    def classify_points(self, points: Array, near_object_mask: Array, exclusive_mask: Array) -> Array:
        """Return the mask of this wall's full-resolution points, to a millimetre where an object touches it.

        The wall beside the object locates the face. Within the margin, the object keeps only the points in
        front of that face that are neither wider nor higher than its own part just outside the margin.
        `exclusive_mask` marks the points that no other wall contains.
        """
        distances_m = self.compute_face_distances(points)
        wall_mask = distances_m <= self.margin_m
        adjoining_mask = exclusive_mask & near_object_mask & ~wall_mask & (distances_m < 2 * self.margin_m)
        if adjoining_mask.sum() < _MIN_ADJOINING_POINT_COUNT:
            return wall_mask

        along_m, across_m = self.axes @ points[:, :2].T
        heights_m = points[:, 2]
        is_positive_side = across_m > np.mean(self.faces_m)
        object_mask = is_positive_side == (is_positive_side[adjoining_mask].mean() > 0.5)
        object_mask &= heights_m <= heights_m[adjoining_mask].max()
        object_mask &= (along_m >= along_m[adjoining_mask].min()) & (along_m <= along_m[adjoining_mask].max())

        face_mask = exclusive_mask & ~near_object_mask & wall_mask & (distances_m > -self.margin_m)
        if face_mask.sum() >= _MIN_FACE_POINT_COUNT:
            face_offset_m = float(np.quantile(distances_m[face_mask], _FACE_QUANTILE)) + _FACE_CLEARANCE_M
        else:
            # A face seen edge on has no points, so none can be mistaken for the object's.
            face_offset_m = self.margin_m / 3
        return wall_mask & ~(object_mask & (distances_m > face_offset_m))


def classify_wall_points(walls: list[Wall], points: Array, near_object_mask: Array) -> Array:
    """Return which of the (n, 3) table-frame points around an object belong to any of `walls`."""
    containment_masks = [wall.contains_points(points) for wall in walls]
    containing_wall_counts = np.sum(containment_masks, axis=0)
    wall_mask = np.zeros(len(points), bool)
    for wall, is_contained in zip(walls, containment_masks, strict=True):
        wall_mask |= wall.classify_points(points, near_object_mask, containing_wall_counts == is_contained)
    return wall_mask
