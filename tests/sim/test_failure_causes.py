"""Each failure cause, provoked by a simulated trial."""

from dataclasses import replace

import numpy as np
import pytest

from upend.common.enums import FailureCause
from upend.geometry.true_shape import TrueShape
from upend.sim.camera import render_and_measure
from upend.sim.trials import TrialSpec, run_trials
from upend.skills.chain.meta_policy import create_retrieval_primitives
from upend.skills.policies.scripted import WIDE_GAINS, ScriptedPolicy
from upend.task.conditions import NOMINAL, apply_overrides
from upend.task.objects import Solid
from upend.task.retrieval import to_chain_conditions

BOX = Solid("box", (0.12, 0.08, 0.035), 0.15)
SQUARE_START = replace(
    apply_overrides(NOMINAL, wall_height_m=0.2, table_friction=0.3, wall_friction=0.3, finger_friction=1.0),
    wall_gap_range_m=(0.0, 0.0),
)
"""The object starts against the wall, without yaw."""
PUSH = (-0.4, 0, 0, 0)
PUSH_AND_LIFT = (-0.4, 0, 0.4, 0)


class SequencePolicy:
    """Runs (action, step count) segments in open loop, and is done after the last."""

    def __init__(self, *segments):
        self.actions = np.array([action for action, count in segments for _ in range(count)], float)

    def start(self, features):
        return np.zeros((), int)

    def act(self, memory, observation):
        return self.actions[memory], memory == len(self.actions) - 1, memory + 1


class RaisingPolicy(SequencePolicy):
    def act(self, memory, observation):
        raise RuntimeError("The policy has no action.")


def extrude_profile(profile_m, width_m=0.08):
    """Return the vertices of an (x, z) profile, extruded along y."""
    return np.array([(x, y, z) for x, z in profile_m for y in (-width_m / 2, width_m / 2)])


def create_bevelled_box(bottom_inset_m, top_inset_m):
    """Return a thin box whose near end is cut at an angle, so that it cannot stand on it."""
    profile_m = [(bottom_inset_m - 0.06, -0.01), (top_inset_m - 0.06, 0.01), (0.06, 0.01), (0.06, -0.01)]
    return Solid("box", (0.12, 0.08, 0.02), 0.1, extrude_profile(profile_m))


@pytest.fixture(scope="module")
def run_trial(bundle):
    def run(policy, solid=BOX, conditions=SQUARE_START, task="pivot", **overrides):
        features = bundle.features(render_and_measure(solid))
        spec = TrialSpec(solid, features, apply_overrides(conditions, **overrides), 0)
        return run_trials(policy, [spec], task=task)[0]

    return run


@pytest.fixture(scope="module")
def run_retrieval(bundle, run_trial):
    chain = bundle.chain(create_retrieval_primitives(ScriptedPolicy()), "scripted")
    return lambda solid=BOX, policy=chain, **overrides: run_trial(
        policy, solid, to_chain_conditions(SQUARE_START), "retrieve", **overrides
    )


def test_successful_trial_has_no_cause(run_trial):
    result = run_trial(ScriptedPolicy())
    assert (result.success, result.failure_cause) == (True, None)


def test_heavy_box_is_too_heavy_until_force_limit_is_raised(run_trial):
    heavy_box = replace(BOX, mass=2.0)
    assert run_trial(ScriptedPolicy(), heavy_box).failure_cause == FailureCause.TOO_HEAVY
    assert run_trial(ScriptedPolicy(), heavy_box, force_limit_n=40).success


def test_light_box_with_slippery_finger_is_finger_slipped(run_trial):
    policy = SequencePolicy((PUSH, 3), ((-0.1, 0, 0.6, 0), 10))
    result = run_trial(policy, replace(BOX, mass=0.05), finger_friction=0.1)
    assert result.frames["tilt_deg"].min() > 80
    assert result.failure_cause == FailureCause.FINGER_SLIPPED


def test_fingertip_leaving_raised_end_is_finger_slipped(run_trial):
    result = run_trial(SequencePolicy((PUSH, 5), (PUSH_AND_LIFT, 8), ((0.3, 0, 1, 0), 8)))
    assert result.frames["tilt_deg"].min() < 75
    assert result.failure_cause == FailureCause.FINGER_SLIPPED


def test_wedge_end_is_no_surface(run_trial):
    profile_m = [(-0.06, -0.0175), (-0.06, 0.0175), (0.01, 0.0175), (0.06, -0.0175)]
    wedge = replace(BOX, vertices=extrude_profile(profile_m))
    assert run_trial(ScriptedPolicy(), wedge).failure_cause == FailureCause.NO_SURFACE


def test_pressing_on_hang_tab_is_no_surface(run_trial):
    body = extrude_profile([(x, z) for x in (-0.06, 0.01) for z in (-0.0175, 0.0175)])
    tab = extrude_profile([(x, z) for x in (0.01, 0.06) for z in (-0.0175, -0.0155)])
    pack = replace(BOX, vertices=np.concatenate([body, tab]), true_shape=TrueShape.from_parts([body, tab]))
    policy = SequencePolicy((PUSH, 4), ((0, 0, -0.4, 0), 8))
    assert run_trial(policy, pack).failure_cause == FailureCause.NO_SURFACE


def test_cylinder_pushed_sideways_is_rolled_away(run_trial):
    cylinder = Solid("cylinder", (0.12, 0.03, 0.03), 0.05)
    policy = SequencePolicy(((0, 0.5, 0, 0), 4), (PUSH, 8), ((0, -0.5, 0, 0), 4), ((0, 0, 0, 0), 15))
    result = run_trial(policy, cylinder)
    assert abs(result.frames["object_pose"][-1, 1]) > 0.05
    assert result.failure_cause == FailureCause.ROLLED_AWAY


@pytest.mark.parametrize("solid", [BOX, Solid("circle", (0.1, 0.1, 0.03), 0.1)], ids=["box", "disc"])
def test_pushing_object_into_wall_is_jammed(run_trial, solid):
    assert run_trial(SequencePolicy((PUSH, 60)), solid).failure_cause == FailureCause.JAMMED


def test_box_that_falls_outward_is_toppled_on_release(run_trial):
    result = run_trial(ScriptedPolicy(), create_bevelled_box(bottom_inset_m=0.005, top_inset_m=0))
    assert result.final_tilt_deg > 80
    assert result.failure_cause == FailureCause.TOPPLED_ON_RELEASE


def test_box_that_rests_against_wall_is_left_leaning(run_trial):
    result = run_trial(
        ScriptedPolicy(), create_bevelled_box(bottom_inset_m=0, top_inset_m=0.005), wall_height_m=0.06
    )
    assert result.failure_cause == FailureCause.LEFT_LEANING


@pytest.mark.parametrize("step_limit", [2, 14])
def test_short_step_limit_is_still_rising(run_trial, step_limit):
    assert run_trial(ScriptedPolicy(), step_limit=step_limit).failure_cause == FailureCause.STILL_RISING


def test_box_pushed_past_upright_on_low_wall_is_over_wall(run_trial):
    policy = ScriptedPolicy(
        WIDE_GAINS._replace(
            release_rise_rad=np.pi, upright_lift=0.3, upright_press=0.15, upright_pitch_rad=0.8
        )
    )
    result = run_trial(policy, Solid("box", (0.16, 0.08, 0.02), 0.1), wall_height_m=0.025)
    assert result.failure_cause == FailureCause.OVER_WALL


def test_heavy_overhang_falling_onto_gripper_is_impact(run_trial):
    vertices = extrude_profile([(-0.06, -0.04), (-0.04, -0.04), (0.06, 0.04), (0, 0.04)])
    result = run_trial(SequencePolicy(((0, 0, 0, 0), 10)), Solid("box", (0.12, 0.08, 0.08), 2.0, vertices))
    assert result.failure_cause == FailureCause.IMPACT


@pytest.mark.parametrize(
    "segments", [[((0, 0, 0, 0), 60)], [(PUSH, 5), (PUSH_AND_LIFT, 8)]], ids=["idle", "done_during_lift"]
)
def test_policy_that_stops_is_gave_up(run_trial, segments):
    assert run_trial(SequencePolicy(*segments)).failure_cause == FailureCause.GAVE_UP


def test_initial_yaw_is_not_rolled_away(bundle):
    features = bundle.features(render_and_measure(BOX))
    specs = [
        TrialSpec(BOX, features, replace(NOMINAL, wall_gap_range_m=(0.05, 0.05)), seed) for seed in range(12)
    ]
    results = run_trials(SequencePolicy(((0, 0, 0, 0), 1)), specs)
    assert max(abs(result.frames["object_pose"][0, 6]) for result in results) > np.sin(np.radians(40) / 2)
    assert {result.failure_cause for result in results} == {FailureCause.GAVE_UP}


@pytest.mark.parametrize(
    "policy", [RaisingPolicy(), SequencePolicy(((np.nan, 0, 0, 0), 1))], ids=["exception", "nan"]
)
def test_broken_policy_is_policy_fault(run_trial, policy):
    assert run_trial(policy).failure_cause == FailureCause.POLICY_FAULT


def test_chain_that_leaves_object_off_wall_is_push_failed(run_retrieval):
    assert run_retrieval(step_limit=10).failure_cause == FailureCause.PUSH_FAILED


def test_box_thicker_than_finger_opening_is_grasp_failed(run_retrieval):
    result = run_retrieval(Solid("box", (0.16, 0.1, 0.075), 0.3), step_limit=150)
    assert result.failure_cause == FailureCause.GRASP_FAILED


def test_chain_that_cannot_lift_is_too_heavy(run_retrieval):
    assert run_retrieval(replace(BOX, mass=2.0), step_limit=150).failure_cause == FailureCause.TOO_HEAVY


def test_massless_object_is_unstable_simulation(run_trial, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs its warning to the working directory
    result = run_trial(SequencePolicy((PUSH, 10)), replace(BOX, mass=1e-14))
    assert result.failure_cause == FailureCause.UNSTABLE_SIMULATION
