"""One episode of a policy in openpi's protocol: each request and each reply is a msgpack map."""

import re
import time
from math import hypot, isfinite, prod
from typing import Any

import msgpack
import numpy as np

from upend.common.arrays import Array
from upend.errors import InvalidInputError, UpendError, format_exception_summary
from upend.service.inference.state_validation import validate_state
from upend.skills.features import Features
from upend.skills.plugins.failure import find_plugin_failure
from upend.skills.policy import Policy
from upend.task.compliance import ACTION_SIZE
from upend.task.state import FORCE, GRIPPER_QUATERNION, OBJECT_QUATERNION, STATE_SIZE

_NUMERIC_DTYPE = re.compile(r"[<>|=]?(f[248]|[iu][1248])")
_ROUNDING_TOLERANCE = 1e-5
"""A quaternion whose norm is this close to 1 is left as it is, so that a replay gives the same actions."""
_MAX_MAGNITUDE = 1e9
"""Excludes NaN, infinity and values that could overflow float32 arithmetic."""
_ZERO_ACTION = np.zeros((1, ACTION_SIZE), np.float32)


class PolicyError(UpendError):
    """The policy gave no action that could be sent."""

    def __init__(self, cause: str) -> None:
        super().__init__("policy_failed", f"The policy {cause}")


def _make_message_error(cause: str) -> InvalidInputError:
    return InvalidInputError(
        "bad_message", f'{cause}. Send {{"state": {STATE_SIZE} numbers}} as binary msgpack.'
    )


def _pack_array(array: Array) -> dict[bytes, Any]:
    """Return `array` as little-endian float32, in openpi's encoding of numpy arrays."""
    data = array.astype("<f4").tobytes()
    return {b"__ndarray__": True, b"data": data, b"dtype": "<f4", b"shape": array.shape}


def _unpack_numbers(packed: Any) -> list[Any]:
    """Return the elements of an encoded numpy array, or of a list of numbers or encoded numpy scalars."""
    if isinstance(packed, list):
        return [item.get(b"data") if isinstance(item, dict) else item for item in packed]
    if not isinstance(packed, dict) or b"__ndarray__" not in packed:
        raise _make_message_error("There is no array under 'state'")
    dtype, shape, data = packed.get(b"dtype"), packed.get(b"shape"), packed.get(b"data")
    if not (isinstance(dtype, str) and _NUMERIC_DTYPE.fullmatch(dtype)):
        raise _make_message_error("The state's dtype is not a float or an integer")
    if shape not in ([STATE_SIZE], [1, STATE_SIZE]):
        raise _make_message_error(f"The state has shape {shape!s:.40}")
    if not isinstance(data, bytes) or len(data) != prod(shape) * int(dtype[-1]):
        raise _make_message_error("The state's bytes do not fit its shape and dtype")
    return np.frombuffer(data, dtype).tolist()


def _parse_state(packed: Any) -> Array:
    """Return a (1, 17) state as a cell would report it: unit quaternions with w >= 0, and a clipped force.

    At this size, lists are faster than numpy.
    """
    values = _unpack_numbers(packed)
    if len(values) != STATE_SIZE:
        raise _make_message_error(f"The state has {len(values)} entries")
    if not all(type(value) in (int, float) and abs(value) < _MAX_MAGNITUDE for value in values):
        raise _make_message_error("The state holds something that is not a finite number")
    validate_state(values)
    for quaternion in (OBJECT_QUATERNION, GRIPPER_QUATERNION):
        if abs((norm := hypot(*values[quaternion])) - 1) > _ROUNDING_TOLERANCE:
            values[quaternion] = [value / norm for value in values[quaternion]]
        if values[quaternion.start] < 0:
            values[quaternion] = [-value for value in values[quaternion]]
    values[FORCE] = [min(max(value, -1), 1) for value in values[FORCE]]
    return np.array([values], np.float32)


class PolicySession:
    """A policy's memory for one connection."""

    def __init__(self, policy: Policy, features: Features) -> None:
        self._policy = policy
        self._features = features
        self._memory: Array | None = None
        self._is_done = False

    def _compute_action(self, state: Array) -> Array:
        # openpi's runtimes ignore `done`, and a policy that continued could topple the upright object.
        if self._is_done:
            return _ZERO_ACTION
        try:
            if self._memory is None:
                self._memory = self._policy.start(self._features)[None]
            action, done, self._memory = self._policy.act(self._memory, state)
        except Exception as error:
            raise PolicyError(f"raised {format_exception_summary(error)}") from error
        if not all(map(isfinite, action[0].tolist())):
            if failure := find_plugin_failure(self._memory):
                raise PolicyError(f"raised {failure.message}")
            raise PolicyError("gave an action that is not finite. Check the state's order and units.")
        self._is_done = bool(done[0])
        return action.clip(-1, 1)

    def handle_message(self, message: bytes) -> bytes:
        """Return the encoded reply to a step or a reset. Raise UpendError if there is no valid action."""
        start_time_s = time.perf_counter()
        try:
            request = msgpack.unpackb(message)
        except ValueError, TypeError:
            request = None
        if not isinstance(request, dict):
            raise _make_message_error("The message is not a msgpack map")
        reply: dict[str, Any] = {}
        if request.get("endpoint") == "reset":
            self._memory = None
            self._is_done = False
        else:
            action = self._compute_action(_parse_state(request.get("state")))
            reply = {"actions": _pack_array(action), "done": self._is_done}
        reply["server_timing"] = {"infer_ms": (time.perf_counter() - start_time_s) * 1000}
        return msgpack.packb(reply)
