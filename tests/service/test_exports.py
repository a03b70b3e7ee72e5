"""Trajectory exports as MCAP and CSV."""

import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import trimesh
from mcap.reader import make_reader
from mcap_protobuf.decoder import DecoderFactory
from scipy.spatial.transform import Rotation

from upend.schemas.trials import Frame, Trial
from upend.service.exports.trajectory_csv import format_trajectory_csv
from upend.service.exports.trajectory_mcap import encode_trajectory_mcap
from upend.sim.trials import describe_scene
from upend.task.conditions import NOMINAL
from upend.task.objects import Solid


def read_mcap(data):
    """Return the schema name and the decoded messages of each topic."""
    reader = make_reader(io.BytesIO(data), validate_crcs=True)
    schemas, topics, decoders = {}, {}, DecoderFactory()
    for schema, channel, message in reader.iter_messages():
        decode = decoders.decoder_for(channel.message_encoding, schema) or json.loads
        schemas[channel.topic] = schema.name
        topics.setdefault(channel.topic, []).append(decode(message.data))
    return schemas, topics


def to_list(vector):
    return [vector.x, vector.y, vector.z]


def to_rotation(quaternion):
    return Rotation.from_quat([quaternion.x, quaternion.y, quaternion.z, quaternion.w])


@pytest.fixture(scope="module")
def recorded_trial(server):
    trial = server.run_trial(server.add_object(), seed=0)
    return trial, server.request_json("GET", f"/v1/trials/{trial['id']}/trajectory")["frames"]


def test_mcap_holds_trial_in_foxglove_schemas(server, recorded_trial):
    trial, frames = recorded_trial
    response = server.get(f"/v1/trials/{trial['id']}/trajectory?format=mcap")
    assert f'filename="{trial["id"]}.mcap"' in response.headers["content-disposition"]
    schemas, topics = read_mcap(response.content)
    assert schemas == {
        "/scene": "foxglove.SceneUpdate",
        "/force": "foxglove.SceneUpdate",
        "/tf": "foxglove.FrameTransforms",
        "/object/pose": "foxglove.PoseInFrame",
        "/gripper/pose": "foxglove.PoseInFrame",
        "/frame": "upend.Frame",
    }
    [metadata] = make_reader(io.BytesIO(response.content)).iter_metadata()
    assert json.loads(metadata.metadata["trial"]) == trial
    assert topics["/frame"] == [{k: v for k, v in frame.items() if v is not None} for frame in frames]
    start_time_ns = topics["/object/pose"][0].timestamp.ToNanoseconds()
    for frame, pose_message, force in zip(frames, topics["/object/pose"], topics["/force"], strict=True):
        quaternion, arrow = pose_message.pose.orientation, force.entities[0].arrows[0]
        assert [
            *to_list(pose_message.pose.position),
            quaternion.w,
            quaternion.x,
            quaternion.y,
            quaternion.z,
        ] == frame["object_pose"]
        assert (pose_message.timestamp.ToNanoseconds() - start_time_ns) / 1e9 == pytest.approx(
            frame["t"], abs=1e-6
        )
        drawn = to_rotation(arrow.pose.orientation).apply([arrow.shaft_length + arrow.head_length, 0, 0])
        assert drawn / 0.005 == pytest.approx(frame["force_n"], abs=1e-4)
    last = {link.child_frame_id: link for link in topics["/tf"][-1].transforms}
    assert {entity.frame_id for entity in topics["/scene"][0].entities} == {"world", *last}
    assert to_rotation(last["object"].rotation).apply([1, 0, 0])[2] > 0.99


CHAIN_FIELDS = {"skill": "grasp", "action": [0, 0, 0, 0, 0.5], "proximity": 0.25, "finger_width_m": 0.06}
HULL = trimesh.creation.icosphere(1).vertices * [0.06, 0.03, 0.02]


@pytest.mark.parametrize(
    "solid",
    [
        Solid("box", (0.12, 0.08, 0.03)),
        Solid("circle", (0.1, 0.1, 0.03)),
        Solid("cylinder", (0.12, 0.03, 0.03)),
        Solid("peg", (0.12, 0.03, 0.03)),
        Solid("box", (0.12, 0.06, 0.04), vertices=HULL),
    ],
)
def test_drawn_object_matches_bounding_box(recorded_trial, solid):
    _, topics = read_mcap(
        encode_trajectory_mcap(Trial(**recorded_trial[0]), describe_scene(solid, NOMINAL, 0), [])
    )
    [drawn] = (entity for entity in topics["/scene"][0].entities if entity.id == "object")
    corners = [to_list(point) for mesh in drawn.triangles for point in mesh.points]
    for part in (*drawn.cubes, *drawn.cylinders):
        half = np.abs(to_rotation(part.pose.orientation).apply(to_list(part.size))) / 2
        corners += [to_list(part.pose.position) + half, to_list(part.pose.position) - half]
    assert np.max(corners, axis=0) == pytest.approx(np.divide(solid.size, 2), abs=1e-5)
    assert np.min(corners, axis=0) == pytest.approx(np.divide(solid.size, -2), abs=1e-5)


def test_csv_fills_chain_columns_only_for_chain_frames(recorded_trial):
    _, [first, *_] = recorded_trial
    frames = [Frame(**first | CHAIN_FIELDS)]
    rows = list(csv.DictReader(io.StringIO(format_trajectory_csv([Frame(**first), *frames]))))
    assert [(row["action_fingers"], row["proximity"]) for row in rows[:2]] == [("", ""), ("0.5", "0.25")]
    assert float(rows[0]["object_qw"]) == first["object_pose"][3]


def test_concurrent_mcap_exports_keep_their_own_chain_frames(recorded_trial):
    trial, [first, *_] = recorded_trial
    frames = [Frame(**first | CHAIN_FIELDS | {"step": step, "t": step / 10}) for step in range(1500)]
    scene = describe_scene(Solid("box", (0.12, 0.08, 0.03)), NOMINAL, 0)
    with ThreadPoolExecutor() as pool:
        files = list(
            pool.map(lambda count: encode_trajectory_mcap(Trial(**trial), scene, frames[:count]), (1500, 700))
        )
    for data, count in zip(files, (1500, 700), strict=True):
        _, topics = read_mcap(data)
        assert [frame["step"] for frame in topics["/frame"]] == list(range(count))
    assert CHAIN_FIELDS.items() <= topics["/frame"][-1].items()
    assert [link.translation.x for link in topics["/tf"][-1].transforms[2:]] == [0.03, -0.03]


def test_retrieval_exports_every_skill(server):
    trial = server.run_trial(
        server.add_object(size=(0.14, 0.1, 0.03)), task="retrieve", policy="adaptive", seed=0
    )
    path = f"/v1/trials/{trial['id']}/trajectory"
    rows = list(csv.DictReader(io.StringIO(server.get(path, params={"format": "csv"}).text)))
    _, topics = read_mcap(server.get(path, params={"format": "mcap"}).content)
    assert [float(row["action_fingers"]) for row in rows] == [f["action"][4] for f in topics["/frame"]]
    assert {"push", "pivot", "grasp"} <= {row["skill"] for row in rows}
