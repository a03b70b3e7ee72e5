"""A trajectory as an MCAP recording that Foxglove plays without conversion."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import foxglove
from foxglove import channels
from foxglove.messages import PoseInFrame, Timestamp

from upend.schemas.trials import Frame, Trial
from upend.service.exports import foxglove_scene

MCAP_FORMAT_VERSION = 1
_NANOSECONDS_PER_SECOND = 10**9


def _to_nanoseconds(time_s: float) -> int:
    """Convert to nanoseconds at microsecond resolution, which a float Unix time does not exceed."""
    return round(time_s * 10**6) * 1000


def _to_timestamp(time_ns: int) -> Timestamp:
    return Timestamp(*divmod(time_ns, _NANOSECONDS_PER_SECOND))


def _build_frame_schema() -> dict[str, Any]:
    """Return the JSON schema of `Frame` without nulls, since Foxglove does not support `anyOf`."""
    fields = Frame.model_json_schema()["properties"]
    non_null_fields = {name: field.get("anyOf", [field])[0] for name, field in fields.items()}
    return {"title": "upend.Frame", "type": "object", "properties": non_null_fields}


def encode_trajectory_mcap(trial: Trial, scene: Mapping[str, Any], frames: Sequence[Frame]) -> bytes:
    buffer = io.BytesIO()
    # In the default context, concurrent exports would be written into each other's files.
    context = foxglove.Context()
    start_time_ns = _to_nanoseconds((trial.started_at or trial.created_at).timestamp())
    with foxglove.open_mcap(buffer, context=context) as writer:
        writer.write_metadata("upend", {"format": str(MCAP_FORMAT_VERSION), "trial": trial.model_dump_json()})
        scene_channel = channels.SceneUpdateChannel("/scene", context=context)
        force_channel = channels.SceneUpdateChannel("/force", context=context)
        object_channel = channels.PoseInFrameChannel("/object/pose", context=context)
        gripper_channel = channels.PoseInFrameChannel("/gripper/pose", context=context)
        transform_channel = channels.FrameTransformsChannel("/tf", context=context)
        frame_channel = foxglove.Channel("/frame", schema=_build_frame_schema(), context=context)
        scene_channel.log(
            foxglove_scene.build_scene_update(scene, _to_timestamp(start_time_ns)), log_time=start_time_ns
        )
        for frame in frames:
            time_ns = start_time_ns + _to_nanoseconds(frame.t)
            timestamp = _to_timestamp(time_ns)
            transform_channel.log(foxglove_scene.build_frame_transforms(frame, timestamp), log_time=time_ns)
            force_channel.log(foxglove_scene.build_force_arrow(frame, timestamp), log_time=time_ns)
            for channel, body_pose in (
                (object_channel, frame.object_pose),
                (gripper_channel, frame.gripper_pose),
            ):
                pose = PoseInFrame(
                    timestamp=timestamp,
                    frame_id=foxglove_scene.WORLD_FRAME_ID,
                    pose=foxglove_scene.to_foxglove_pose(body_pose),
                )
                channel.log(pose, log_time=time_ns)
            frame_channel.log(frame.model_dump_json(exclude_none=True).encode(), log_time=time_ns)
    frame_channel.close()
    return buffer.getvalue()
