"""The size limits of one upload."""

from upend.errors import TooLargeError

MAX_UPLOAD_BYTES = 64 * 2**20
MAX_PIXELS = 16_000_000
MAX_FACES = 2_000_000
MAX_CAMERA_BYTES = 4 * 2**20


def check_byte_count(byte_count: int, description: str, limit: int = MAX_UPLOAD_BYTES) -> None:
    if byte_count > limit:
        raise TooLargeError(
            "upload_too_large",
            f"{description} holds {byte_count / 2**20:.1f} MB, over the limit of {limit / 2**20:g} MB. "
            "Send less.",
        )


def check_pixel_count(width_px: int, height_px: int) -> None:
    if width_px * height_px > MAX_PIXELS:
        raise TooLargeError(
            "image_too_large",
            f"The image is {width_px} x {height_px}, and the limit is {MAX_PIXELS // 10**6} megapixels. "
            "Send one frame at the camera's own resolution.",
        )


def check_face_count(face_count: int, limit: int = MAX_FACES) -> None:
    """Raise `mesh_too_large` above `limit`. For a point cloud, pass its point count."""
    if face_count > limit:
        raise TooLargeError(
            "mesh_too_large",
            f"The mesh has at least {face_count:,} faces, and the limit is {limit:,}. Decimate it.",
        )
