"""Fuzz a `/v1/policy` session: `python benchmarks/fuzz_policy_socket.py --seconds 600`.

Every message must get an action within [-1, 1], or be rejected as invalid input.
"""

import msgpack
import numpy as np
from fuzzing import instrument_imports, run_fuzzer

from upend.errors import InvalidInputError
from upend.skills.bundle import Bundle
from upend.skills.plugins.probe_inputs import make_probe_features, make_probe_states

with instrument_imports():
    from upend.service.inference.openpi import PolicySession

SEPARATOR = b"\xc1\xc1"
"""Between the messages of a session. msgpack has no type 0xc1."""
BUNDLE = Bundle.load()
POLICIES = [BUNDLE.policy(name) for name in BUNDLE.policy_names]
FEATURES = [make_probe_features(shape) for shape in ("box", "circle", "cylinder")]


def run_session(data: bytes) -> None:
    """Choose the policy and object by the first byte, and send the rest as messages."""
    features_index, policy_index = divmod(int.from_bytes(data[:1]), len(POLICIES))
    session = PolicySession(POLICIES[policy_index], FEATURES[features_index % len(FEATURES)])
    for message in data[1:].split(SEPARATOR):
        try:
            reply = msgpack.unpackb(session.handle_message(message))
        except InvalidInputError as error:
            assert len(error.detail.encode()) < 1000
            return
        if "actions" in reply:
            assert (np.abs(np.frombuffer(reply["actions"][b"data"], "<f4")) <= 1).all()


def make_seeds() -> list[bytes]:
    states = make_probe_states("box")[::4]
    arrays = [
        {b"__ndarray__": True, b"data": state.tobytes(), b"dtype": "<f4", b"shape": [17]} for state in states
    ]
    scalars = [{b"__npgeneric__": True, b"data": value, b"dtype": "<f8"} for value in states[0].tolist()]
    sessions = [
        [{"state": array} for array in arrays],
        [{"state": states[0].tolist()}, {"endpoint": "reset"}, {"state": scalars}],
    ]
    return [
        bytes([index]) + SEPARATOR.join(map(msgpack.packb, session))
        for index in range(len(POLICIES))
        for session in sessions
    ]


if __name__ == "__main__":
    run_fuzzer(run_session, make_seeds())
