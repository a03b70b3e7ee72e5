"""Helpers for tests that drive the dashboard in a browser."""

import cv2
import numpy as np

TIMEOUT_MS = 90_000
OPERATOR_KEY = "operator-key"
VIEWER_KEY = "viewer-key"
KEY_ENVIRONMENT = {"UPEND_API_KEY": OPERATOR_KEY, "UPEND_VIEWER_KEY": VIEWER_KEY}

_MIN_OBJECT_PIXEL_COUNT = 500
_POLL_PERIOD_MS = 250
_MAX_POLL_COUNT = 60


def sign_in(page, key):
    page.get_by_label("Key").fill(key)
    page.get_by_role("button", name="Sign in").click()


def find_object_pixels(canvas):
    """Return the (column, row) of each pixel of the object in `canvas`, or None if it is not visible."""
    image = cv2.imdecode(np.frombuffer(canvas.screenshot(), np.uint8), cv2.IMREAD_COLOR)
    hue, saturation, _ = cv2.split(cv2.cvtColor(image, cv2.COLOR_BGR2HSV))
    # The object is the only orange body in the scene.
    pixels = np.argwhere(((hue > 8) & (hue < 18) & (saturation > 140)).T)
    return pixels if len(pixels) > _MIN_OBJECT_PIXEL_COUNT else None


def wait_for_object_pixels(canvas, predicate=lambda _: True):
    """Return the object's pixels in `canvas`, once it is visible and `predicate` accepts them."""
    for _ in range(_MAX_POLL_COUNT):
        if (pixels := find_object_pixels(canvas)) is not None and predicate(pixels):
            return pixels
        canvas.page.wait_for_timeout(_POLL_PERIOD_MS)
    raise AssertionError("The canvas shows no object whose pixels satisfy `predicate`.")


def detect_object_pose(page):
    """Classify the object in the first 3D view as "upright" or "flat". Return None if it is not visible."""
    if (pixels := find_object_pixels(page.locator(".canvas canvas").first)) is None:
        return None
    column_std, row_std = pixels.std(axis=0)
    return "upright" if row_std > column_std else "flat"


def wait_for_object_pose(page, expected_pose):
    for _ in range(_MAX_POLL_COUNT):
        if (pose := detect_object_pose(page)) == expected_pose:
            return
        page.wait_for_timeout(_POLL_PERIOD_MS)
    raise AssertionError(f"The 3D view shows pose={pose!r}; expected {expected_pose!r}.")
