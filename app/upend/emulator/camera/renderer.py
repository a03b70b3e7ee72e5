"""Colour and depth of the simulated cell, as a D435 with depth aligned to colour would give them."""

from dataclasses import dataclass

import mujoco
import numpy as np

from upend.common.arrays import Array
from upend.emulator.camera.noise import add_sensor_noise, apply_lens_blur
from upend.emulator.camera.raster import ConvexMesh, FrameBuffer, Window
from upend.emulator.camera.tags import TagDecal, attach_tags, compute_tag_pose, make_tag_decal
from upend.geometry.rotations import normalize_vectors
from upend.perception.tracking.convex import make_box_vertices, make_prism_vertices
from upend.perception.tracking.frame import CameraFrame
from upend.perception.tracking.poses import (
    invert_transform,
    make_transform,
    pose_to_transform,
    transform_points,
)
from upend.perception.tracking.rig import D435_COLOUR_INTRINSICS, Rig
from upend.sim.scene import HIDDEN_GEOM_GROUP

_COLOURS = {"world": (150, 140, 125), "wall": (175, 178, 182), "object": (205, 120, 60)}
_GRIPPER_COLOUR = (95, 100, 110)
_LIGHT_DIRECTION = (0.3, -0.4, 0.85)
_TABLE_SIZE_M = (4.0, 4.0, 0.02)


@dataclass(frozen=True, eq=False)
class _Part:
    body: int
    mesh: ConvexMesh
    """In its body's frame."""
    colour: Array


def _compute_geom_vertices(model: mujoco.MjModel, index: int) -> Array | None:
    geom, geom_types = model.geom(index), mujoco.mjtGeom
    if geom.group[0] == HIDDEN_GEOM_GROUP:
        return None
    match geom.type[0]:
        case geom_types.mjGEOM_PLANE:
            points = make_box_vertices(_TABLE_SIZE_M) - (0, 0, _TABLE_SIZE_M[2] / 2)
        case geom_types.mjGEOM_BOX:
            points = make_box_vertices(2 * geom.size)
        case geom_types.mjGEOM_CYLINDER:
            points = make_prism_vertices(2 * geom.size[[0, 0, 1]])
        case geom_types.mjGEOM_MESH:
            first, count = model.mesh_vertadr[geom.dataid[0]], model.mesh_vertnum[geom.dataid[0]]
            points = model.mesh_vert[first : first + count].astype(float)
        case _:  # the placeholder that gives every object two geoms
            return None
    return transform_points(pose_to_transform(np.append(geom.pos, geom.quat)), points)


class Renderer:
    """For one model of `sim.scene`: make another for the next object or wall. It needs no OpenGL.

    `rig.camera` is where the camera truly is. The gripper always has its calibration tag, and the object
    has tags if `tagged`.
    """

    def __init__(self, model: mujoco.MjModel, rig: Rig, tagged: bool = True, seed: int = 0) -> None:
        self._model, self._data = model, mujoco.MjData(model)
        self._cell_to_camera, self._rng = (
            invert_transform(pose_to_transform(rig.camera)),
            np.random.default_rng(seed),
        )
        self._object_body, gripper_body = model.body("object").id, model.body("gripper").id
        parts = [
            _Part(
                body,
                ConvexMesh.from_points(points),
                np.array(_COLOURS.get(model.body(body).name, _GRIPPER_COLOUR)),
            )
            for index, body in enumerate(model.geom_bodyid.tolist())
            if (points := _compute_geom_vertices(model, index)) is not None
        ]
        self._moving_parts = {
            body: [part for part in parts if model.body_rootid[part.body] == body]
            for body in (self._object_body, gripper_body)
        }
        solids = [part.mesh.solid for part in self._moving_parts[self._object_body]]
        tag_position = np.array(rig.tags.gripper_position_m)
        tag_pose = compute_tag_pose(tag_position, np.array([0, np.sign(tag_position[1]) or -1, 0]))
        self.stickers: dict[int, list[TagDecal]] = {
            self._object_body: attach_tags(solids, rig.tags, np.sign(rig.camera[1]) or -1) if tagged else [],
            gripper_body: [
                make_tag_decal(
                    rig.tags.gripper_id,
                    rig.tags.gripper_size_m,
                    tag_pose,
                    [self._moving_parts[gripper_body][0].mesh.solid],
                )
            ],
        }
        """By body."""
        mujoco.mj_kinematics(model, self._data)
        shape = (D435_COLOUR_INTRINSICS.resolution or ())[::-1]
        self._static_buffer = FrameBuffer(
            D435_COLOUR_INTRINSICS, np.zeros(shape, np.float32), np.zeros(shape, np.uint32)
        )
        for part in parts:
            if model.body_weldid[part.body] == 0:
                self._draw_part(self._static_buffer, part)
        self._static_colour = apply_lens_blur(self._static_buffer.rgba)

    def render(self, qpos: Array, time: float, covered: bool = False) -> CameraFrame:
        """Render the scene at `qpos`, with the timestamp `time`. If `covered`, a card blocks the lens.

        An object that is moved out of view, or under the table, leaves the table empty.
        """
        if covered:
            # The card is dark, and nearer than the minimum depth.
            colour, inverse_depth = (
                np.full_like(self._static_colour, 20),
                np.zeros_like(self._static_buffer.inverse_depth),
            )
        else:
            colour, inverse_depth = self._render_scene(qpos)
        return CameraFrame(
            *add_sensor_noise(colour, inverse_depth, D435_COLOUR_INTRINSICS, self._rng),
            D435_COLOUR_INTRINSICS,
            time,
        )

    def _render_scene(self, qpos: Array) -> tuple[Array, Array]:
        self._data.qpos[:] = qpos
        mujoco.mj_kinematics(self._model, self._data)
        frame_buffer = FrameBuffer(
            D435_COLOUR_INTRINSICS, self._static_buffer.inverse_depth.copy(), self._static_buffer.rgba.copy()
        )
        windows: list[Window] = []
        for body, parts in self._moving_parts.items():
            background = frame_buffer.inverse_depth.copy() if windows else self._static_buffer.inverse_depth
            part_windows = [window for part in parts if (window := self._draw_part(frame_buffer, part))]
            for decal in self.stickers[body] if part_windows else ():
                decal.draw_decal(frame_buffer, self._cell_to_camera @ self._get_body_pose(body), background)
            windows += part_windows
        colour = self._static_colour.copy()
        for rows, columns in windows:
            padded_window = np.s_[
                max(0, rows.start - 2) : rows.stop + 2, max(0, columns.start - 2) : columns.stop + 2
            ]
            colour[padded_window][1:-1, 1:-1] = apply_lens_blur(
                np.ascontiguousarray(frame_buffer.rgba[padded_window])
            )[1:-1, 1:-1]
        return colour, frame_buffer.inverse_depth

    def _get_body_pose(self, body: int) -> Array:
        return make_transform(self._data.xmat[body].reshape(3, 3), self._data.xpos[body])

    def _draw_part(self, frame_buffer: FrameBuffer, part: _Part) -> Window | None:
        pose = self._get_body_pose(part.body)
        brightness = 0.65 + 0.35 * part.mesh.solid.normals @ (
            normalize_vectors(np.array(_LIGHT_DIRECTION)) @ pose[:3, :3]
        )
        face_colours = (brightness[:, None] * part.colour).astype(np.uint32) @ np.array(
            [1, 1 << 8, 1 << 16], np.uint32
        )
        return frame_buffer.draw_mesh(part.mesh, self._cell_to_camera @ pose, face_colours)
