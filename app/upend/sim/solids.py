"""Objects as MuJoCo geoms, and the contact physics that every simulated scene shares."""

import mujoco
import numpy as np

from upend.geometry.parts import HullPart, Part
from upend.task.objects import Solid

TIMESTEP_S = 0.005
_DEFAULT_DENSITY_KG_PER_M3 = 1000.0
"""MuJoCo's own, at which it weighs the geoms of a solid without a true shape."""

# MuJoCo's contact stiffness scales with the mass of the bodies. At its default impedance, 10 N would press a
# 20 g object several millimetres into the wall; at this one it is a fraction of a millimetre.
_TABLE_XML = f"""
<mujoco>
  <size memory="256K"/>
  <option timestep="{TIMESTEP_S}" integrator="implicitfast" cone="elliptic"
          tolerance="1e-6" ls_tolerance="0.1">
    <flag island="disable" autoreset="disable"/>
  </option>
  <default>
    <geom solref="0.01 1" solimp="0.99 0.999 0.001"/>
    <pair solref="0.01 1" solimp="0.99 0.999 0.001"/>
  </default>
  <worldbody><geom name="table" type="plane" size="0 0 1"/></worldbody>
</mujoco>
"""


def create_table_spec() -> mujoco.MjSpec:
    """Return an empty table with the cell's contact physics."""
    return mujoco.MjSpec.from_string(_TABLE_XML)


def _add_part(spec: mujoco.MjSpec, body: mujoco.MjsBody, part: Part) -> mujoco.MjsGeom:
    if isinstance(part, HullPart):
        mesh = spec.add_mesh(name=f"mesh{len(spec.meshes)}", uservert=part.vertices_m.ravel())
        return body.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=mesh.name)
    x, y, z = (side_m / 2 for side_m in part.size_m)
    geom_type, size = {
        "box": (mujoco.mjtGeom.mjGEOM_BOX, (x, y, z)),
        "cylinder": (mujoco.mjtGeom.mjGEOM_CYLINDER, (x, z, 0)),
    }[part.kind]
    return body.add_geom(type=geom_type, size=size, pos=part.position_m, quat=part.quaternion)


def _set_true_inertia(body: mujoco.MjsBody, solid: Solid) -> None:
    if (true_shape := solid.true_shape) is None:
        return
    body.explicitinertial, body.ipos = True, true_shape.centre_of_mass_m
    body.mass = true_shape.volume_m3 * _DEFAULT_DENSITY_KG_PER_M3
    body.fullinertia = (
        body.mass * true_shape.inertia_m2[np.array([0, 1, 2, 0, 0, 1]), np.array([0, 1, 2, 1, 2, 2])]
    )


def add_hull(spec: mujoco.MjSpec, body: mujoco.MjsBody, solid: Solid) -> list[mujoco.MjsGeom]:
    """Do as `add_solid`, with the outer hull in place of true parts. Against a plane they are equal."""
    _set_true_inertia(body, solid)
    parts = solid.parts if solid.vertices is None else (HullPart(solid.vertices),)
    return [_add_part(spec, body, part) for part in parts]


def add_solid(spec: mujoco.MjSpec, body: mujoco.MjsBody, solid: Solid) -> list[mujoco.MjsGeom]:
    """Add one geom for each part of `solid` to `body`, whose frame is the object frame."""
    _set_true_inertia(body, solid)
    return [_add_part(spec, body, part) for part in solid.parts]
