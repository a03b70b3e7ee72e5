"""STL geometry, binary or ASCII."""

import re
from array import array

import numpy as np

from upend.common.arrays import Array
from upend.perception.io.mesh import Mesh

_HEADER_BYTES = 84
_FACET_DTYPE = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("attributes", "<u2")])


def _parse_ascii_vertices(data: bytes) -> Array:
    text = data.lower()
    if text.rfind(b"endsolid") <= text.rfind(b"facet normal"):
        raise ValueError(
            "it is truncated, with neither the length that its header states nor a last endsolid"
        )
    coordinates = array("d")
    for match in re.finditer(rb"\svertex\s++([-+.\dni]\S*+)\s++(\S++)\s++(\S++)", text):
        coordinates.extend(map(float, match.groups()))
    if len(coordinates) % 9:
        raise ValueError("a facet does not have three vertices")
    return np.frombuffer(coordinates).reshape(-1, 3)


def parse_stl(data: bytes) -> Mesh:
    """Return all solids as one mesh with unshared vertices. Raises ValueError if the file is damaged."""
    stated_face_count = int.from_bytes(data[_HEADER_BYTES - 4 : _HEADER_BYTES], "little")
    if len(data) == _HEADER_BYTES + stated_face_count * _FACET_DTYPE.itemsize:
        vertices = (
            np.frombuffer(data, _FACET_DTYPE, offset=_HEADER_BYTES)["vertices"].astype(float).reshape(-1, 3)
        )
    else:
        vertices = _parse_ascii_vertices(data)
    return Mesh(vertices, np.arange(len(vertices)).reshape(-1, 3))
