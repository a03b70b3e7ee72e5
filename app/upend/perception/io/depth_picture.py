"""A viewable PNG of a depth file, even of one that cannot be measured."""

import cv2
import numpy as np

from upend.perception.io.camera_files import read_camera_file
from upend.perception.io.depth_files import find_raw_resolution, read_depth, scale_depth
from upend.perception.io.upload import DepthUpload

_DEPTH_PERCENTILES = (0.5, 97)
_FARTHEST_GREY_LEVEL = 40


def render_depth_png(upload: DepthUpload) -> bytes:
    """Return a PNG in which nearer is lighter and no reading is black. The depth's unit does not matter."""
    calibrations = read_camera_file(upload.camera) if upload.camera else []
    resolution = find_raw_resolution(upload.depth, [entry.intrinsics.resolution for entry in calibrations])
    depth = scale_depth(read_depth(upload.depth, upload.filename, resolution), 1.0)
    depth = np.asarray(cv2.medianBlur(depth, 3), np.float32)
    valid_mask = depth > 0
    near, far = np.percentile(depth[valid_mask], _DEPTH_PERCENTILES).tolist() if valid_mask.any() else (0, 1)
    nearness = np.clip((far - depth) / max(far - near, 1e-6), 0, 1)
    grey_levels = (nearness * (255 - _FARTHEST_GREY_LEVEL) + _FARTHEST_GREY_LEVEL) * valid_mask
    image = cv2.applyColorMap(grey_levels.astype(np.uint8), cv2.COLORMAP_BONE)
    return cv2.imencode(".png", image)[1].tobytes()
