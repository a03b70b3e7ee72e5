"""The pinhole camera. Its frame has x to the image's right, y down and z along the optical axis."""

from dataclasses import dataclass

import numpy as np

from upend.common.arrays import Array


@dataclass(frozen=True)
class Intrinsics:
    """Pinhole parameters in pixels, with the centre of the first pixel at (0, 0)."""

    fx: float
    fy: float
    cx: float
    cy: float
    resolution: tuple[int, int] | None = None
    """The width and height of the calibrated image, if known."""

    @property
    def parameters(self) -> tuple[float, float, float, float]:
        return self.fx, self.fy, self.cx, self.cy

    @property
    def focal_length_px(self) -> float:
        return (self.fx + self.fy) / 2

    def compute_rays(self, columns: Array, rows: Array) -> Array:
        """Return (..., 3) rays through those pixels, with z = 1 so that depth times a ray is the point."""
        x, y = np.broadcast_arrays((columns - self.cx) / self.fx, (rows - self.cy) / self.fy)
        return np.stack([x, y, np.ones_like(x)], axis=-1)

    def project_points(self, points: Array) -> tuple[Array, Array]:
        """Return the columns and rows at which (..., 3) camera-frame points appear."""
        x, y, z = np.moveaxis(points, -1, 0)
        return x / z * self.fx + self.cx, y / z * self.fy + self.cy

    def compute_ray_components(self, direction: Array, columns: Array, rows: Array) -> Array:
        """Return a float32 image of each ray's component along `direction`, without building the rays."""
        column_terms = direction[0] * (columns - self.cx) / self.fx + direction[2]
        row_terms = direction[1] * (rows - self.cy) / self.fy
        return column_terms.astype(np.float32) + row_terms.astype(np.float32)[:, None]
