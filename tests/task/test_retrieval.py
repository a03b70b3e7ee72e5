"""The retrieval task's initial states and success criterion."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from upend.sim.cell import SimCell, seeded_start
from upend.task.conditions import NOMINAL
from upend.task.limits import Limits
from upend.task.objects import Solid, compute_half_extents
from upend.task.retrieval import RetrievalEpisodeBatch, draw_retrieval_start, to_chain_conditions
from upend.task.suites import get_suite

BOX = Solid("box", (0.12, 0.08, 0.03), 0.2)


def test_chain_suite_has_200_objects_too_wide_to_grasp_flat():
    solids = list(get_suite("chain").values())
    assert [solid.shape for solid in solids] == ["box"] * 100 + ["circle"] * 100
    assert all(solid.size[1] > 0.068 and solid.size[0] >= 0.1 for solid in solids)


def test_initial_states_span_stated_ranges():
    initial_states = [
        seeded_start(BOX, to_chain_conditions(NOMINAL), seed, draw_retrieval_start)[0] for seed in range(400)
    ]
    corners = np.array([[x, y, 0] for x in (-0.06, 0.06) for y in (-0.04, 0.04)])
    wall_gaps_m = [
        state.object_position_m[0] + Rotation.from_euler("z", state.yaw_rad).apply(corners)[:, 0].min()
        for state in initial_states
    ]
    samples = np.column_stack(
        [
            wall_gaps_m,
            [
                (state.object_position_m[1], state.yaw_rad, state.fingertip_position_m[2])
                for state in initial_states
            ],
        ]
    )
    low, high = np.array([(0.05, 0.2), (-0.05, 0.05), np.radians([-30, 30]), (0.1, 0.25)]).T
    fractions = (samples - low) / (high - low)
    assert fractions.min(axis=0) == pytest.approx(0.015, abs=0.015)
    assert fractions.max(axis=0) == pytest.approx(0.985, abs=0.015)
    assert {initial_state.wall_height_m for initial_state in initial_states} == {0.06}


@pytest.mark.parametrize("is_disc", [False, True])
def test_half_extents_match_rotated_outline(is_disc):
    rotations = Rotation.random(20, rng=0)
    size = np.array([0.1, 0.1, 0.03])
    angles = np.linspace(0, 2 * np.pi, 720)
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    outline = np.concatenate([np.insert(ring if is_disc else np.sign(ring), 2, z, axis=1) for z in (-1, 1)])
    expected = [rotation.apply(outline * size / 2).max(axis=0) for rotation in rotations]
    half_extents_m = compute_half_extents(
        rotations.as_quat(scalar_first=True), np.tile(size, (20, 1)), np.full(20, is_disc)
    )
    assert half_extents_m == pytest.approx(np.array(expected), abs=1e-5)


def run_grasp_episode(position, actions, finger_friction=1.0):
    """Return the episode after `actions`, starting with a box upright at `position` between the fingers."""
    initial_state, rng = seeded_start(BOX, to_chain_conditions(NOMINAL), 0)
    fingertip_m = (position[0], 0, position[2] + 0.04)
    grasp_fields = {
        "rise_rad": np.pi / 2,
        "yaw_rad": 0,
        "fingertip_position_m": fingertip_m,
        "pitch_rad": 0,
        "finger_width_m": 0.0301,
    }
    initial_state = replace(
        initial_state, object_position_m=position, finger_friction=finger_friction, **grasp_fields
    )
    cell = SimCell(1)
    cell.place(np.arange(1), [(initial_state, rng)])
    episode = RetrievalEpisodeBatch(cell)
    episode.start_episode(0, BOX, Limits(step_count=len(actions)))
    while len(episode.running_indices):
        episode.step(np.array([actions[episode.step_counts[0]]]), np.zeros(1, bool))
    return episode


HOLD_ACTION = (0, 0, 0.08, 0, -1)
OPEN_ACTION = (0, 0, 0, 0, 1)


def test_success_requires_holding_for_one_second():
    episode = run_grasp_episode((0.1, 0, 0.13), [HOLD_ACTION] * 30)
    # One step closes the fingers, and 11 observations span one second.
    assert (episode.scores[0], episode.failure_reasons[0], episode.step_counts[0]) == (1, "", 12)


def test_release_before_one_second_times_out():
    assert (
        run_grasp_episode((0.1, 0, 0.13), [HOLD_ACTION] * 11 + [OPEN_ACTION] * 20).failure_reasons[0]
        == "timeout"
    )


@pytest.mark.parametrize(
    ("position", "friction"),
    [((0.1, 0, 0.1), 1.0), ((-0.03, 0, 0.12), 1.0), ((0.1, 0, 0.13), 0.05)],
    ids=["only 40 mm clear", "resting on the wall", "too slippery for 10 N"],
)
def test_low_supported_or_slipping_object_scores_zero(position, friction):
    assert run_grasp_episode(position, [HOLD_ACTION] * 30, friction).scores[0] == 0
