"""Decoding of depth files. Each reader checks the stated size before it decodes."""

import io
import math
import struct
import zipfile
from collections.abc import Callable, Iterable
from typing import IO

import cv2
import numpy as np

from upend.common.arrays import Array
from upend.errors import InvalidInputError, UpendError
from upend.perception.io.limits import check_byte_count, check_pixel_count

_ACCEPTED_FORMATS = "a 16-bit PNG or TIFF, a float TIFF or EXR, .npy, .npz, or the RealSense Viewer's .raw"
_MIN_SIDE_PX = 32
_RAW_BYTES_PER_PIXEL = 2
_PICTURE_SIGNATURES = (b"\xff\xd8\xff", b"GIF8", b"BM", b"RIFF")
_NO_READING_SENTINEL = np.uint16(65535)
_MAX_DEPTH = 1e8
"""It excludes infinities, and the huge values that renderers give the background."""


def _make_picture_error(description: str) -> InvalidInputError:
    return InvalidInputError(
        "picture_not_depth",
        f"The file is {description}, which holds colours and not distances. "
        f"Send the depth values: {_ACCEPTED_FORMATS}. "
        "The PNG that the Viewer saves is colourised; send the .raw beside it, with its metadata CSV.",
    )


def _decode_image(data: bytes) -> Array:
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if image is None:
        raise ValueError("its pixels do not decode")
    return image


def _read_png(data: bytes) -> Array:
    width, height, bit_depth = struct.unpack_from(">IIB", data, 16)
    check_pixel_count(width, height)
    if bit_depth < 16:
        raise _make_picture_error("a colourised or 8-bit picture")
    return _decode_image(data)


def _read_tiff(data: bytes) -> Array:
    from PIL.TiffImagePlugin import IMAGELENGTH, IMAGEWIDTH, ImageFileDirectory_v2

    is_big_tiff = b"+" in data[2:4]
    tags = ImageFileDirectory_v2(data[: 16 if is_big_tiff else 8])
    stream = io.BytesIO(data)
    stream.seek(tags.next)
    tags.load(stream)
    check_pixel_count(tags[IMAGEWIDTH], tags[IMAGELENGTH])
    return _decode_image(data)


def _read_exr(data: bytes) -> Array:
    import OpenEXR

    value_count = 0
    for part in OpenEXR.File(io.BytesIO(data), header_only=True).parts:
        first_pixel, last_pixel = part.header["dataWindow"]
        width, height = (
            int(last) - int(first) + 1 for first, last in zip(first_pixel, last_pixel, strict=True)
        )
        check_pixel_count(width, height)
        value_count += width * height * len(part.header["channels"])
    check_byte_count(value_count, "With all its channels, the EXR")
    channels = OpenEXR.File(io.BytesIO(data), separate_channels=True).channels()
    depth_names = [name for name in channels if name.lower().rpartition(".")[2] in ("z", "depth")]
    names = depth_names if len(depth_names) == 1 else [name for name in channels if name != "A"]
    return np.stack([channels[name].pixels for name in names], axis=-1)


def _read_npy_shape(stream: IO[bytes]) -> tuple[int, ...]:
    version = np.lib.format.read_magic(stream)
    read = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    return read(stream)[0]


def _is_image_shape(shape: tuple[int, ...]) -> bool:
    return sum(side >= _MIN_SIDE_PX for side in shape) >= 2


def _read_npy(data: bytes) -> Array:
    shape = _read_npy_shape(io.BytesIO(data))
    if _is_image_shape(shape):
        check_pixel_count(*sorted(shape)[-2:])
    check_byte_count(math.prod(shape), "The array")
    return np.load(io.BytesIO(data), allow_pickle=False)


def _read_npz(data: bytes) -> Array:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_byte_count(sum(member.file_size for member in archive.infolist()), "Unpacked, the archive")
        array_names = [name for name in archive.namelist() if name.endswith(".npy")]
        image_names = [name for name in array_names if _is_image_shape(_read_npy_shape(archive.open(name)))]
        candidate_names = [name for name in image_names if "depth" in name.lower()] or image_names
        if len(candidate_names) != 1:
            raise InvalidInputError(
                "not_depth",
                f"The archive holds {len(candidate_names)} arrays that could be the depth image "
                f"({', '.join(candidate_names[:8]) or 'none'}). "
                "Save one frame: numpy.savez(path, depth=frame).",
            )
        return _read_npy(archive.read(candidate_names[0]))


def find_raw_resolution(data: bytes, resolutions: Iterable[tuple[int, int] | None]) -> tuple[int, int] | None:
    """Return the first of `resolutions` at which a .raw file has the length of `data`, or None."""
    return next(
        (size for size in resolutions if size and _RAW_BYTES_PER_PIXEL * size[0] * size[1] == len(data)), None
    )


def _read_raw(data: bytes, resolution: tuple[int, int] | None) -> Array:
    if resolution is None:
        raise InvalidInputError(
            "missing_resolution",
            "A .raw file does not state its resolution. Send the Viewer's _metadata.csv as `camera`.",
        )
    width, height = resolution
    check_pixel_count(width, height)
    if len(data) != (byte_count := _RAW_BYTES_PER_PIXEL * width * height):
        raise InvalidInputError(
            "intrinsics_mismatch",
            f"The .raw file holds {len(data)} bytes, but {width} x {height} takes {byte_count}. "
            "Send the _Depth.raw and the _Depth_metadata.csv of one snapshot.",
        )
    return np.frombuffer(data, "<u2").reshape(height, width)


def _detect_format(data: bytes) -> tuple[str, Callable[[bytes], Array]] | None:
    """Return the name and the reader of the format whose signature begins `data`, or None."""
    formats = (
        ("PNG", b"\x89PNG", _read_png),
        ("TIFF", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), _read_tiff),
        ("EXR", b"v/1\x01", _read_exr),
        (".npy", b"\x93NUMPY", _read_npy),
        (".npz", b"PK\x03\x04", _read_npz),
    )
    return next(((name, read) for name, magic, read in formats if data.startswith(magic)), None)


def _extract_depth_channel(image: Array) -> Array:
    image = image.squeeze()
    if image.dtype.itemsize == 1:
        raise _make_picture_error("a colourised or 8-bit picture")
    if image.dtype.kind in "uif" and image.ndim == 3 and image.shape[2] <= 4:
        # Renderers often write the same depth to R, G and B.
        if not all(
            np.array_equal(image[..., 0], channel, equal_nan=True)
            for channel in image.transpose(2, 0, 1)[1:3]
        ):
            raise _make_picture_error("an image whose channels differ")
        image = image[..., 0]
    if image.dtype.kind not in "uif" or image.ndim != 2 or not _is_image_shape(image.shape):
        raise InvalidInputError(
            "not_depth",
            f"The file holds {image.dtype} values of shape {image.shape}. "
            f"Send one H x W frame of integers or floats, at least {_MIN_SIDE_PX} pixels a side.",
        )
    return image


def read_depth(data: bytes, filename: str, resolution: tuple[int, int] | None) -> Array:
    """Return a (height, width) array in the file's own unit. Only a headerless .raw needs `resolution`."""
    check_byte_count(len(data), "The depth file")
    detected_format = _detect_format(data)
    if detected_format is None:
        if filename.lower().endswith(".raw"):
            return _read_raw(data, resolution)
        if data.startswith(_PICTURE_SIGNATURES):
            raise _make_picture_error("a JPEG or another 8-bit picture")
        raise InvalidInputError("not_depth", f"{filename!r} is not a depth image. Send {_ACCEPTED_FORMATS}.")
    name, read = detected_format
    try:
        image = read(data)
    except UpendError, MemoryError:
        raise
    except Exception as error:  # The decoders share no error type.
        raise InvalidInputError(
            "unreadable_depth", f"{filename!r} cannot be read as {name} depth: {error}. Save it again."
        ) from error
    return _extract_depth_channel(image)


def scale_depth(image: Array, depth_scale: float) -> Array:
    """Return `image` times `depth_scale` as C-ordered float32, with 0 for each invalid reading."""
    with np.errstate(over="ignore", invalid="ignore"):
        depth = np.multiply(image, depth_scale, dtype=np.float32, order="C")
    invalid_mask = image == _NO_READING_SENTINEL
    if image.dtype.kind != "u":
        invalid_mask |= ~((depth > 0) & (depth < _MAX_DEPTH))
    depth[invalid_mask] = 0
    return depth
