"""Wavefront OBJ geometry. It is read as bytes, so the encoding of names and comments does not matter."""

import io
import re
from array import array
from codecs import BOM_UTF8

import numpy as np

from upend.common.arrays import Array
from upend.perception.io.limits import check_face_count
from upend.perception.io.mesh import Mesh, build_mesh

_HEADER_BYTES = 4096
_MIN_LOST_VERTEX_COUNT = 3
_MIN_LOST_VERTEX_FRACTION = 0.02


def _parse_statements(data: bytes) -> tuple[Array, Array]:
    """Return the (n, 3) vertices, and the (m, 3) zero-based faces with polygons split into triangle fans."""
    coordinates, corners = array("d"), array("q")
    for line in io.BytesIO(data):
        keyword, *fields = line.partition(b"#")[0].split() or [b""]
        if keyword not in (b"v", b"f"):
            continue
        if len(fields) < 3:
            raise ValueError(f"the statement {line.strip()[:60].decode('latin-1')!r} is incomplete")
        if keyword == b"v":
            coordinates.extend(map(float, fields[:3]))
            continue
        numbers = [int(field.partition(b"/")[0]) for field in fields]
        # Indices count from 1, or backward from the latest vertex.
        indices = [number - 1 if number >= 0 else number + len(coordinates) // 3 for number in numbers]
        for position in range(1, len(indices) - 1):
            corners.extend((indices[0], indices[position], indices[position + 1]))
        check_face_count(len(corners) // 3)
    return np.frombuffer(coordinates).reshape(-1, 3), np.frombuffer(corners, np.int64).reshape(-1, 3)


def _has_boundary(mesh: Mesh) -> bool:
    """Return whether an edge belongs to one face only."""
    edges = np.sort(np.stack([mesh.faces, np.roll(mesh.faces, 1, axis=1)]), axis=0)
    return bool((np.unique(edges[0] * len(mesh.vertices) + edges[1], return_counts=True)[1] == 1).any())


def _ends_inside_vertex(data: bytes) -> bool:
    """Return whether the last line is unterminated, and less precise than the fixed-point lines before it."""
    *lines, last_line = data[-_HEADER_BYTES:].split(b"\n")
    decimal_counts = {len(line.rpartition(b".")[2]) for line in lines[1:] if line.startswith(b"v ")}
    return (
        last_line.startswith(b"v ")
        and len(decimal_counts) == 1
        and len(last_line.split()[-1].partition(b".")[2]) < min(decimal_counts)
        and all(b"." in line.split()[-1] for line in lines[1:] if line.startswith(b"v "))
    )


def _check_complete(data: bytes, vertex_count: int, mesh: Mesh) -> None:
    """Raise ValueError on signs of truncation. The format has no end marker, and counts only in comments."""
    if stated := re.search(rb"(?mi)^# *faces: *(\d{1,12})$", data[:_HEADER_BYTES]):
        if len(mesh.faces) < int(stated[1]):
            raise ValueError(f"it is truncated, with {len(mesh.faces):,} of its {int(stated[1]):,} faces")
        return
    if not len(mesh.faces) and _ends_inside_vertex(data):
        raise ValueError("it is truncated inside a vertex")
    # Faces follow their vertices, so losing the last faces both opens the surface and strands vertices.
    unused_count = vertex_count - len(mesh.vertices)
    threshold = max(_MIN_LOST_VERTEX_COUNT, _MIN_LOST_VERTEX_FRACTION * vertex_count)
    if unused_count >= (threshold if data.endswith(b"\n") else 1) and _has_boundary(mesh):
        raise ValueError(
            f"it appears truncated, since its surface is open and {unused_count:,} of its "
            f"{vertex_count:,} vertices belong to no face"
        )


def parse_obj(data: bytes) -> Mesh:
    """Return the faces of all groups as one mesh. Raises ValueError if the file is damaged."""
    data = data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n").replace(b"\\\n", b" ")
    vertices, faces = _parse_statements(data)
    mesh = build_mesh(vertices, faces)
    _check_complete(data, len(vertices), mesh)
    return mesh
