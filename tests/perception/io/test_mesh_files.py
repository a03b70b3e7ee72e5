"""Mesh files that are unusual, damaged, or costly to read."""

import json
import struct
import tracemalloc

import numpy as np
import pytest
import trimesh

from upend.errors import InvalidInputError, TooLargeError
from upend.perception.io import mesh_files
from upend.perception.io.mesh_files import read_mesh

BOX_SIZE_M = (0.12, 0.08, 0.03)
BOX = trimesh.creation.box(BOX_SIZE_M)
CAPSULE = trimesh.creation.capsule(0.1, 0.02, count=(8, 8))
EXPORT_OPTIONS = {
    "a.obj": {"file_type": "obj"},
    "binary.stl": {"file_type": "stl"},
    "ascii.stl": {"file_type": "stl_ascii"},
    "binary.ply": {"file_type": "ply"},
    "ascii.ply": {"file_type": "ply", "encoding": "ascii"},
    "a.glb": {"file_type": "glb"},
}


def export_mesh(mesh, filename):
    data = mesh.export(**EXPORT_OPTIONS[filename])
    return data.encode() if isinstance(data, str) else data


def measure_size_m(data, filename):
    return np.ptp(read_mesh(data, filename, None).vertices, axis=0)


def get_error_code(data, filename, error_type=InvalidInputError):
    with pytest.raises(error_type) as caught:
        read_mesh(data, filename, None)
    return caught.value.code


def build_glb(nodes, roots=(0,), vertex_count=8, **overrides):
    """Return a GLB whose mesh 0 is the box, with its vertex array padded to `vertex_count`."""
    positions = np.zeros((vertex_count, 3), "<f4")
    positions[:8] = BOX.vertices
    binary = positions.tobytes() + BOX.faces.astype("<u4").tobytes()
    document = {
        "asset": {"version": "2.0"},
        "scene": 0,
        "scenes": [{"nodes": list(roots)}],
        "nodes": nodes,
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "indices": 1}]}],
        "accessors": [
            {"bufferView": 0, "componentType": 5126, "count": vertex_count, "type": "VEC3"},
            {"bufferView": 1, "componentType": 5125, "count": 36, "type": "SCALAR"},
        ],
        "bufferViews": [
            {"buffer": 0, "byteLength": positions.nbytes},
            {"buffer": 0, "byteOffset": positions.nbytes, "byteLength": 144},
        ],
        "buffers": [{"byteLength": len(binary)}],
    }
    text = json.dumps(document | overrides).encode()
    text += b" " * (-len(text) % 4)
    chunks = (
        struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(binary), b"BIN") + binary
    )
    return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks


@pytest.mark.parametrize("filename", EXPORT_OPTIONS)
def test_reader_returns_outward_faces(filename):
    mesh = mesh_files.read_mesh(export_mesh(CAPSULE, filename), filename, None)
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).volume == pytest.approx(CAPSULE.volume, rel=1e-4)


@pytest.mark.parametrize("filename", EXPORT_OPTIONS)
def test_truncated_mesh_is_unreadable(filename):
    data = export_mesh(CAPSULE, filename)
    # An OBJ that has lost only faces whose vertices are all in use is an open mesh of the right size.
    lengths = np.linspace(0.3, 0.8 if filename == "a.obj" else 0.995, 25) * len(data)
    for length in lengths.astype(int):
        if filename == "a.obj" and data[length - 1 : length + 1].count(b"\n"):
            length += 3
        assert get_error_code(data[:length], filename) == "unreadable_mesh", length


@pytest.mark.parametrize("filename", ["a.obj", "ascii.ply"])
def test_mesh_without_its_last_face_lines_is_unreadable(filename):
    lines = export_mesh(CAPSULE, filename).strip().splitlines(keepends=True)
    assert get_error_code(b"".join(lines[: -len(CAPSULE.faces) // 2]), filename) == "unreadable_mesh"


def test_binary_ply_without_its_faces_is_unreadable():
    data = export_mesh(BOX, "binary.ply")
    assert get_error_code(data[: -13 * len(BOX.faces)], "a.ply") == "unreadable_mesh"


def test_ascii_stl_truncated_in_its_second_solid_is_unreadable():
    data = export_mesh(BOX, "ascii.stl")
    assert get_error_code(data + b"\n" + data[: len(data) // 2], "a.stl") == "unreadable_mesh"


def test_obj_ignores_stray_vertices_beside_a_closed_surface():
    assert measure_size_m(export_mesh(BOX, "a.obj") + b"v 1 1 1\n" * 5, "a.obj") == pytest.approx(BOX_SIZE_M)


@pytest.mark.parametrize(
    ("filename", "old", "new"),
    [
        ("a.obj", b" ", b"\t"),
        ("a.obj", b"\n", b"\r\n  "),
        ("a.obj", b"# ", b"# Geh\xe4use "),
        ("ascii.ply", b"comment ", b"comment Geh\xe4use "),
        ("ascii.stl", b"solid", b"solid Geh\xe4use"),
    ],
)
def test_whitespace_and_encoding_do_not_change_the_size(filename, old, new):
    assert measure_size_m(export_mesh(BOX, filename).replace(old, new), filename) == pytest.approx(BOX_SIZE_M)


def test_byte_order_mark_keeps_the_first_vertex():
    data = b"\xef\xbb\xbf" + export_mesh(BOX, "a.obj").partition(b"\n")[2]
    assert measure_size_m(data, "a.obj") == pytest.approx(BOX_SIZE_M)


@pytest.mark.parametrize("scale", ["e200", "e308", "e-200"])
def test_extreme_coordinates_have_an_implausible_size(scale):
    data = f"v 0 0 0\nv 1{scale} 0 0\nv 0 1{scale} 0\nv 0 0 1{scale}\nf 1 2 3\nf 1 2 4\n".encode()
    assert get_error_code(data, "a.obj") == "implausible_size"


def test_glb_accessor_is_rejected_from_its_declared_count():
    accessors = [{"componentType": 5126, "count": 10**12, "type": "VEC3"}]
    meshes = [{"primitives": [{"attributes": {"POSITION": 0}, "mode": 0}]}]
    data = build_glb([{"mesh": 0}], accessors=accessors, meshes=meshes)
    assert get_error_code(data, "a.glb", TooLargeError) == "mesh_too_large"


def test_glb_parts_do_not_copy_a_shared_vertex_array():
    meshes = [{"primitives": [{"attributes": {"POSITION": 0}, "indices": 1}]}] * 100
    data = build_glb([{"mesh": index} for index in range(100)], range(100), 100_000, meshes=meshes)
    tracemalloc.start()
    try:
        size_m = measure_size_m(data, "a.glb")
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert size_m == pytest.approx(BOX_SIZE_M)
    assert peak_bytes < 10 * 2**20


def test_glb_transforms_accumulate_through_deep_nesting():
    nodes = [{"mesh": 0, "translation": [1e-5, 0, 0], "children": [index + 1]} for index in range(2000)]
    assert measure_size_m(build_glb([*nodes, {}]), "a.glb")[0] == pytest.approx(0.14, abs=1e-4)


def test_glb_node_scales_then_rotates_and_mirroring_keeps_faces_outward():
    node = {"mesh": 0, "scale": [-2, 1, 1], "rotation": [0, 0, 0.5**0.5, 0.5**0.5]}
    mesh = mesh_files.read_mesh(build_glb([node]), "a.glb", None)
    assert np.ptp(mesh.vertices, axis=0) == pytest.approx((0.08, 0.24, 0.03))
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).volume == pytest.approx(2 * BOX.volume)


def test_mesh_over_face_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(mesh_files, "MAX_FACES", 11)
    with pytest.raises(TooLargeError, match="12 faces"):
        read_mesh(export_mesh(BOX, "binary.stl"), "part.stl", None)


def test_glb_node_cycle_is_rejected():
    assert get_error_code(build_glb([{"children": [0, 0]}]), "a.glb", TooLargeError) == "mesh_too_large"


@pytest.mark.parametrize("filename", ["tabs.obj", "indented.obj", "latin1.obj", "latin1.ply", "bom.obj"])
def test_recorded_files_give_their_size(shared, filename):
    expected_m = (0.16 if filename == "bom.obj" else 0.12, 0.08, 0.03)
    assert measure_size_m((shared / "cases" / filename).read_bytes(), filename) == pytest.approx(expected_m)


def test_glb_accessor_beyond_its_buffer_view_is_unreadable():
    views = [{"buffer": 0, "byteLength": 0}, {"buffer": 0, "byteOffset": 96, "byteLength": 144}]
    assert get_error_code(build_glb([{"mesh": 0}], bufferViews=views), "a.glb") == "unreadable_mesh"


def test_length_limit_applies_to_side_and_not_to_diagonal():
    box = trimesh.creation.box((0.39, 0.38, 0.05))
    # Dense vertices at one corner, as on a scan, turn the principal axes toward the diagonal.
    corner = trimesh.creation.icosphere(3, 0.01).apply_translation((0.18, 0.175, 0))
    data = export_mesh(trimesh.util.concatenate([box, corner]), "binary.ply")
    assert np.ptp(read_mesh(data, "binary.ply", None).vertices, axis=0) == pytest.approx((0.39, 0.38, 0.05))
