"""Gripper paths that avoid the object and the wall, as lists of configurations."""

from collections.abc import Sequence

import numpy as np

from upend.common.arrays import Array
from upend.geometry.rotations import compute_axes
from upend.hardware.config import CellConfig
from upend.hardware.transforms import compute_gripper_transform
from upend.task.compliance import START_PITCH_RAD
from upend.task.objects import Solid

type Waypoints = list[Sequence[float]]
_START_GAP_M = 0.02
_START_HEIGHT_M = 0.012
_HEIGHT_TOLERANCE_M = 0.002


def make_configuration(position: Sequence[float], pitch: float = START_PITCH_RAD) -> Sequence[float]:
    return (*position, pitch, 0.0, 0.0)


def compute_pivot_start(solid: Solid, pose: Array) -> Sequence[float]:
    """Return the simulator's start: behind the object's rearmost point, at the y of its far end."""
    length_axis = compute_axes(pose[3:])[0]
    yaw = np.arctan2(length_axis[1], length_axis[0])
    rearmost_x = pose[0] + solid.compute_support_distance(np.array([np.cos(yaw), -np.sin(yaw)]))
    return make_configuration(
        (rearmost_x + _START_GAP_M, pose[1] + solid.size[0] / 2 * np.sin(yaw), _START_HEIGHT_M)
    )


def compute_ascent_waypoints(
    config: CellConfig, current: Sequence[float], should_retract: bool = True
) -> Waypoints:
    """Return a path up to the transit height, without turning.

    The fingers may be under the object or around it, so they first back out along their own length, into
    the room that the gripper's body has just left.
    """
    tip, height = np.array(current[:3]), config.transit_height_m
    if tip[2] >= height - _HEIGHT_TOLERANCE_M:
        return []
    if should_retract:
        retraction_m = compute_gripper_transform(current)[:3, 2] * config.tool.finger_size_m[2]
        low, high = config.limits.workspace_min_m, (*config.limits.workspace_max_m[:2], height)
        clearance_m = np.where(retraction_m > 0, high - tip, tip - low).clip(0)
        tip += retraction_m * min(1, *(clearance_m + 1e-9) / (np.abs(retraction_m) + 1e-9))
    clipped_position = tip.clip(config.limits.workspace_min_m, config.limits.workspace_max_m).tolist()
    return [(*clipped_position, *current[3:]), (*clipped_position[:2], height, *current[3:])]


def compute_transit_waypoint(config: CellConfig, goal: Sequence[float]) -> Sequence[float]:
    return (*goal[:2], max(goal[2], config.transit_height_m), *goal[3:])


def compute_waypoints(config: CellConfig, current: Sequence[float], goal: Sequence[float]) -> Waypoints:
    """Return a path that ascends, crosses at the transit height while turning, and descends to `goal`."""
    return [*compute_ascent_waypoints(config, current), compute_transit_waypoint(config, goal), goal]
