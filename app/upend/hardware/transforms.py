"""Between the flange's pose in the robot's base frame and the gripper's configuration in the cell's frame.

A configuration is the fingertips' x, y and z, then pitch, roll and yaw, for a rotation of
Rz(yaw) Rx(roll) Ry(pitch). A policy moves the first four, and the last two are 0 while it does.
"""

from collections.abc import Sequence
from math import asin, atan2, cos, radians, sin

import numpy as np

from upend.common.arrays import Array
from upend.hardware.config_sections import CellFrameConfig, ToolConfig
from upend.perception.tracking.poses import (
    invert_transform,
    make_transform,
    pose_to_transform,
    rotation_vector_to_matrix,
)


def compute_gripper_transform(configuration: Sequence[float]) -> Array:
    x, y, z, pitch, roll, yaw = configuration
    cp, sp, cr, sr, cy, sy = cos(pitch), sin(pitch), cos(roll), sin(roll), cos(yaw), sin(yaw)
    return np.array(
        [
            (cy * cp - sy * sr * sp, -sy * cr, cy * sp + sy * sr * cp, x),
            (sy * cp + cy * sr * sp, cy * cr, sy * sp - cy * sr * cp, y),
            (-cr * sp, sr, cr * cp, z),
            (0.0, 0.0, 0.0, 1.0),
        ]
    )


def make_z_rotation(angle_deg: float) -> Array:
    return rotation_vector_to_matrix((0, 0, radians(angle_deg)))


def make_wrench_shift_matrix(offset_m: Sequence[float] | Array) -> Array:
    """Return the 6 x 6 matrix that moves the reference point of a wrench from `offset_m` to the origin."""
    shift = np.eye(6)
    shift[3:, :3] = np.cross(offset_m, np.eye(3)).T
    return shift


class CellTransforms:
    """Poses are 4 x 4 matrices."""

    def __init__(self, frame: CellFrameConfig, tool: ToolConfig) -> None:
        self.cell_to_base = pose_to_transform(np.array([*frame.position_m, *frame.quaternion]))
        # The gripper's z runs from the fingertips to the wrist, against the flange's.
        self._gripper_to_flange = make_transform(make_z_rotation(tool.yaw_deg) * (1, -1, -1), tool.tip_m)
        self.base_to_cell = invert_transform(self.cell_to_base)
        self._flange_to_gripper = invert_transform(self._gripper_to_flange)

    def compute_flange_pose(self, configuration: Sequence[float]) -> Array:
        return self.cell_to_base @ compute_gripper_transform(configuration) @ self._flange_to_gripper

    def compute_configuration(self, flange: Array) -> list[float]:
        row_x, row_y, row_z, _ = (self.base_to_cell @ flange @ self._gripper_to_flange).tolist()
        roll = asin(max(-1.0, min(1.0, row_z[1])))
        return [row_x[3], row_y[3], row_z[3], atan2(-row_z[0], row_z[2]), roll, atan2(-row_x[1], row_y[1])]
