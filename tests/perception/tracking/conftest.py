"""A simulated scene whose object and gripper are posed directly, and the camera that renders it."""

from dataclasses import replace

import numpy as np
import pytest

from upend.emulator.camera.renderer import Renderer
from upend.perception.tracking.frame import CameraFrame
from upend.perception.tracking.poses import rotation_vector_to_matrix, transform_to_pose
from upend.perception.tracking.rig import Hand, Rig
from upend.perception.tracking.track import Track
from upend.sim import scene
from upend.sim.cell import SimCell, seeded_start
from upend.task.compliance import compute_gripper_pose
from upend.task.conditions import NOMINAL
from upend.task.objects import Solid

FRAME_PERIOD_S = 0.1


class RenderedScene:
    """One object and the gripper beside a 100 mm wall. No physics runs."""

    def __init__(self, solid: Solid | None = None, rig: Rig | None = None, has_tags: bool = True):
        self.solid = solid or Solid("box", (0.11, 0.07, 0.03))
        self.rig = rig or Rig()
        cell = SimCell(1)
        initial_state, rng = seeded_start(self.solid, NOMINAL, 0)
        cell.place(np.arange(1), [(replace(initial_state, wall_height_m=0.1), rng)])
        self.model = cell.models[0]
        self.qpos = cell.batch.bind("qpos")[0].copy()
        self.renderer = Renderer(self.model, self.rig, has_tags)
        self.time_s = 0.0
        self.set_object_pose()
        self.set_gripper_pose(0.35, 0.1, 0.15)

    def set_object_pose(self, x=0.1, y=0.0, yaw_deg=0.0, rise_deg=0.0, roll_deg=0.0, lift_m=0.0):
        """Centre the object at (x, y) metres, with its box's lowest edge `lift_m` above the table."""
        yaw, rise, roll = np.radians((yaw_deg, rise_deg, roll_deg))
        object_to_cell = np.eye(4)
        object_to_cell[:3, :3] = (
            rotation_vector_to_matrix((0, 0, yaw))
            @ rotation_vector_to_matrix((0, -rise, 0))
            @ rotation_vector_to_matrix((roll, 0, 0))
        )
        length, _, height = self.solid.size
        object_to_cell[:3, 3] = x, y, (length * np.sin(rise) + height * np.cos(rise)) / 2 + lift_m
        self.object_pose = self.qpos[scene.OBJECT_QPOS] = transform_to_pose(object_to_cell)

    def remove_object(self):
        """Move the object under the table, out of view."""
        self.set_object_pose(lift_m=-1)

    def set_gripper_pose(self, x, y, z, pitch_rad=np.pi / 4, width_m=0.0):
        """Put the fingertips at (x, y, z) metres in the cell frame."""
        self.qpos[scene.ARM_QPOS] = (x, y, z, pitch_rad)
        self.qpos[scene.FINGER_QPOS] = width_m / 2
        self.hand = Hand(compute_gripper_pose(np.array([[x, y, z, pitch_rad]]))[0], width_m)

    def render_view(self, is_covered=False) -> tuple[CameraFrame, Hand]:
        """Advance the clock by one frame period, and return the frame with the gripper's state."""
        self.time_s += FRAME_PERIOD_S
        return self.renderer.render(self.qpos, self.time_s, is_covered), self.hand

    def compute_errors(self, track: Track) -> tuple[float, float]:
        """Return the track's position error in millimetres and its rotation error in degrees."""
        position_error_m = np.linalg.norm(track.pose[:3] - self.object_pose[:3])
        cosine = min(1, abs(track.pose[3:] @ self.object_pose[3:]))
        return position_error_m * 1000, np.degrees(2 * np.arccos(cosine))


@pytest.fixture(scope="session")
def make_scene():
    """`make_scene(solid, rig, has_tags)` creates a `RenderedScene`."""
    return RenderedScene
