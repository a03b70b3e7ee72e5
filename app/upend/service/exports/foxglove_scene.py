"""A trial's scene as Foxglove primitives. Each body is drawn in its own frame, which `/tf` moves."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from foxglove import messages as fg

from upend.geometry.parts import IDENTITY
from upend.schemas.trials import Frame

WORLD_FRAME_ID = "world"
_ORIGIN_POSE = (0.0, 0.0, 0.0, *IDENTITY)
_FINGER_SIGNS = {"lower_finger": 1, "upper_finger": -1}
"""The side of the gripper's x axis on which each finger lies."""

_TABLE_SIZE_M = (0.7, 0.6, 0.01)
_TABLE_CENTRE_M = (0.3, 0.0, -0.005)
_WALL_THICKNESS_M = 0.05
_ARROW_LENGTH_M_PER_N = 0.005
_ARROW_HEAD_FRACTION = 0.25
_ARROW_SHAFT_DIAMETER_M = 0.003
_ARROW_HEAD_DIAMETER_M = 0.007

_OBJECT_COLOR = fg.Color(r=0.95, g=0.6, b=0.15, a=1)
_FORCE_COLOR = fg.Color(r=0.9, g=0.15, b=0.15, a=1)
_TABLE_COLOR = fg.Color(r=0.75, g=0.75, b=0.75, a=1)
_WALL_COLOR = fg.Color(r=0.6, g=0.6, b=0.6, a=1)
_FINGER_COLOR = fg.Color(r=0.5, g=0.5, b=0.5, a=1)
_GRIPPER_COLOR = fg.Color(r=0.3, g=0.3, b=0.3, a=1)


def _to_vector(values: Sequence[float]) -> fg.Vector3:
    return fg.Vector3(x=values[0], y=values[1], z=values[2])


def _to_quaternion(values: Sequence[float]) -> fg.Quaternion:
    return fg.Quaternion(w=values[0], x=values[1], y=values[2], z=values[3])


def to_foxglove_pose(pose: Sequence[float]) -> fg.Pose:
    """Convert a position in metres followed by a (w, x, y, z) quaternion."""
    return fg.Pose(position=_to_vector(pose), orientation=_to_quaternion(pose[3:]))


def _build_hull_triangles(vertices_m: Sequence[Sequence[float]]) -> fg.TriangleListPrimitive:
    from trimesh.convex import convex_hull

    # Triangles share no vertices, so that a viewer shades each face flat.
    corners_m = convex_hull(np.array(vertices_m)).triangles.reshape(-1, 3).tolist()
    points = [fg.Point3(x=x, y=y, z=z) for x, y, z in corners_m]
    return fg.TriangleListPrimitive(pose=to_foxglove_pose(_ORIGIN_POSE), points=points, color=_OBJECT_COLOR)


def _build_object_primitives(parts: Iterable[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Convert a scene's `parts` to primitives, keyed by their field of `SceneEntity`."""
    primitives: dict[str, list[Any]] = defaultdict(list)
    for part in parts:
        if part["kind"] == "hull":
            primitives["triangles"].append(_build_hull_triangles(part["vertices_m"]))
            continue
        pose, size = to_foxglove_pose(part["pose"]), _to_vector(part["size_m"])
        if part["kind"] == "box":
            primitives["cubes"].append(fg.CubePrimitive(pose=pose, size=size, color=_OBJECT_COLOR))
        else:
            primitives["cylinders"].append(
                fg.CylinderPrimitive(pose=pose, size=size, bottom_scale=1, top_scale=1, color=_OBJECT_COLOR)
            )
    return primitives


def build_scene_update(scene: Mapping[str, Any], timestamp: fg.Timestamp) -> fg.SceneUpdate:
    """Return the table, wall, object, gripper and fingers of `scene`, as `describe_scene` returns it."""

    def build_entity(name: str, frame_id: str, **primitives: Any) -> fg.SceneEntity:
        return fg.SceneEntity(
            timestamp=timestamp, id=name, frame_id=frame_id, frame_locked=True, **primitives
        )

    def build_box(
        name: str, frame_id: str, size_m: Sequence[float], centre_m: Sequence[float], color: fg.Color
    ) -> fg.SceneEntity:
        pose = to_foxglove_pose([*centre_m, *IDENTITY])
        return build_entity(
            name, frame_id, cubes=[fg.CubePrimitive(pose=pose, size=_to_vector(size_m), color=color)]
        )

    wall_height_m = scene["wall"]["height_m"]
    wall_size_m = (_WALL_THICKNESS_M, _TABLE_SIZE_M[1], wall_height_m)
    wall_centre_m = (-_WALL_THICKNESS_M / 2, 0, wall_height_m / 2)
    width_m, thickness_m, length_m = scene["gripper"]["finger_size_m"]
    body_size_m = scene["gripper"]["body_size_m"]
    entities = [
        build_box("table", WORLD_FRAME_ID, _TABLE_SIZE_M, _TABLE_CENTRE_M, _TABLE_COLOR),
        build_box("wall", WORLD_FRAME_ID, wall_size_m, wall_centre_m, _WALL_COLOR),
        build_entity("object", "object", **_build_object_primitives(scene["object"]["parts"])),
        build_box("gripper", "gripper", body_size_m, (0, 0, length_m + body_size_m[2] / 2), _GRIPPER_COLOR),
    ]
    for name, sign in _FINGER_SIGNS.items():
        centre_m = (sign * thickness_m / 2, 0, length_m / 2)
        entities.append(build_box(name, name, (thickness_m, width_m, length_m), centre_m, _FINGER_COLOR))
    return fg.SceneUpdate(entities=entities)


def build_frame_transforms(frame: Frame, timestamp: fg.Timestamp) -> fg.FrameTransforms:
    links = [(WORLD_FRAME_ID, "object", frame.object_pose), (WORLD_FRAME_ID, "gripper", frame.gripper_pose)]
    links += [
        ("gripper", name, [sign * frame.finger_width_m / 2, 0, 0, *IDENTITY])
        for name, sign in _FINGER_SIGNS.items()
    ]
    return fg.FrameTransforms(
        transforms=[
            fg.FrameTransform(
                timestamp=timestamp,
                parent_frame_id=parent_id,
                child_frame_id=child_id,
                translation=_to_vector(pose),
                rotation=_to_quaternion(pose[3:]),
            )
            for parent_id, child_id, pose in links
        ]
    )


def build_force_arrow(frame: Frame, timestamp: fg.Timestamp) -> fg.SceneUpdate:
    """Return the force on the gripper as an arrow from the fingertip, in the world frame."""
    x, y, z = frame.force_n
    magnitude_n = float(np.linalg.norm(frame.force_n))
    # An arrow points along its own x axis. This is the shortest rotation from that axis to the force.
    quaternion = np.array([magnitude_n + x, 0, -z, y] if y or z else [x >= 0, 0, 0, x < 0], float)
    length_m = magnitude_n * _ARROW_LENGTH_M_PER_N
    arrow = fg.ArrowPrimitive(
        pose=to_foxglove_pose([*frame.gripper_pose[:3], *quaternion / np.linalg.norm(quaternion)]),
        shaft_length=(1 - _ARROW_HEAD_FRACTION) * length_m,
        shaft_diameter=_ARROW_SHAFT_DIAMETER_M,
        head_length=_ARROW_HEAD_FRACTION * length_m,
        head_diameter=_ARROW_HEAD_DIAMETER_M,
        color=_FORCE_COLOR,
    )
    return fg.SceneUpdate(
        entities=[fg.SceneEntity(timestamp=timestamp, id="force", frame_id=WORLD_FRAME_ID, arrows=[arrow])]
    )
