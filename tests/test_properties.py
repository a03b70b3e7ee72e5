"""Seeded property tests of the parsers, the codecs, the geometry and the statistics."""

import io
import json
from contextlib import suppress
from pathlib import Path

import cv2
import msgpack
import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from scipy.spatial.transform import Rotation

from upend.errors import UpendError
from upend.geometry import hull
from upend.geometry.rotations import (
    canonicalize_quaternion,
    compute_axes,
    multiply_quaternions,
    rotation_vector_to_quaternion,
)
from upend.perception.io.camera_files import read_camera_file
from upend.perception.io.depth_files import read_depth
from upend.perception.io.mesh_files import read_mesh
from upend.service.inference.openpi import PolicySession
from upend.service.statistics import intervals
from upend.sim.twins import rotate_to_stable_pose
from upend.task.state import GRIPPER_POSITION, GRIPPER_QUATERNION, OBJECT_POSITION, OBJECT_QUATERNION

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=60)

CAMERAS = [path.read_bytes() for path in sorted((Path(__file__).parent / "perception/cameras").iterdir())]
VECTORS = arrays(float, 3, elements=st.floats(-6, 6))
SIDES = arrays(float, 3, elements=st.floats(0.02, 0.2))
COUNTS = st.integers(1, 500).flatmap(lambda trials: st.tuples(st.integers(0, trials), st.just(trials)))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=17) | st.dictionaries(st.sampled_from(["K", "data", "fx"]), inner),
)


@st.composite
def corrupted(draw, files):
    """Draw one of `files` with a few byte ranges replaced or removed, mostly in the header."""
    data = bytearray(draw(files))
    for _ in range(draw(st.integers(1, 3))):
        offset = draw(st.integers(0, 130) | st.integers(0, len(data)))
        data[offset : offset + draw(st.sampled_from([0, 1, 4, len(data)]))] = draw(st.binary(max_size=4))
    return bytes(data)


def encode_image(image, kind):
    if kind in ("png", "tiff"):
        return cv2.imencode(f".{kind}", image)[1].tobytes()
    file = io.BytesIO()
    (np.save if kind == "npy" else np.savez_compressed)(file, image)
    return file.getvalue()


DEPTHS = arrays("u2", st.tuples(st.integers(32, 40), st.integers(32, 40)))
DEPTH_KINDS = st.sampled_from(["png", "tiff", "npy", "npz"])


@SEEDED
@given(DEPTHS, DEPTH_KINDS)
def test_depth_file_round_trips(image, kind):
    assert np.array_equal(read_depth(encode_image(image, kind), f"depth.{kind}", None), image)


@SEEDED
@given(corrupted(st.builds(encode_image, DEPTHS, DEPTH_KINDS)))
def test_corrupt_depth_file_gives_an_image_or_a_coded_error(data):
    with suppress(UpendError):
        assert read_depth(data, "depth", None).ndim == 2


@SEEDED
@given(
    st.tuples(*[st.floats(100, 3000)] * 4),
    st.sampled_from(
        [
            '{{"fx": {0},\n"fy": {1}, "ppx": {2}, "ppy": {3}}}',
            '{{"intrinsic_matrix": [{0}, 0, 0, 0, {1}, 0, {2}, {3}, 1]}}',
            "camera_matrix:\n  data: [{0}, 0, {2}, 0, {1}, {3}, 0, 0, 1]\n",
            "{0} 0 {2}\n0 {1} {3}\n0 0 1\n",
            "{0:.17e},0,{2}\n0,{1},{3}\n0,0,1",
        ]
    ),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_camera_file_round_trips(numbers, template, ending, encoding):
    [camera] = read_camera_file(template.format(*numbers).replace("\n", ending).encode(encoding))
    assert (camera.intrinsics.fx, camera.intrinsics.fy, camera.intrinsics.cx, camera.intrinsics.cy) == numbers


@settings(SEEDED, max_examples=200)
@given(
    corrupted(st.sampled_from(CAMERAS))
    | st.dictionaries(st.sampled_from(["fx", "fy", "cx", "cy", "K", "D", "width", "height"]), VALUES)
    .map(json.dumps)
    .map(str.encode)
)
def test_corrupt_camera_file_gives_a_camera_or_a_coded_error(data):
    with suppress(UpendError):
        for camera in read_camera_file(data):
            assert np.isfinite([getattr(camera.intrinsics, name) for name in ("fx", "fy", "cx", "cy")]).all()


@SEEDED
@given(st.data(), st.sampled_from(["stl", "obj", "ply", "glb"]))
def test_corrupt_mesh_gives_points_or_a_coded_error(data, kind):
    content = trimesh.creation.box((0.1, 0.06, 0.03)).export(file_type=kind)
    file = data.draw(corrupted(st.just(content.encode() if isinstance(content, str) else content)))
    with suppress(UpendError):
        assert np.isfinite(read_mesh(file, f"box.{kind}", None).vertices).all()


class EchoPolicy:
    def start(self, features):
        return np.zeros(1)

    def act(self, memory, observation):
        return observation[:, [0, 1, 2, 7]], np.zeros(1, bool), memory


def pack_state(state):
    array = {b"__ndarray__": True, b"dtype": state.dtype.str, b"shape": state.shape, b"data": state.tobytes()}
    return msgpack.packb({"state": array})


STATES = arrays(st.sampled_from(["<f4", ">f4", "<f8"]), 17, elements=st.floats(-1, 1, width=32))


def make_possible(state):
    """Replace the poses that `validate_state` would reject. The other entries keep their drawn values."""
    state = state.copy()
    state[OBJECT_QUATERNION] = state[GRIPPER_QUATERNION] = (1, 0, 0, 0)
    for position in (OBJECT_POSITION, GRIPPER_POSITION):
        x_m, y_m, z_m = state[position]
        state[position] = (abs(x_m), y_m, abs(z_m) or 0.25)
    return state


@SEEDED
@given(STATES.map(make_possible))
def test_openpi_array_round_trips(state):
    actions = msgpack.unpackb(PolicySession(EchoPolicy(), None).handle_message(pack_state(state)))["actions"]
    assert np.array_equal(np.frombuffer(actions[b"data"], actions[b"dtype"]), state[[0, 1, 2, 7]])


@SEEDED
@given(
    corrupted((STATES | STATES.map(make_possible)).map(pack_state))
    | VALUES.map(lambda state: msgpack.packb({"state": state}))
)
def test_corrupt_openpi_message_gives_an_action_or_a_coded_error(message):
    with suppress(UpendError):
        assert "actions" in msgpack.unpackb(PolicySession(EchoPolicy(), None).handle_message(message))


@SEEDED
@given(VECTORS, VECTORS)
def test_quaternion_product_matches_scipy(first, second):
    product = multiply_quaternions(
        rotation_vector_to_quaternion(first), rotation_vector_to_quaternion(second)
    )
    expected = (Rotation.from_rotvec(first) * Rotation.from_rotvec(second)).as_matrix()
    assert canonicalize_quaternion(product)[0] >= 0
    assert pytest.approx(expected, abs=1e-8) == compute_axes(canonicalize_quaternion(product)).T


@SEEDED
@given(SIDES, VECTORS, VECTORS)
def test_box_volume_and_stable_pose_are_independent_of_its_pose(sides, rotation_vector, position_m):
    corners = (
        Rotation.from_rotvec(rotation_vector).apply(np.array(trimesh.creation.box(sides).vertices))
        + position_m
    )
    volume, centroid, _ = hull.compute_mass_properties(corners)
    assert (volume, *centroid) == pytest.approx((sides.prod(), *position_m), abs=1e-9)
    assert np.ptp(rotate_to_stable_pose(corners)[:, 2]) == pytest.approx(sides.min(), abs=1e-6)


@SEEDED
@given(COUNTS)
def test_wilson_interval_and_sign_test_match_scipy(counts):
    successes, trials = counts
    exact = stats.binomtest(successes, trials)
    assert intervals.compute_wilson_interval(successes, trials) == pytest.approx(
        tuple(exact.proportion_ci(method="wilson"))
    )
    assert intervals.compute_sign_test_p_value(successes, trials - successes) == pytest.approx(exact.pvalue)


@SEEDED
@given(st.lists(COUNTS, min_size=1, max_size=30))
def test_object_level_interval_contains_the_rate_and_is_symmetric(counts):
    low, high = intervals.compute_object_level_interval(counts)
    assert (
        0
        <= low
        <= sum(successes for successes, _ in counts) / sum(trials for _, trials in counts)
        <= high
        <= 1
    )
    failures = [(trials - successes, trials) for successes, trials in counts]
    assert intervals.compute_object_level_interval(failures) == pytest.approx((1 - high, 1 - low))


@SEEDED
@given(st.tuples(*[st.integers(0, 200)] * 3).filter(any))
def test_paired_interval_contains_the_difference_and_agrees_with_the_sign_test(counts):
    wins, losses, ties = counts
    low, high = intervals.compute_paired_difference_interval(wins, losses, ties)
    assert -1 <= low <= (wins - losses) / sum(counts) <= high <= 1
    assert (low > 0 or high < 0) == (
        intervals.compute_sign_test_p_value(wins, losses) < intervals.SIGNIFICANCE_LEVEL
    )
