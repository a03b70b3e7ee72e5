"""`WS /v1/policy`, from openpi's own client and from a bare websocket."""

import json
import subprocess
import sys
import time

import msgpack
import numpy as np
import psutil
import pytest
from uv import find_uv_bin
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.support.paths import RELEASED_DOCS, ROOT
from tests.support.snippets import find_snippet
from upend import UpendError
from upend.service.inference.openpi import PolicyError, PolicySession
from upend.skills.plugins.adapter import UnbatchedPolicyAdapter

STATE = [0.08, 0, 0.02, 1, 0, 0, 0, 0.16, 0, 0.012, 0.92, 0, 0.38, 0, 0, 0, 0]
REPLAY_SCRIPT = """
import json, sys
import numpy as np
from openpi_client.websocket_client_policy import WebsocketClientPolicy

policy = WebsocketClientPolicy(sys.argv[1], api_key="sesame")
replies = [policy.infer({"state": np.float32(state), "prompt": "up"}) for state in json.load(sys.stdin)]
assert all(reply["server_timing"]["infer_ms"] > 0 for reply in replies)
try:
    policy.infer({"state": np.zeros(3)})
except RuntimeError as error:
    steps = [(reply["actions"].tolist(), reply["done"]) for reply in replies]
    print(json.dumps([policy.get_server_metadata(), steps, str(error)]))
"""


def get_policy_url(server, stored_object, policy):
    return f"ws://{server.base_url.netloc.decode()}/v1/policy?object_id={stored_object['id']}&policy={policy}"


def pack_state_array(data, dtype="<f4", shape=(17,)):
    return msgpack.packb({"state": {b"__ndarray__": True, b"data": data, b"dtype": dtype, b"shape": shape}})


def record_states_and_actions(server, stored_object, policy, **options):
    trial = server.run_trial(stored_object, policy=policy, seed=0, **options)
    frames = server.request_json("GET", f"/v1/trials/{trial['id']}/trajectory")["frames"][
        : trial["steps"] + 1
    ]
    return [frame["observation"] for frame in frames[:-1]], np.float32(
        [frame["action"] for frame in frames[1:]]
    )


def list_plugin_processes(server):
    return [
        child
        for child in psutil.Process(server.process.pid).children()
        if "plugin_main" in str(child.cmdline())
    ]


@pytest.fixture
def openpi_python(skip_unless_available, tmp_path):
    """Return the Python of a venv with openpi's client, without its pin to a NumPy that has no wheel."""
    python = tmp_path / "openpi" / "bin" / "python"
    uv = (find_uv_bin(), "--quiet")
    subprocess.run([*uv, "venv", "--python", sys.executable, tmp_path / "openpi"], check=True)
    packages = ("openpi-client==0.1.2", "msgpack", "numpy", "typing-extensions", "websockets")
    options = ("--python", python, "--no-deps", "--constraints", ROOT / "constraints.txt")
    skip_unless_available(
        subprocess.run([*uv, "pip", "install", *options, *packages]).returncode == 0, "openpi-client"
    )
    return python


def test_openpi_client_reproduces_a_simulated_trial(openpi_python, start_server):
    server = start_server(env={"UPEND_API_KEY": "sesame"})
    server.headers["Authorization"] = "Bearer sesame"
    box = server.add_object()
    states, actions = record_states_and_actions(server, box, "adaptive")
    output = subprocess.check_output(
        [openpi_python, "-c", REPLAY_SCRIPT, get_policy_url(server, box, "adaptive")],
        input=json.dumps(states),
        text=True,
        env={"no_proxy": "*"},
    )
    metadata, steps, error = json.loads(output)
    assert (metadata["policy"], metadata["state_size"]) == ("adaptive", 17)
    assert np.array_equal([action for action, _ in steps], actions[:, None])
    assert [done for _, done in steps] == [False] * (len(steps) - 1) + [True]
    assert "shape [3]" in error

    snippet = find_snippet(RELEASED_DOCS / "client.md", "openpi_client")
    example = snippet.substitute(":8000", f":{server.base_url.port}").code
    env = {"no_proxy": "*", "OBJECT": box["id"], "UPEND_API_KEY": "sesame"}
    assert subprocess.check_output([openpi_python, "-c", example], env=env, text=True).startswith("[[-0.")


def test_policy_returns_zero_actions_from_done_until_reset(server, client, box):
    states, actions = record_states_and_actions(server, box, "projection")
    with client.policy(box["id"], "projection") as policy:
        for sign in (1, -1):
            quaternion_signs = np.array([1] * 3 + [sign] * 4 + [1] * 3 + [sign] * 4 + [1] * 3)
            assert np.array_equal([policy.act(quaternion_signs * state)[0] for state in states], actions)
            action, done = policy.act(states[0])
            assert (action.tolist(), done) == ([0, 0, 0, 0], True)
            policy.reset()


def test_side_force_limit_and_gripper_reproduce_a_simulated_trial(server, client, box):
    options = {"force_limit_n": 25, "gripper": "franka-hand"}
    states, actions = record_states_and_actions(server, box, "adaptive", side=2, overrides=options)
    with client.policy(box["id"], "adaptive", side=2, **options) as policy:
        assert np.array_equal([policy.act(state)[0] for state in states], actions)


def test_metadata_follows_side_and_force_limit(client):
    case = client.add_object("box", (0.37, 0.2, 0.08), mass_kg=2)
    keys = ("side", "force_limit_n", "stiffness_n_per_m", "damping_n_s_per_m", "pitch_torque_limit_n_m")
    with client.policy(case) as policy:
        assert [policy.metadata[key] for key in (*keys, "step_limit")] == [0, 10, 1000, 60, 3, 120]
        assert policy.act([0.25, 0, 0.04, 1, 0, 0, 0, 0.47, *STATE[8:]])[0].any()
    with client.policy(case, side=2, force_limit_n=40) as policy:
        assert [policy.metadata[key] for key in keys] == [2, 40, 4000, 240, 12]
        assert policy.metadata["size_m"] == pytest.approx((0.2, 0.37, 0.08), abs=0.01)


@pytest.mark.parametrize(
    "query",
    [{"side": 4}, {"side": -1}, {"force_limit_n": 41}, {"force_limit_n": np.nan}, {"gripper": "claw"}],
)
def test_invalid_query_is_rejected(client, box, query):
    with pytest.raises(UpendError, match=next(iter(query))):
        client.policy(box["id"], **query)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("text", "not a msgpack map"),
        (b"\xc1", "not a msgpack map"),
        (msgpack.packb({"observation": STATE}), "no array under 'state'"),
        (msgpack.packb({"state": STATE[:16]}), "16 entries"),
        (msgpack.packb({"state": ["1"] * 17}), "finite"),
        (pack_state_array(np.full(17, np.nan, "<f4").tobytes()), "finite"),
        (pack_state_array(bytes(136), "|O"), "dtype"),
        (pack_state_array(bytes(67)), "bytes"),
    ],
)
def test_invalid_message_gets_an_error_and_close_code_1011(server, box, message, cause):
    with connect(get_policy_url(server, box, "scripted"), proxy=None) as socket:
        socket.recv()
        socket.send(pack_state_array(np.array(STATE, ">f8").tobytes(), ">f8", (1, 17)))
        assert "actions" in msgpack.unpackb(socket.recv())
        socket.send(message)
        assert cause in socket.recv()
        with pytest.raises(ConnectionClosed, match="1011"):
            socket.recv()


def test_actions_are_clipped_and_must_be_finite():
    class OutOfRangePolicy:
        def start(self, features):
            return iter([(3, -3, 0.5, 0), (np.nan, 0, 0, 0)])

        def act(self, memory, observation):
            return next(memory), False, memory

    session = PolicySession(UnbatchedPolicyAdapter(OutOfRangePolicy()), None)
    message = msgpack.packb({"state": STATE})
    action = msgpack.unpackb(session.handle_message(message))["actions"][b"data"]
    assert np.frombuffer(action, "<f4").tolist() == [1, -1, 0.5, 0]
    with pytest.raises(PolicyError, match="not finite"):
        session.handle_message(message)


def test_unknown_object_or_policy_is_rejected_before_the_handshake(server, client, box):
    with pytest.raises(InvalidStatus, match="404"):
        connect(get_policy_url(server, {"id": "obj_1"}, "scripted"), proxy=None)
    with pytest.raises(UpendError, match="idle") as rejection:
        client.policy(box["id"], "nonesuch")
    assert rejection.value.code == "unknown_policy"


@pytest.mark.parametrize(("name", "cause"), [("raising", "RuntimeError: no discs"), ("crashing", "crashed")])
def test_plugin_failure_closes_only_its_connection(client, box, disc, name, cause):
    with client.policy(disc["id"], name) as policy, pytest.raises(UpendError, match=cause):
        policy.act(STATE)
    with client.policy(box["id"], name) as policy:
        assert policy.act(STATE)[1]


def test_hung_plugin_blocks_no_other_client_and_is_killed_on_disconnect(
    server, client, block_file, box, disc
):
    initial_processes = list_plugin_processes(server)
    with connect(get_policy_url(server, disc, "gated"), proxy=None) as hung_socket:
        hung_socket.recv()
        [process] = set(list_plugin_processes(server)) - set(initial_processes)
        hung_socket.send(msgpack.packb({"state": STATE}))
        for name in ("scripted", "gated"):
            with client.policy(box["id"], name) as policy:
                assert policy.act(STATE)[0].shape == (4,)
        with pytest.raises(TimeoutError):
            hung_socket.recv(0)
    deadline = time.monotonic() + 60
    while process.is_running():
        assert time.monotonic() < deadline
        time.sleep(0.02)
    idle_processes = list_plugin_processes(server)
    with client.policy(box["id"], "gated"):
        assert list_plugin_processes(server) == idle_processes


def replace_fields(start_index, *values):
    return [*STATE[:start_index], *values, *STATE[start_index + len(values) :]]


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ([0] * 17, "all zeros"),
        (replace_fields(0, 80, 0, 20), "object position .* not millimetres"),
        (replace_fields(7, 16, 0, 1.2), "gripper position .* centimetres"),
        (replace_fields(0, 0, 0, 0), "object position .* exactly zero"),
        (replace_fields(9, -0.2), "gripper position .* below the table"),
        (replace_fields(0, -0.7), "object position .* behind the wall"),
        (replace_fields(3, 0, 0, 0, 0), "object quaternion .* norm 0"),
        (replace_fields(10, 1, 0, 1, 0), "gripper quaternion .* norm 1.414"),
        (replace_fields(10, 0, 0.38, 0, 0.92), "gripper quaternion .* w first"),
        (replace_fields(10, 0, 0, 1, 0), "wrist below the fingertips"),
        (replace_fields(14, 7.5, 0, 2), "force .* not scaled"),
    ],
)
def test_impossible_state_is_rejected_by_name(client, box, state, cause):
    with client.policy(box["id"]) as policy, pytest.raises(UpendError, match=cause):
        policy.act(state)


def test_states_of_a_noisy_biased_cell_are_accepted(server, client, disc):
    trial = server.run_trial(disc, conditions="rough", seed=3)
    frames = server.request_json("GET", f"/v1/trials/{trial['id']}/trajectory")["frames"]
    bias = np.zeros(17)
    bias[[0, 7]], bias[[2, 9]], bias[14] = -0.12, -0.02, 0.5  # a wall error of six standard deviations
    with client.policy(disc["id"]) as policy:
        for frame in frames:
            assert np.isfinite(policy.act((frame["observation"] + bias).round(2))[0]).all()


def test_metadata_states_the_assumed_compliance(client, box):
    with client.policy(box["id"]) as policy:
        names = ("stiffness_n_per_m", "damping_n_s_per_m", "force_limit_n")
        assert [policy.metadata[name] for name in names] == [1000, 60, 10]
