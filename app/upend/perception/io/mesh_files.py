"""Decoding of mesh files, with checks of their unit and size."""

from pathlib import PurePath

import numpy as np

from upend.common.arrays import Array
from upend.errors import InvalidInputError, UpendError
from upend.geometry.hull import simplify_hull
from upend.perception.io.glb_files import parse_glb
from upend.perception.io.limits import MAX_FACES, check_byte_count, check_face_count
from upend.perception.io.mesh import Mesh
from upend.perception.io.obj_files import parse_obj
from upend.perception.io.ply_files import parse_ply
from upend.perception.io.stl_files import parse_stl

_PARSERS = {"obj": parse_obj, "stl": parse_stl, "ply": parse_ply, "glb": parse_glb}
_MAX_COORDINATE = 1e12
_MAX_CAUSE_LENGTH = 200
_MIN_VERTEX_COUNT = 4
_LENGTH_DECIMAL_COUNT = 4
"""A length is checked to 0.1 mm, since float32 coordinates put a 400 mm mesh just over the limit."""
MESH_FORMATS = tuple(_PARSERS)
METRES_PER_UNIT = {"m": 1.0, "mm": 0.001, "cm": 0.01, "in": 0.0254}
PLAUSIBLE_LENGTH_RANGE_M = (0.03, 0.4)
"""A mesh of any other length is assumed to have the wrong unit."""


def _parse_mesh(data: bytes, filename: str, mesh_format: str) -> Mesh:
    """Return all parts as one mesh, in the file's own unit and frame."""
    try:
        # Overflow gives infinite coordinates, which the caller rejects.
        with np.errstate(all="ignore"):
            mesh = _PARSERS[mesh_format](data)
    except UpendError, MemoryError:
        raise
    except Exception as error:  # A damaged file can fail any lookup or conversion.
        cause = str(error)[:_MAX_CAUSE_LENGTH]
        raise InvalidInputError(
            "unreadable_mesh",
            f"{filename!r} cannot be read as {mesh_format.upper()}: {cause}. Export it again.",
        ) from error
    check_face_count(len(mesh.faces) or len(mesh.vertices), MAX_FACES)
    return mesh


def _check_vertices(vertices: Array, filename: str, mesh_format: str) -> None:
    """Raise InvalidInputError unless `vertices` are finite, bounded, and enough for a solid."""
    if len(vertices) < _MIN_VERTEX_COUNT or not np.isfinite(vertices).all():
        cause = (
            "holds no solid" if len(vertices) < _MIN_VERTEX_COUNT else "has vertices that are NaN or infinite"
        )
        raise InvalidInputError(
            "unreadable_mesh", f"{filename!r} {cause}. Export it again as {mesh_format.upper()}."
        )
    if (max_coordinate := float(np.abs(vertices).max())) > _MAX_COORDINATE:
        raise InvalidInputError(
            "implausible_size",
            f"The mesh has a coordinate of {max_coordinate:.3g}, and the limit is {_MAX_COORDINATE:g}. "
            "Export it at its true size, near the origin.",
            {"units": []},
        )


def _measure_length(centred_vertices: Array, metres_per_unit: float) -> float:
    """Return the mesh's length in its own units, exactly enough to decide whether it is too long."""
    principal_axes = np.linalg.eigh(centred_vertices.T @ centred_vertices)[1]
    length = float(np.ptp(centred_vertices @ principal_axes, axis=0).max())
    # The principal axes of a near-square object can run along its diagonal.
    if 1 < length * metres_per_unit / PLAUSIBLE_LENGTH_RANGE_M[1] <= np.sqrt(3):
        from trimesh.bounds import oriented_bounds

        hull_vertices = simplify_hull(centred_vertices * metres_per_unit)
        return min(length, float(oriented_bounds(hull_vertices)[1].max()) / metres_per_unit)
    return length


def _check_unit(centred_vertices: Array, unit: str) -> None:
    """Raise `implausible_size`, with the units that fit, unless the mesh's length is plausible in `unit`."""
    length_in_units = _measure_length(centred_vertices, METRES_PER_UNIT[unit])
    lengths_m = {name: length_in_units * scale for name, scale in METRES_PER_UNIT.items()}
    min_length_m, max_length_m = PLAUSIBLE_LENGTH_RANGE_M
    plausible_units = [
        name
        for name, length_m in lengths_m.items()
        if min_length_m <= round(length_m, _LENGTH_DECIMAL_COUNT) <= max_length_m
    ]
    if unit in plausible_units:
        return
    options = " or ".join(f"unit={name} ({lengths_m[name] * 1000:.0f} mm long)" for name in plausible_units)
    remedy = f"Send {options}." if plausible_units else "Export it at its true size."
    raise InvalidInputError(
        "implausible_size",
        f"Read in {unit}, the mesh is about {lengths_m[unit]:.3g} m long, and an object must be "
        f"{min_length_m}-{max_length_m} m. {remedy}",
        {"units": plausible_units},
    )


def read_mesh(data: bytes, filename: str, unit: str | None) -> Mesh:
    """Return the mesh in metres, centred on the mean of its vertices.

    Without `unit` the file is taken to be in metres, and rejected if it cannot be.
    """
    check_byte_count(len(data), "The mesh file")
    mesh_format = PurePath(filename).suffix.lower().removeprefix(".")
    if mesh_format not in MESH_FORMATS:
        raise InvalidInputError(
            "not_a_mesh", f"{filename!r} does not end in .obj, .stl, .ply or .glb. Export it as one of those."
        )
    if (unit := unit or "m") not in METRES_PER_UNIT:
        raise InvalidInputError(
            "unknown_unit", f"The unit {unit!r} is not one of {', '.join(METRES_PER_UNIT)}."
        )
    mesh = _parse_mesh(data, filename, mesh_format)
    _check_vertices(mesh.vertices, filename, mesh_format)
    centred_vertices = mesh.vertices - mesh.vertices.mean(axis=0)
    _check_unit(centred_vertices, unit)
    return Mesh(centred_vertices * METRES_PER_UNIT[unit], mesh.faces)
