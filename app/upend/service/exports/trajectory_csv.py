"""A trajectory as CSV, with one scalar in each column."""

import csv
import io
from collections.abc import Sequence

from upend.schemas.trials import Frame
from upend.task.state import STATE_SIZE

_POSE_COMPONENTS = ("x", "y", "z", "qw", "qx", "qy", "qz")
_COLUMNS_BY_FIELD = {
    "step": ["step"],
    "t": ["t"],
    "skill": ["skill"],
    "object_pose": [f"object_{component}" for component in _POSE_COMPONENTS],
    "gripper_pose": [f"gripper_{component}" for component in _POSE_COMPONENTS],
    "finger_width_m": ["finger_width_m"],
    "force_n": [f"force_{axis}_n" for axis in "xyz"],
    "tilt_deg": ["tilt_deg"],
    "observation": [f"observation_{index}" for index in range(STATE_SIZE)],
    "action": [f"action_{component}" for component in ("x", "y", "z", "pitch", "fingers")],
    "proximity": ["proximity"],
}


def _flatten_frame(frame: Frame) -> dict[str, object]:
    row: dict[str, object] = {}
    for field, columns in _COLUMNS_BY_FIELD.items():
        value = getattr(frame, field)
        row.update(zip(columns, value if isinstance(value, list) else [value], strict=False))
    return row


def format_trajectory_csv(frames: Sequence[Frame]) -> str:
    """Return one row for each frame. Every task has the same columns, and its unused ones are empty."""
    text = io.StringIO()
    writer = csv.DictWriter(text, [column for columns in _COLUMNS_BY_FIELD.values() for column in columns])
    writer.writeheader()
    writer.writerows(map(_flatten_frame, frames))
    return text.getvalue()
