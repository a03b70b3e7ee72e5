"""Binary glTF 2.0 geometry.

A small file can declare much geometry, so sizes are checked before anything is allocated. The cost is
linear in the nodes and in the placed faces, whatever the depth of the hierarchy.
"""

import base64
import json
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from upend.common.arrays import Array
from upend.errors import TooLargeError
from upend.perception.io.limits import check_face_count
from upend.perception.io.mesh import Mesh, build_mesh, concatenate_meshes

MAX_PART_COUNT = 20_000
_JSON_OFFSET = 20
_CHUNK_HEADER_BYTES = 8
_COMPONENT_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_COMPONENT_COUNTS = {"SCALAR": 1, "VEC3": 3}
_TRIANGLES = 4
_TRIANGLE_STRIP = 5
_TRIANGLE_FAN = 6
_UNSUPPORTED_EXTENSIONS = {
    "KHR_draco_mesh_compression",
    "EXT_meshopt_compression",
    "KHR_meshopt_compression",
    "EXT_mesh_gpu_instancing",
}

type JsonObject = dict[str, Any]


def _split_chunks(data: bytes) -> tuple[JsonObject, memoryview]:
    """Return the JSON document and the binary chunk."""
    if not data.startswith(b"glTF") or len(data) < _JSON_OFFSET:
        raise ValueError("it has no glTF header")
    version, stated_length, json_length = struct.unpack_from("<III", data, 4)
    if version != 2:
        raise ValueError(f"it has version {version}, and only version 2 is read")
    if len(data) < stated_length:
        raise ValueError(f"it is truncated, with {len(data):,} of its {stated_length:,} bytes")
    json_end = _JSON_OFFSET + json_length
    return json.loads(data[_JSON_OFFSET:json_end]), memoryview(data)[json_end + _CHUNK_HEADER_BYTES :]


class _AccessorReader:
    """Reads accessors as views of the file's buffers, and copies only the sparse ones."""

    def __init__(self, document: JsonObject, binary_chunk: memoryview) -> None:
        self._document = document
        self._buffers = [
            memoryview(base64.b64decode(buffer["uri"].partition("base64,")[2]))
            if "uri" in buffer
            else binary_chunk
            for buffer in document.get("buffers", [])
        ]
        self._arrays: dict[int, Array] = {}
        self._copied_row_count = 0

    def _view_rows(self, source: JsonObject, component_type: int, shape: tuple[int, int]) -> Array:
        view = self._document["bufferViews"][source["bufferView"]]
        start = view.get("byteOffset", 0)
        dtype = np.dtype(_COMPONENT_TYPES[component_type])
        row_bytes = shape[1] * dtype.itemsize
        strides = (max(view.get("byteStride", 0), row_bytes), dtype.itemsize)
        buffer = self._buffers[view["buffer"]][start : start + view["byteLength"]]
        offset = source.get("byteOffset", 0)
        if offset < 0 or offset + (shape[0] - 1) * strides[0] + row_bytes > len(buffer):
            raise ValueError(
                f"an accessor of {shape[0]:,} rows exceeds its buffer view of {len(buffer):,} bytes"
            )
        return np.ndarray(shape, dtype, buffer, offset, strides)

    def _load_accessor(self, accessor: JsonObject) -> Array:
        component_type = accessor["componentType"]
        shape = (accessor["count"], _COMPONENT_COUNTS[accessor["type"]])
        if "bufferView" in accessor:
            rows = self._view_rows(accessor, component_type, shape)
        else:
            rows = np.broadcast_to(np.zeros((), _COMPONENT_TYPES[component_type]), shape)
        if sparse := accessor.get("sparse"):
            self._copied_row_count += len(rows) + sparse["count"]
            check_face_count(self._copied_row_count // 3)
            indices = self._view_rows(
                sparse["indices"], sparse["indices"]["componentType"], (sparse["count"], 1)
            )
            rows = rows.copy()
            rows[indices[:, 0]] = self._view_rows(sparse["values"], component_type, (len(indices), shape[1]))
        return rows

    def read_rows(self, index: int) -> Array:
        """Return the (count, 1) or (count, 3) values of accessor `index`, in its own dtype."""
        if index not in self._arrays:
            self._arrays[index] = self._load_accessor(self._document["accessors"][index])
        return self._arrays[index]


def _compute_local_transform(node: JsonObject) -> Array:
    """Return the 4 x 4 transform from the node's frame to its parent's."""
    if "matrix" in node:
        return np.array(node["matrix"], float).reshape(4, 4).T
    transform = np.eye(4)
    if "rotation" in node:
        from scipy.spatial.transform import Rotation

        transform[:3, :3] = Rotation.from_quat(node["rotation"]).as_matrix()
    transform[:3, :3] *= node.get("scale", 1.0)
    transform[:3, 3] = node.get("translation", 0.0)
    return transform


def _iterate_parts(document: JsonObject) -> Iterator[tuple[JsonObject, Array]]:
    """Yield each primitive that the scene places, with its 4 x 4 transform to the scene's frame."""
    nodes = document.get("nodes", [])
    if document.get("scenes"):
        roots = document["scenes"][document.get("scene", 0)].get("nodes", [])
    else:
        roots = sorted(set(range(len(nodes))).difference(*(node.get("children", []) for node in nodes)))
    stack = [(index, np.eye(4)) for index in reversed(roots)]
    visit_count = 0
    while stack:
        index, parent_transform = stack.pop()
        node = nodes[index]
        primitives = document["meshes"][node["mesh"]]["primitives"] if "mesh" in node else []
        children = node.get("children", [])
        # This also ends a cycle, and a hierarchy that lists nodes under several parents.
        visit_count += max(len(primitives), 1)
        if visit_count + len(stack) + len(children) > MAX_PART_COUNT:
            detail = f"The mesh places over {MAX_PART_COUNT:,} nodes or parts. Join them into one."
            raise TooLargeError("mesh_too_large", detail)
        transform = parent_transform @ _compute_local_transform(node)
        yield from ((primitive, transform) for primitive in primitives)
        stack += [(child, transform) for child in reversed(children)]


def _count_faces(document: JsonObject, primitive: JsonObject) -> int:
    """Return the primitive's triangles, or its vertices if it has only points or lines."""
    mode = primitive.get("mode", _TRIANGLES)
    position_index = primitive["attributes"]["POSITION"]
    accessor_index = primitive.get("indices", position_index) if mode >= _TRIANGLES else position_index
    count = max(document["accessors"][accessor_index]["count"], 0)
    return count // 3 if mode == _TRIANGLES else count


def _triangulate_indices(indices: Array, mode: int) -> Array:
    if mode == _TRIANGLES:
        return indices.reshape(-1, 3)
    faces = np.stack([indices[:-2], indices[1:-1], indices[2:]], axis=1)
    if mode == _TRIANGLE_FAN:
        faces[:, 0] = indices[0]
    elif mode == _TRIANGLE_STRIP:
        faces[1::2] = faces[1::2, ::-1]
    else:
        raise ValueError(f"a primitive has the unknown mode {mode}")
    return faces


def _load_part(
    document: JsonObject, reader: _AccessorReader, primitive: JsonObject, transform: Array
) -> Mesh:
    position_index = primitive["attributes"]["POSITION"]
    mode = primitive.get("mode", _TRIANGLES)
    positions = reader.read_rows(position_index)
    if mode < _TRIANGLES:
        part = Mesh(positions.astype(float))
    else:
        indices = (
            reader.read_rows(primitive["indices"])[:, 0]
            if "indices" in primitive
            else np.arange(len(positions))
        )
        if not len(faces := _triangulate_indices(indices.astype(np.int64), mode)):
            return Mesh(np.empty((0, 3)))
        part = build_mesh(positions, faces)
    vertices = part.vertices
    if document["accessors"][position_index].get("normalized") and positions.dtype.kind != "f":
        vertices = np.maximum(vertices / np.iinfo(positions.dtype).max, -1)
    is_mirrored = np.linalg.det(transform[:3, :3]) < 0
    return Mesh(
        vertices @ transform[:3, :3].T + transform[:3, 3], part.faces[:, ::-1] if is_mirrored else part.faces
    )


def parse_glb(data: bytes) -> Mesh:
    """Return the default scene as one mesh. Raises any exception if the file is damaged."""
    document, binary_chunk = _split_chunks(data)
    if extensions := _UNSUPPORTED_EXTENSIONS.intersection(document.get("extensionsRequired", [])):
        raise ValueError(f"it needs the extension {min(extensions)}, which is not supported")
    parts = [part for part in _iterate_parts(document) if "POSITION" in part[0]["attributes"]]
    check_face_count(sum(_count_faces(document, primitive) for primitive, _ in parts))
    reader = _AccessorReader(document, binary_chunk)
    return concatenate_meshes([_load_part(document, reader, *part) for part in parts])
