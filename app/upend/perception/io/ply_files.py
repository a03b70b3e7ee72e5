"""PLY geometry: trimesh's loader, after the checks against the header that it omits."""

import io
import re
from codecs import BOM_UTF8

import numpy as np

from upend.perception.io.limits import check_face_count
from upend.perception.io.mesh import Mesh, build_mesh


def _check_ascii_rows(rows: list[bytes], row_count: int, last_properties: list[list[bytes]]) -> None:
    """Raise ValueError unless there are `row_count` rows, and the last has all of `last_properties`."""
    if len(rows) < row_count:
        raise ValueError(
            f"it is truncated, with {len(rows):,} of the {row_count:,} rows that its header states"
        )
    fields, position = rows[row_count - 1].split(), 0
    for declaration in last_properties:
        is_list = declaration[1] == b"list" and position < len(fields)
        position += 1 + (int(fields[position]) if is_list else 0)
    if position > len(fields):
        raise ValueError("it is truncated inside its last row")


def parse_ply(data: bytes) -> Mesh:
    """Return the file's mesh or point cloud. Raises any exception if the file is damaged."""
    import trimesh

    if not (header_end := re.search(rb"(?m)^end_header[ \t\r]*+\n", data)):
        raise ValueError("it has no end_header line")
    lines = data[: header_end.end()].removeprefix(BOM_UTF8).splitlines()
    # Comments are in any encoding, and trimesh accepts only UTF-8.
    header = [
        words for words in map(bytes.split, lines) if words and words[0] not in (b"comment", b"obj_info")
    ]
    body = data[header_end.end() :]
    counts: dict[bytes, int] = {}
    properties: dict[bytes, list[list[bytes]]] = {}
    for words in header:
        if words[0] == b"element":
            counts[words[1]], properties[words[1]] = int(words[2]), []
        elif words[0] == b"property" and counts:
            properties[next(reversed(counts))].append(words)
    check_face_count(counts.get(b"face") or counts.get(b"vertex", 0))
    if b"ascii" in header[1] and (names := [name for name, count in counts.items() if count > 0]):
        rows = [row for row in body.splitlines() if row.strip()]
        _check_ascii_rows(rows, sum(counts[name] for name in names), properties[names[-1]])
        body = b"\n".join(rows)
        del rows
    stream = io.BytesIO(b"\n".join([*map(b" ".join, header), body]))
    loaded = trimesh.exchange.ply.load_ply(stream, fix_texture=False, skip_materials=True)
    polygons = loaded.get("faces")
    faces = trimesh.geometry.triangulate_quads([] if polygons is None else polygons)
    if counts.get(b"face") and not len(faces):
        raise ValueError("it is truncated before its faces")
    return build_mesh(loaded.get("vertices", np.empty((0, 3))), np.asarray(faces, np.int64).reshape(-1, 3))
