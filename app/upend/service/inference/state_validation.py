"""Rejection of states that no cell can be in, which indicate wrong units, frames or a failed sensor.

The limits leave room for noise, calibration bias and the wall position error of 20 mm std.
"""

from collections.abc import Sequence
from math import hypot

from upend.errors import InvalidInputError
from upend.task.state import (
    FORCE,
    GRIPPER_POSITION,
    GRIPPER_QUATERNION,
    OBJECT_POSITION,
    OBJECT_QUATERNION,
)

MAX_COORDINATE_M = 2.0
MIN_X_M = -0.5
"""An object of the greatest length can fall behind the wall."""
MIN_Z_M = -0.05
QUATERNION_NORM_TOLERANCE = 0.1
MAX_SCALED_FORCE = 4.0
"""A trial fails above 2 F + 20 N, which is at most 4 F. Smaller values beyond [-1, 1] are clipped."""
MIN_GRIPPER_AXIS_Z = -0.5
"""The cosine of 120 degrees. No task pitches the gripper past 90 degrees from vertical."""
NO_READING = "is exactly zero, as from a sensor that has no reading"


def _make_error(name: str, values: Sequence[float], cause: str) -> InvalidInputError:
    formatted_values = ", ".join(f"{value:.4g}" for value in values)
    return InvalidInputError("impossible_state", f"The state's {name} ({formatted_values}) {cause}.")


def _validate_position(name: str, position_m: Sequence[float]) -> None:
    x, _, z = position_m
    frame_hint = "The origin is at the foot of the wall, x points away from the wall, and z up"
    if max(map(abs, position_m)) > MAX_COORDINATE_M:
        cause = f"exceeds {MAX_COORDINATE_M:g} m. Send metres, not millimetres or centimetres"
    elif z < MIN_Z_M:
        cause = f"is over {-MIN_Z_M:g} m below the table. {frame_hint}"
    elif x < MIN_X_M:
        cause = f"is over {-MIN_X_M:g} m behind the wall. {frame_hint}"
    else:
        return
    raise _make_error(name, position_m, cause)


def _validate_quaternion(name: str, quaternion: Sequence[float]) -> None:
    if abs((norm := hypot(*quaternion)) - 1) > QUATERNION_NORM_TOLERANCE:
        raise _make_error(name, quaternion, f"has norm {norm:.4g}. Send a unit quaternion as (w, x, y, z)")


def _validate_gripper_orientation(quaternion: Sequence[float]) -> None:
    norm = hypot(*quaternion)
    w, x, y, z = (value / norm for value in quaternion)
    if w * w + z * z - x * x - y * y < MIN_GRIPPER_AXIS_Z:
        cause = "puts the wrist below the fingertips. Its z axis must point from the fingertips to the wrist"
    elif w * w + y * y < x * x + z * z:
        cause = "turns the gripper's y axis over 90 degrees from the cell's. Send (w, x, y, z), with w first"
    else:
        return
    raise _make_error("gripper quaternion", quaternion, cause)


def validate_state(state: Sequence[float]) -> None:
    """Check 17 finite numbers.

    Raises:
        InvalidInputError: `impossible_state`, naming the field and its value.
    """
    if not any(state):
        raise InvalidInputError(
            "impossible_state", "The state is all zeros. Send measured poses, each with a unit quaternion."
        )
    _validate_quaternion("object quaternion", state[OBJECT_QUATERNION])
    # A quantised object position can be zero by chance, but not together with the identity rotation.
    if not any(state[OBJECT_POSITION]) and not any(state[OBJECT_QUATERNION][1:]):
        raise _make_error("object position", state[OBJECT_POSITION], NO_READING)
    if not any(state[GRIPPER_POSITION]):
        raise _make_error("gripper position", state[GRIPPER_POSITION], NO_READING)
    _validate_position("object position", state[OBJECT_POSITION])
    _validate_position("gripper position", state[GRIPPER_POSITION])
    _validate_quaternion("gripper quaternion", state[GRIPPER_QUATERNION])
    _validate_gripper_orientation(state[GRIPPER_QUATERNION])
    if max(map(abs, state[FORCE])) > MAX_SCALED_FORCE:
        cause = "is not scaled. Divide newtons by the metadata's force_limit_n, and clip to [-1, 1]"
        raise _make_error("force", state[FORCE], cause)
