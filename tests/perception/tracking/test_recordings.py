"""Tag detection and markerless tracking on third-party photographs and RGB-D recordings."""

import json

import cv2
import numpy as np
import pytest

from upend.perception.camera import Intrinsics
from upend.perception.tracking.capture import recording_rig
from upend.perception.tracking.convex import ConvexPolytope, make_box_vertices
from upend.perception.tracking.frame import CameraFrame
from upend.perception.tracking.poses import (
    invert_transform,
    matrix_to_rotation_vector,
    pose_to_transform,
    transform_points,
)
from upend.perception.tracking.tags import detect_tags
from upend.perception.tracking.trackers import make_tracker

CUBE_ROI = (195, 240, 345, 368)
CUBE_SIDE_M = 0.085
MAX_POSITION_DIFFERENCE_M = 0.03


@pytest.mark.parametrize("angle_deg", [-60, -30, -10, 0, 10, 30, 60])
def test_photographed_tag_rotation_is_within_5_degrees(shared, angle_deg):
    path = f"apriltag/rotation_{angle_deg}.png"
    manifest = json.loads((shared / "MANIFEST.json").read_text())
    (metadata,) = (entry for entry in manifest if entry["path"] == path)
    (tag,) = detect_tags(cv2.imread(shared / path, cv2.IMREAD_COLOR_RGB))
    z_axis = tag.solve_poses(metadata["tag_size_m"], Intrinsics(**metadata["intrinsics"]))[0][:3, 2]
    # The published angles are about the camera's -y axis.
    assert -np.degrees(np.arctan2(z_axis[0], z_axis[2])) == pytest.approx(angle_deg, abs=5)


def load_visp_frames(directory) -> list[CameraFrame]:
    """Load a ViSP recording, with timestamps at 10 Hz."""
    camera = json.loads((directory / "cam.json").read_text())
    intrinsics = Intrinsics(*(camera[key] for key in ("px", "py", "u0", "v0")))
    path_pairs = zip(*(sorted((directory / name).iterdir()) for name in ("color", "depth")), strict=True)
    return [
        CameraFrame(
            cv2.imread(colour_path, cv2.IMREAD_COLOR_RGB),
            cv2.imread(depth_path, cv2.IMREAD_UNCHANGED) * np.float32(0.001),
            intrinsics,
            index / 10,
        )
        for index, (colour_path, depth_path) in enumerate(path_pairs)
    ]


def compute_cube_depth_error(frame: CameraFrame, cube_to_camera):
    """Return the median depth difference, in metres, between `frame` and the published cube model."""
    rows, columns = (4 * indices for indices in np.nonzero(frame.depth[::4, ::4]))
    camera_to_cube = invert_transform(cube_to_camera)
    cube = ConvexPolytope.from_points(make_box_vertices((CUBE_SIDE_M,) * 3))
    approach_rates = frame.intrinsics.compute_rays(columns, rows) @ camera_to_cube[:3, :3].T @ cube.normals.T
    plane_depths = (
        -cube.compute_plane_distances(transform_points(camera_to_cube, np.zeros((1, 3)))) / approach_rates
    )
    entry_depths = np.where(approach_rates < 0, plane_depths, 0).max(axis=1)
    exit_depths = np.where(approach_rates > 0, plane_depths, 9).min(axis=1)
    return np.median(np.abs(entry_depths - frame.depth[rows, columns])[entry_depths < exit_depths])


def test_markerless_tracker_follows_real_cube_from_moving_camera(shared):
    directory = shared / "recordings" / "visp_cube"
    frames = load_visp_frames(directory)
    references = np.array(json.loads((directory / "cube_poses_derived.json").read_text())["camera_from_cube"])
    rig = recording_rig(frames[0])
    tracker = make_tracker("markerless", rig)
    tracks = [
        tracker.start(frames[0], None, CUBE_ROI),
        *(tracker.update(frame, None) for frame in frames[1:]),
    ]
    assert all(track.unseen == 0 for track in tracks)

    poses = np.array(
        [invert_transform(pose_to_transform(rig.camera)) @ pose_to_transform(track.pose) for track in tracks]
    )
    poses = poses @ invert_transform(poses[0]) @ references[0]
    distances_m = np.linalg.norm((poses - references)[:, :3, 3], axis=1)
    rotations = [
        matrix_to_rotation_vector(a[:3, :3].T @ b[:3, :3]) for a, b in zip(poses, references, strict=True)
    ]
    assert np.degrees(np.linalg.norm(rotations, axis=1).max()) < 10
    assert np.mean(distances_m < MAX_POSITION_DIFFERENCE_M) > 0.9
    # The references are derived from a board 0.5 m behind the cube, and drift off the cube in fast camera
    # motion. Where the two disagree, the frame's depth must therefore support the tracked pose.
    for index in np.flatnonzero(distances_m >= MAX_POSITION_DIFFERENCE_M):
        assert compute_cube_depth_error(frames[index], poses[index]) < 0.005
        assert compute_cube_depth_error(frames[index], references[index]) > 0.015
