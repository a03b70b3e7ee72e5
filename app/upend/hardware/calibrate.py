"""The calibration motion, and the resulting changes to the cell file."""

from math import cos, sin
from typing import Any

from upend.hardware.config import CellConfig
from upend.hardware.control.messages import HoldCommand
from upend.hardware.policy_process.robot import Robot
from upend.hardware.policy_process.waypoints import Waypoints, compute_transit_waypoint, make_configuration
from upend.hardware.transforms import CellTransforms
from upend.perception.tracking.calibration import CALIBRATION_CONFIGURATIONS, CellCalibration, calibrate_cell
from upend.perception.tracking.poses import pose_to_transform, transform_to_pose

TABLE_CLEARANCE_M = 0.06
"""The gap under the gripper at every pose, which avoids an object left lying on the table."""
_SETTLE_DURATION_S = 0.4
_WALL_HEIGHT_TOLERANCE_M = 0.005


def get_calibration_poses(config: CellConfig) -> Waypoints:
    finger_length_m = config.tool.finger_size_m[2]
    half_body_width_m = config.tool.body_size_m[0] / 2
    return [
        make_configuration(
            (
                x,
                y,
                max(
                    z,
                    TABLE_CLEARANCE_M + max(half_body_width_m * sin(pitch) - finger_length_m * cos(pitch), 0),
                ),
            ),
            pitch,
        )
        for x, y, z, pitch in CALIBRATION_CONFIGURATIONS
    ]


def run_calibration(robot: Robot) -> CellCalibration:
    """Show the gripper's tag to the camera at each calibration pose, and return home."""
    waypoints = get_calibration_poses(robot.config)
    views = []
    robot.check_waypoints(waypoints)
    robot.move_home()
    robot.zero_force_sensor()
    robot.move_through([compute_transit_waypoint(robot.config, waypoints[0])])
    for waypoint in waypoints:
        robot.move_through([waypoint])
        robot.arm.execute_command(HoldCommand(_SETTLE_DURATION_S))
        views.append((robot.read_fresh_frame(), robot.get_hand(0.0)))
    robot.move_home()
    return calibrate_cell(views, robot.config.rig)


def compute_config_changes(config: CellConfig, calibration: CellCalibration) -> dict[str, dict[str, Any]]:
    """Return changes for `update_config_file`. The wall may be partly hidden, so it is never lowered."""
    cell_pose = transform_to_pose(
        CellTransforms(config.frame, config.tool).cell_to_base @ pose_to_transform(calibration.cell_pose)
    )
    changes: dict[str, dict[str, Any]] = {
        section_name: {"position_m": pose[:3].round(5).tolist(), "quaternion": pose[3:].round(6).tolist()}
        for section_name, pose in (("frame", cell_pose), ("camera", calibration.camera_pose_in_cell))
    }
    if calibration.wall_height_m > config.frame.wall_height_m + _WALL_HEIGHT_TOLERANCE_M:
        changes["frame"]["wall_height_m"] = round(calibration.wall_height_m, 3)
    return changes
