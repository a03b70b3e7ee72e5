"""The physics of the simulated cell: only contact, within the force limits, can stand an object up."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from upend.sim import scene
from upend.sim.cell import SimCell, seeded_start
from upend.sim.trials import run_trials
from upend.skills.plugins.adapter import UnbatchedPolicyAdapter
from upend.task.conditions import NOMINAL, ROUGH, apply_overrides
from upend.task.goal import MAX_UPRIGHT_TILT_RAD, Goal
from upend.task.objects import Solid, compute_primitive_volume
from upend.task.pivot import PivotEpisodeBatch
from upend.task.suites import UNITARY_BOX, get_suite

ENV_INDICES = np.array([0])
SLAB = Solid("box", (0.15, 0.08, 0.016), 0.1)
"""It tips over at 6 degrees, so at 8 it leans on the wall."""


class ConstantPolicy:
    def __init__(self, *action):
        self.action = action

    def start(self, features):
        return None

    def act(self, memory, observation):
        return self.action, False, memory


def create_cell(solid, conditions=NOMINAL, seed=0):
    cell = SimCell(1)
    cell.place(ENV_INDICES, [seeded_start(solid, conditions, seed)])
    return cell


def repeat_action(cell, *action, step_count=1):
    for _ in range(step_count):
        cell.apply_actions(ENV_INDICES, np.array([action], float), np.array([True]))


def set_upright_pose(cell, lean_deg, fingertip_m=(0.3, 0, 0.2), x=0.0, z=0.0):
    """Pose the object on its end, leaning toward the wall, with its nearest points at `x` and `z`."""
    rotation = Rotation.from_euler("y", -90 - lean_deg, degrees=True)
    half_extents_m = np.abs(rotation.as_matrix()) @ np.array(cell.initial_states[0].solid.size) / 2
    qpos = cell.batch.bind("qpos")[0]
    qpos[:3] = fingertip_m
    qpos[scene.OBJECT_QPOS] = (
        x + half_extents_m[0],
        0,
        z + half_extents_m[2],
        *rotation.as_quat(scalar_first=True),
    )


def run_final_check(cell):
    """Return the failure reason of an episode whose policy reports done on its first step."""
    episode = PivotEpisodeBatch(cell)
    episode.start_episode(0, cell.initial_states[0].solid, NOMINAL.limits)
    episode.step(np.zeros((1, 4)), np.array([True]))
    episode.finish_episodes()
    return episode.failure_reasons[0]


@pytest.mark.parametrize("conditions", [NOMINAL, ROUGH])
def test_idle_gripper_never_succeeds(make_bench_specs, conditions):
    results = run_trials(UnbatchedPolicyAdapter(ConstantPolicy(0, 0, 0, 0)), make_bench_specs(conditions))
    assert {(result.success, result.failure_reason, result.steps) for result in results} == {
        (False, "timeout", conditions.limits.step_count)
    }
    assert min(result.final_tilt_deg for result in results) > 75


@pytest.mark.parametrize(("lean_deg", "expected"), [(0, ""), (8, "not_upright")])
def test_object_leaning_8_degrees_is_not_upright(lean_deg, expected):
    cell = create_cell(SLAB, apply_overrides(NOMINAL, wall_height_m=0.2))
    set_upright_pose(cell, lean_deg)
    assert run_final_check(cell) == expected
    assert np.degrees(cell.readout.tilt_rad[0]) == pytest.approx(lean_deg, abs=0.3)


class FixedActionCell(SimCell):
    """A cell that applies `fixed_action` in place of every command, including the withdrawal."""

    def apply_actions(self, env_indices, actions, is_paced):
        super().apply_actions(env_indices, np.array([self.fixed_action], float), is_paced)


@pytest.mark.parametrize("lift_m", [0, 0.12])
def test_object_held_by_gripper_fails(lift_m):
    cell = FixedActionCell(1)
    cell.place(
        ENV_INDICES,
        [seeded_start(UNITARY_BOX, apply_overrides(NOMINAL, wall_height_m=0.2, wall_friction=0.6), 0)],
    )
    set_upright_pose(cell, 0, fingertip_m=(0.034, 0, 0.045 + lift_m / 4), z=lift_m / 4)
    cell.fixed_action = (-0.4, 0, lift_m / 4, 0, -1)
    assert run_final_check(cell) == "still_touching"
    assert cell.readout.tilt_rad[0] < MAX_UPRIGHT_TILT_RAD
    assert cell.readout.touched_table[0] == (lift_m == 0)


@pytest.mark.parametrize("stiffness_n_per_m", [1000.0, 12000.0])
def test_step_lasts_100_ms_at_any_stiffness(stiffness_n_per_m):
    cell = create_cell(UNITARY_BOX, apply_overrides(NOMINAL, stiffness_n_per_m=stiffness_n_per_m))
    repeat_action(cell, 0, 0, 1, 0, -1, step_count=3)
    assert cell.batch.bind("time")[0] == pytest.approx(0.3)
    assert cell.readout.time_s[0] == pytest.approx(0.3)


def test_slow_pace_gives_same_travel_and_force_in_longer_steps():
    fast, slow = (create_cell(UNITARY_BOX, apply_overrides(NOMINAL, pace=pace)) for pace in (1, 5))
    rises_m = []
    for cell in (fast, slow):
        repeat_action(cell, 0, 0, 0.3, 0, -1, step_count=3)
        rises_m.append(cell.readout.gripper_pose[0, 2] - 0.012)
        repeat_action(cell, 0, 0, -0.3, 0, -1, step_count=12)
        assert cell.readout.force_n[0, 2] == pytest.approx(7.5, abs=0.3)
    assert rises_m[1] == pytest.approx(rises_m[0], rel=0.1)
    assert slow.readout.time_s == pytest.approx(5 * fast.readout.time_s)
    start_time_s = slow.readout.time_s[0]
    set_upright_pose(slow, 0)
    assert run_final_check(slow) == ""
    assert slow.readout.time_s[0] - start_time_s == pytest.approx(0.5 * (1 + 8) + 1)


@pytest.mark.parametrize("stiffness_n_per_m", [1000.0, 12000.0])
def test_actuator_forces_stay_within_limits(stiffness_n_per_m):
    cell = create_cell(UNITARY_BOX, apply_overrides(NOMINAL, stiffness_n_per_m=stiffness_n_per_m))
    rng = np.random.default_rng(0)
    actuator_forces = []
    for _ in range(40):
        repeat_action(cell, *rng.uniform(-3, 3, 5))
        cell.batch.bind("ctrl")[0, scene.SPRING_ACTUATORS] += rng.normal(0, 0.2, 5)
        actuator_forces.append(cell.batch.rollout(5, record=["qfrc_actuator"])["qfrc_actuator"][0])
    # One drive moves both fingers, with 10 N for each. Nothing drives the object.
    assert np.abs(np.concatenate(actuator_forces)).max(axis=0) == pytest.approx(
        [10, 10, 10, 3, 2 * 10] + [0] * 7
    )


def test_gripper_follows_spring_damper_model():
    cell = create_cell(UNITARY_BOX)
    initial_pose = cell.readout.gripper_pose[0].copy()
    repeat_action(cell, 0, 0, 0.2, 0, -1)
    decay, frequency = 60 / 2, np.sqrt(1000 - 30**2)
    remaining_fraction = np.exp(-decay * 0.1) * (
        np.cos(frequency * 0.1) + decay / frequency * np.sin(frequency * 0.1)
    )
    assert cell.readout.gripper_pose[0] - initial_pose == pytest.approx(
        [0, 0, 0.005 * (1 - remaining_fraction), 0, 0, 0, 0], abs=2e-4
    )


@pytest.mark.parametrize(("push_action", "expected_force_n"), [(0.2, 5), (1, 10)])
def test_wrist_reads_push_force_without_wall_penetration(push_action, expected_force_n):
    solid = Solid("box", (0.06, 0.04, 0.03), 0.02)
    cell = create_cell(solid, replace(NOMINAL, wall_gap_range_m=(0, 0)))
    repeat_action(cell, -push_action, 0, 0, 0, -1, step_count=20)
    assert cell.readout.force_n[0] == pytest.approx([expected_force_n, 0, 0], abs=0.3)
    assert cell.readout.object_pose[0, 0] == pytest.approx(0.03, abs=3e-4)


def test_fingers_open_symmetrically_and_close():
    cell = create_cell(UNITARY_BOX)
    repeat_action(cell, 0, 0, 1, 0, 1, step_count=8)
    assert cell.batch.bind("qpos")[0, scene.FINGER_QPOS] == pytest.approx([0.034, 0.034], abs=3e-4)
    repeat_action(cell, 0, 0, 0, 0, -1, step_count=8)
    assert cell.readout.finger_width_m[0] == pytest.approx(0, abs=3e-4)


def test_impact_between_observations_fails_trial():
    cell = create_cell(UNITARY_BOX)
    set_upright_pose(cell, -90, fingertip_m=(0.012, 0.3, 0.03))
    cell.batch.bind("qvel")[0, 0] = -1.0
    assert run_final_check(cell) == "over_force"
    assert np.abs(cell.readout.force_n[0]).max() < 10


def test_nan_action_fails_without_motion(make_bench_specs):
    (result,) = run_trials(UnbatchedPolicyAdapter(ConstantPolicy(np.nan, 0, 0, 0)), make_bench_specs()[:1])
    assert result.failure_reason == "invalid_action"
    assert np.ptp(result.frames["gripper_pose"], axis=0).max() == 0


def test_instability_affects_only_its_environment():
    cell = SimCell(2)
    cell.place(np.arange(2), [seeded_start(UNITARY_BOX, NOMINAL, seed) for seed in range(2)])
    cell.batch.bind("qvel")[0, -1] = 1e12
    cell.apply_actions(np.arange(2), np.zeros((2, 5)), np.ones(2, bool))
    assert cell.readout.fault.tolist() == ["unstable", ""]


def test_disturbance_occurs_once_as_object_rises():
    cell = create_cell(SLAB, ROUGH)
    displacements_m = []
    for lean_deg in (-90, 0, 0):
        set_upright_pose(cell, lean_deg)
        repeat_action(cell, 0, 0, 0, 0, -1)
        displacements_m.append(cell.readout.gripper_pose[0, 0] - 0.3)
    assert displacements_m == pytest.approx([0, 0, 0.015], abs=1e-6)
    set_upright_pose(cell, 0)
    repeat_action(cell, 0, 0, 0, 0, -1)
    assert cell.readout.gripper_pose[0, 0] == pytest.approx(0.3)


def test_scene_volume_matches_analytic_volume():
    for solid in get_suite("bench").values():
        is_hull = solid.vertices is not None
        expected = (
            ConvexHull(solid.vertices).volume
            if is_hull
            else compute_primitive_volume(solid.shape, solid.size)
        )
        assert scene.get_scene_template(solid).volume_m3 == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", ["adaptive", "projection", "scripted"])
def test_successful_object_stays_upright_without_wall(bundle, make_bench_specs, name):
    specs = make_bench_specs()
    successes = [
        pair for pair in zip(specs, run_trials(bundle.policy(name), specs), strict=True) if pair[1].success
    ]
    assert len(successes) >= 5
    for spec, result in successes:
        model = create_cell(spec.solid, spec.conditions, spec.seed).models[0]
        model.body("wall").pos[0] -= 1
        data = mujoco.MjData(model)
        data.qpos[:3] = (1, 0, 1)
        data.qpos[scene.OBJECT_QPOS] = result.frames["object_pose"][-1]
        data.ctrl[:3] = data.qpos[:3]
        mujoco.mj_step(model, data, 400)
        assert Goal.from_solid(spec.solid).compute_error(data.qpos[-7:]) < MAX_UPRIGHT_TILT_RAD


@pytest.mark.parametrize("name", ["adaptive", "projection", "unitary", "scripted"])
def test_batched_trial_matches_single_trial(bundle, make_bench_specs, name):
    specs = make_bench_specs() + make_bench_specs(ROUGH) + make_bench_specs(replace(NOMINAL, pace=2))[:2]
    policy = bundle.policy(name)
    batch_results = run_trials(policy, specs)
    for spec, batch_result in list(zip(specs, batch_results, strict=True))[::2]:
        (single_result,) = run_trials(policy, [spec])
        assert replace(single_result, frames={}) == replace(batch_result, frames={})
        for key, values in single_result.frames.items():
            np.testing.assert_array_equal(values, batch_result.frames[key])


def test_batch_step_matches_plain_mujoco_loop():
    cell = create_cell(get_suite("bench")["bench-bottle-140x60x35"], ROUGH)
    data = mujoco.MjData(cell.models[0])
    data.qpos = cell.batch.bind("qpos")[0]
    for _ in range(15):
        repeat_action(cell, -0.4, 0, 0, 0, -1)
        data.ctrl = cell.batch.bind("ctrl")[0]
        mujoco.mj_step(cell.models[0], data, round(0.1 / cell.models[0].opt.timestep))
    assert cell.readout.touched_gripper[0]
    np.testing.assert_array_equal(data.qpos, cell.batch.bind("qpos")[0])
