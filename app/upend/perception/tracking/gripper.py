"""A three-box model of the gripper, used to separate its depth points from the object's."""

import numpy as np

from upend.common.arrays import Array
from upend.perception.tracking.poses import invert_transform, pose_to_transform, transform_points
from upend.perception.tracking.rig import Hand, Rig

_BODY_EXTENSION_M = 0.3
"""Lengthens the body's box so that it also covers the force sensor and the wrist."""


class GripperGeometry:
    """Two finger boxes and a body box, at the pose and opening of one `Hand`."""

    def __init__(self, rig: Rig, hand: Hand) -> None:
        finger_width, finger_thickness, finger_length = rig.finger_size
        body_x, body_y, body_z = rig.body_size
        self.gripper_to_cell = pose_to_transform(hand.pose)
        self.width_m = hand.width
        self._cell_to_gripper = invert_transform(self.gripper_to_cell)
        # The gripper is symmetric about its yz plane, so one box represents both fingers.
        finger_x = (hand.width + finger_thickness) / 2
        body_length = body_z + _BODY_EXTENSION_M
        self._centres = np.array([[finger_x, 0, finger_length / 2], [0, 0, finger_length + body_length / 2]])
        self._half_sizes = (
            np.array([[finger_thickness, finger_width, finger_length], [body_x, body_y, body_length]]) / 2
        )

    def compute_distances(self, points: Array) -> Array:
        """Return the (n,) signed distances of (n, 3) points in the cell frame, negative inside.

        Beyond an edge or a corner the result is a lower bound.
        """
        x, y, z = transform_points(self._cell_to_gripper, points).T
        x, y = np.abs(x), np.abs(y)
        finger_distances, body_distances = (
            np.maximum(
                np.maximum(np.abs(x - centre[0]) - half[0], y - half[1]), np.abs(z - centre[2]) - half[2]
            )
            for centre, half in zip(self._centres, self._half_sizes, strict=True)
        )
        return np.minimum(finger_distances, body_distances)

    def sample_contact_points(self) -> Array:
        """Return (n, 3) points in the cell frame on the fingers and palm, which an object can touch."""
        finger_x = self._centres[0, 0]
        finger_half, body_half = self._half_sizes
        finger_length = 2 * finger_half[2]
        face_xs = np.array([finger_x - finger_half[0], finger_x + finger_half[0]])
        finger_grid = np.meshgrid(
            np.append(face_xs, -face_xs),
            np.linspace(-1, 1, 5) * finger_half[1],
            np.linspace(0, finger_length, 18),
        )
        palm_grid = np.meshgrid(
            np.linspace(-1, 1, 7) * body_half[0], np.linspace(-1, 1, 5) * body_half[1], [finger_length]
        )
        points = np.concatenate([np.stack(grid, -1).reshape(-1, 3) for grid in (finger_grid, palm_grid)])
        return transform_points(self.gripper_to_cell, points)
