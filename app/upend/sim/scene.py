"""The MuJoCo model of one trial: table, wall, gripper and object.

Primitives and convex objects all have one layout, so that one batch can run any mix of them. An object of
several parts has one of a few more, by its part count. Its hull meets the table, and its parts meet the rest.
"""

import copy
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import mujoco
import numpy as np

from upend.common.arrays import Array
from upend.sim.solids import add_hull, add_solid, create_table_spec
from upend.task.compliance import FINGER_GAINS, MOVING_MASS_KG, PITCH_GAINS, compute_linear_gains
from upend.task.grippers import WSG32, GripperSpec
from upend.task.initial_state import InitialState
from upend.task.objects import Solid

WALL_SIZE_M = (0.1, 2.0, 0.5)
"""The wall is sunk into the table until it has the trial's height."""

ARM_QPOS = slice(0, 4)
"""x, y, z and pitch."""
FINGER_QPOS = slice(4, 6)
"""Each finger's distance from closed."""
OBJECT_QPOS = slice(6, 13)
GRIPPER_CONTACT_SENSOR = 0
TABLE_CONTACT_SENSOR = 1
SPRING_ACTUATORS = slice(0, 5)
DAMPER_ACTUATORS = slice(5, 10)

HIDDEN_GEOM_GROUP = 3
"""Geoms that are not to be drawn: padding, and the hull around an object's parts."""

_ACTUATOR_GEARS = {"x": 1, "y": 1, "z": 1, "pitch": 1, "lower": 2}
"""By joint. The width is twice the lower finger's travel."""
_BOX = mujoco.mjtGeom.mjGEOM_BOX
_MESH = mujoco.mjtGeom.mjGEOM_MESH
_PAD_SOLREF = (0.02, 1.0)
"""Finger pads are softer than the table and the wall."""
_PLACEHOLDER_VERTICES_M = (0, 0, 0, 0.01, 0, 0, 0, 0.01, 0, 0, 0, 0.01)
_MIN_FACE_EDGE_M = 1e-5
_MIN_PART_GEOM_COUNT = 4
_PARTS_MEMORY_BYTES = 4 << 20
"""For contacts and constraints. A wall can touch every part at once."""


@dataclass(frozen=True)
class SceneTemplate:
    """A compiled scene, which is copied for each trial."""

    model: mujoco.MjModel
    volume_m3: float
    pair_ids: dict[str, list[int]]
    """The contact pairs that take the friction of "table", "wall" and "finger"."""
    geom_ids: dict[str, list[int]]
    """The geoms that take the same frictions, for their contacts with an object's parts."""


def _add_gripper(spec: mujoco.MjSpec, gripper: GripperSpec) -> list[mujoco.MjsGeom]:
    width_m, thickness_m, length_m = gripper.finger_size_m
    slide, hinge = mujoco.mjtJoint.mjJNT_SLIDE, mujoco.mjtJoint.mjJNT_HINGE
    # The moving mass is the compliance law's, so it sits at the fingertip and has no weight.
    body = spec.worldbody.add_body(name="gripper", explicitinertial=True, gravcomp=1, ipos=(0, 0, 0))
    body.mass, body.inertia = MOVING_MASS_KG, [PITCH_GAINS.mass] * 3
    for name, axis in zip("xyz", np.eye(3), strict=True):
        body.add_joint(name=name, type=slide, axis=axis)
    body.add_joint(name="pitch", type=hinge, axis=(0, 1, 0))
    half_size_m = np.divide(gripper.body_size_m, 2)
    geoms = [body.add_geom(type=_BOX, size=half_size_m, pos=(0, 0, length_m + half_size_m[2]))]
    for name, sign in (("lower", 1), ("upper", -1)):
        finger = body.add_body(explicitinertial=True, ipos=(0, 0, 0), mass=1e-6, inertia=[1e-9] * 3)
        finger.add_joint(
            name=name,
            type=slide,
            axis=(sign, 0, 0),
            range=(-1e-5, gripper.max_opening_m / 2),
            armature=2 * FINGER_GAINS.mass,
        )
        size_m = (thickness_m / 2, width_m / 2, length_m / 2)
        geoms.append(finger.add_geom(type=_BOX, size=size_m, pos=(sign * thickness_m / 2, 0, length_m / 2)))
    # One drive moves both fingers, as in the real gripper.
    coupling = spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, name1="lower", name2="upper", solref=(0.01, 1))
    coupling.data[:5] = (0, 1, 0, 0, 0)
    return geoms


def _add_actuators(spec: mujoco.MjSpec) -> None:
    """Add a spring on each axis, then a damper on each. `create_trial_model` sets their gains."""
    for is_spring in (True, False):
        for joint, gear in _ACTUATOR_GEARS.items():
            actuator = spec.add_actuator(
                trntype=mujoco.mjtTrn.mjTRN_JOINT, target=joint, forcelimited=is_spring
            )
            actuator.biastype, actuator.gear[0] = mujoco.mjtBias.mjBIAS_AFFINE, gear
            actuator.forcerange = spec.joint(joint).actfrcrange = (-1, 1)


def _add_placeholder_mesh(spec: mujoco.MjSpec) -> mujoco.MjsMesh:
    return spec.add_mesh(name=f"mesh{len(spec.meshes)}", uservert=_PLACEHOLDER_VERTICES_M)


def _find_face(vertices_m: Array) -> tuple[int, int, int]:
    """Return the first three vertices that are not collinear, since MuJoCo refuses a face of no area."""
    offsets_m = vertices_m - vertices_m[0]
    second = int(np.argmax(np.linalg.norm(offsets_m, axis=1) > _MIN_FACE_EDGE_M))
    is_off_line = np.linalg.norm(np.cross(offsets_m, offsets_m[second]), axis=1) > _MIN_FACE_EDGE_M**2
    return 0, second, int(np.argmax(is_off_line))


def _add_object(spec: mujoco.MjSpec, solid: Solid) -> tuple[list[mujoco.MjsGeom], list[mujoco.MjsGeom]]:
    """Return the geoms of the hull or primitive, and those of the parts, if it has several true parts."""
    body = spec.worldbody.add_body(name="object", simple=False)
    body.add_freejoint()
    geoms, part_geoms = add_hull(spec, body, solid), []
    # A model's layout counts its geoms and its meshes' faces. So every model gets two object geoms and one
    # mesh, parts are padded to a power of two, and each mesh has one face. Collisions and inertia use a
    # mesh's hull, which MuJoCo builds from the vertices alone.
    if not spec.meshes:
        _add_placeholder_mesh(spec)
    if len(geoms) == 1:
        body.add_geom(size=(0.001, 0, 0), mass=0)
    if solid.true_shape is not None and (part_count := len(solid.true_shape.parts_m)) > 1:
        geoms[0].group = HIDDEN_GEOM_GROUP
        part_geoms = add_solid(spec, body, solid)
        for _ in range(max(_MIN_PART_GEOM_COUNT, 1 << (part_count - 1).bit_length()) - part_count):
            name = _add_placeholder_mesh(spec).name
            part_geoms.append(body.add_geom(type=_MESH, meshname=name, group=HIDDEN_GEOM_GROUP))
    for mesh in spec.meshes:
        mesh.userface, mesh.needhull = _find_face(np.reshape(mesh.uservert, (-1, 3))), True
        mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_CONVEX
    return geoms, part_geoms


def _enable_part_contacts(
    part_geoms: list[mujoco.MjsGeom], wall: mujoco.MjsGeom, gripper_geoms: list[mujoco.MjsGeom]
) -> None:
    """Leave these contacts to the midphase, whose boxes cull more parts than a listed pair's spheres."""
    for geom in part_geoms:
        geom.conaffinity = 1
    for geom in (wall, *gripper_geoms):
        # A contact takes all its parameters from the geom of higher priority.
        geom.contype = geom.priority = 1
    for geom in gripper_geoms:
        geom.solref = _PAD_SOLREF


def _add_contact_sensors(spec: mujoco.MjSpec) -> None:
    kinds = mujoco.mjtObj
    for kind, name in ((kinds.mjOBJ_XBODY, "gripper"), (kinds.mjOBJ_GEOM, "table")):
        sensor = spec.add_sensor(type=mujoco.mjtSensor.mjSENS_CONTACT, objtype=kind, objname=name)
        sensor.reftype, sensor.refname, sensor.intprm = kinds.mjOBJ_BODY, "object", (1, 0, 1)


def _compile_template(solid: Solid, gripper: GripperSpec) -> SceneTemplate:
    spec = create_table_spec()
    table = spec.geom("table")
    wall = spec.worldbody.add_body(name="wall").add_geom(type=_BOX, size=np.divide(WALL_SIZE_M, 2))
    gripper_geoms = _add_gripper(spec, gripper)
    _add_actuators(spec)
    object_geoms, part_geoms = _add_object(spec, solid)
    _add_contact_sensors(spec)
    # Pairs are listed, so that each has its own friction and no broad phase is needed.
    for index, geom in enumerate(spec.geoms):
        geom.name = geom.name or f"geom{index}"
        geom.contype = geom.conaffinity = 0
    paired_geoms = object_geoms
    if part_geoms:
        paired_geoms, spec.memory = [], _PARTS_MEMORY_BYTES
        _enable_part_contacts(part_geoms, wall, gripper_geoms)
    geom_pairs = {
        "table": [(table, geom) for geom in object_geoms + gripper_geoms],
        "wall": [(wall, geom) for geom in paired_geoms + gripper_geoms],
        "finger": [(finger, part) for finger in gripper_geoms for part in paired_geoms],
    }
    for surface, pairs in geom_pairs.items():
        for index, (first, second) in enumerate(pairs):
            pair = spec.add_pair(name=f"{surface}{index}", geomname1=first.name, geomname2=second.name)
            if first in gripper_geoms or second in gripper_geoms:
                pair.solref = _PAD_SOLREF
    model = spec.compile()
    # The padding is compiled as colliding, since the layout also counts the nodes of the midphase's tree.
    model.geom_conaffinity[[geom.id for geom in part_geoms[len(solid.parts) :]]] = 0
    geom_ids = {"table": [], "wall": [wall.id], "finger": [geom.id for geom in gripper_geoms]}
    pair_ids = {
        surface: [model.pair(f"{surface}{index}").id for index in range(len(pairs))]
        for surface, pairs in geom_pairs.items()
    }
    return SceneTemplate(
        model, float(model.body("object").mass[0] / object_geoms[0].density), pair_ids, geom_ids
    )


_templates: WeakKeyDictionary[Solid, dict[GripperSpec, SceneTemplate]] = WeakKeyDictionary()


def get_scene_template(solid: Solid, gripper: GripperSpec = WSG32) -> SceneTemplate:
    """Return the scene, which is compiled once and cached for as long as `solid` lives."""
    templates = _templates.setdefault(solid, {})
    if gripper not in templates:
        templates[gripper] = _compile_template(solid, gripper)
    return templates[gripper]


def _set_compliance_gains(model: mujoco.MjModel, initial_state: InitialState) -> None:
    gain_scale = initial_state.conditions.limits.gain_scale
    axes = [compute_linear_gains(initial_state.stiffness_n_per_m, gain_scale)] * 3
    axes += [PITCH_GAINS.scale_forces(gain_scale), FINGER_GAINS.scale_forces(gain_scale)]
    stiffness, damping, max_force, max_speed = np.array(
        [(axis.stiffness, axis.damping, axis.max_force, axis.max_speed) for axis in axes]
    ).T
    model.actuator_gainprm[SPRING_ACTUATORS, 0] = stiffness
    model.actuator_biasprm[SPRING_ACTUATORS, 1] = -stiffness
    model.actuator_biasprm[DAMPER_ACTUATORS, 2] = -damping
    model.actuator_biasprm[DAMPER_ACTUATORS, 2][ARM_QPOS] *= initial_state.conditions.pace
    model.actuator_forcerange[SPRING_ACTUATORS] = np.outer(damping * max_speed, (-1, 1))
    model.jnt_actfrcrange[SPRING_ACTUATORS] = np.outer(max_force * list(_ACTUATOR_GEARS.values()), (-1, 1))


def create_trial_model(initial_state: InitialState, scratch_data: dict[int, mujoco.MjData]) -> mujoco.MjModel:
    """Return a model with every sampled parameter. `scratch_data` caches an MjData by geom count."""
    template = get_scene_template(initial_state.solid, initial_state.conditions.gripper)
    model = copy.copy(template.model)
    model.body("wall").pos = (-WALL_SIZE_M[0] / 2, 0, initial_state.wall_height_m - WALL_SIZE_M[2] / 2)
    body = model.body("object")
    body.inertia *= initial_state.mass_kg / body.mass[0]
    body.mass = initial_state.mass_kg
    body.ipos[0] += initial_state.mass_shift_m
    for surface, friction in (
        ("table", initial_state.table_friction),
        ("wall", initial_state.wall_friction),
        ("finger", initial_state.finger_friction),
    ):
        model.pair_friction[template.pair_ids[surface], :2] = friction
        model.geom_friction[template.geom_ids[surface], 0] = friction
    _set_compliance_gains(model, initial_state)
    if model.ngeom not in scratch_data:
        scratch_data[model.ngeom] = mujoco.MjData(model)
    mujoco.mj_setConst(model, scratch_data[model.ngeom])
    return model
