"""The trajectory codec: a gzipped `.npy` structured array, with one record for each frame."""

import gzip
import io
from collections.abc import Mapping

import numpy as np

from upend.common.arrays import Array
from upend.errors import ConflictError

FRAME_FORMAT_VERSION = 1
_COMPRESSION_LEVEL = 3


def encode_frames(frames: Mapping[str, Array]) -> bytes:
    # A structured array has one header. The nine headers of an .npz would be a quarter of its size.
    dtype = [(name, values.dtype, values.shape[1:]) for name, values in frames.items()]
    records = np.empty(len(frames["t"]), dtype)
    for name, values in frames.items():
        records[name] = values
    buffer = io.BytesIO()
    np.save(buffer, records, allow_pickle=False)
    return gzip.compress(buffer.getvalue(), compresslevel=_COMPRESSION_LEVEL, mtime=0)


def decode_frames(data: bytes, format_version: int) -> dict[str, Array]:
    if format_version != FRAME_FORMAT_VERSION:
        raise ConflictError(
            "newer_format",
            f"This trajectory has format {format_version}, and "
            f"this version reads {FRAME_FORMAT_VERSION}. Upgrade Upend.",
        )
    records = np.load(io.BytesIO(gzip.decompress(data)), allow_pickle=False)
    return {name: records[name] for name in records.dtype.names}
