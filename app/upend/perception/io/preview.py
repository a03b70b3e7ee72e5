"""A preview image of a measurement, in which a wrong selection is easy to notice."""

import cv2
import numpy as np

from upend.common.arrays import Array
from upend.perception.measurement.result import Measurement, SelectionMask

_PANEL_SIZE_PX = 384
_WHITE = (255, 255, 255)


def _colorize_heights(heights_m: Array, object_height_m: float) -> Array:
    levels = np.clip(heights_m / object_height_m * 200 + 20, 0, 255).astype(np.uint8)
    return cv2.applyColorMap(levels, cv2.COLORMAP_TURBO)


def _render_scene_panel(selection: SelectionMask, object_height_m: float) -> Array:
    """Return the scene in grey, with the object coloured and outlined, and black for no reading."""
    grey_levels = (
        np.clip(70 + selection.heights / object_height_m * 90, 30, 210).astype(np.uint8)
        * selection.valid_mask
    )
    image = np.where(
        selection.object_mask[..., None],
        _colorize_heights(selection.heights, object_height_m),
        grey_levels[..., None],
    )
    panel_size_px = (
        max(1, round(_PANEL_SIZE_PX * grey_levels.shape[1] / grey_levels.shape[0])),
        _PANEL_SIZE_PX,
    )
    image = cv2.resize(image, panel_size_px, interpolation=cv2.INTER_NEAREST)
    object_mask = cv2.resize(
        selection.object_mask.astype(np.uint8), panel_size_px, interpolation=cv2.INTER_NEAREST
    )
    contours, _ = cv2.findContours(object_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(image, contours, -1, _WHITE)


def render_preview_png(measurement: Measurement) -> bytes:
    """Return a PNG of the height map, beside the scene with the object marked if there is a selection."""
    object_height_m = measurement.size[2]
    image = cv2.resize(
        _colorize_heights(measurement.height_map, object_height_m),
        (_PANEL_SIZE_PX, _PANEL_SIZE_PX),
        interpolation=cv2.INTER_NEAREST,
    )
    caption = " x ".join(f"{side_m * 1000:.0f}" for side_m in measurement.size) + " mm"
    cv2.putText(
        image, caption, (10, _PANEL_SIZE_PX - 10), cv2.FONT_HERSHEY_SIMPLEX, 0.6, _WHITE, 1, cv2.LINE_AA
    )
    if measurement.selection is not None:
        image = np.hstack([_render_scene_panel(measurement.selection, object_height_m), image])
    return cv2.imencode(".png", image)[1].tobytes()
