"""The primitives, the transitions and the meta-policy, in simulation."""

from dataclasses import replace
from itertools import groupby

import mujoco
import numpy as np
import pytest

from upend.sim import scene
from upend.sim.camera import render_and_measure
from upend.sim.cell import SimCell, seeded_start
from upend.sim.trials import run_trials
from upend.skills.chain.meta_policy import create_retrieval_primitives
from upend.skills.plugins.adapter import UnbatchedPolicyAdapter
from upend.skills.rollout import run_episodes
from upend.task.irregular import create_bottle
from upend.task.limits import Limits
from upend.task.retrieval import RetrievalEpisodeBatch, draw_retrieval_start


def get_skill_sequence(result):
    return [name.decode() for name, _ in groupby(result.frames["skill"]) if not name.startswith(b"to_")]


@pytest.mark.parametrize("transitions", ["learned", "scripted"])
def test_retrieval_runs_push_pivot_and_grasp(bundle, primitives, specs, transitions):
    results = run_trials(bundle.chain(primitives, transitions), specs, task="retrieve")
    assert sum(result.success for result in results) >= 19
    assert sum(get_skill_sequence(result) == ["push", "pivot", "grasp"] for result in results) >= 17
    for frames in (result.frames for result in results):
        has_proximity = np.char.startswith(frames["skill"], b"to_")[1:] & (transitions == "learned")
        assert np.array_equal(np.isfinite(frames["proximity"][1:]), has_proximity)


def test_proximity_increases_during_transition_to_push(bundle, primitives, specs):
    results = run_trials(bundle.chain(primitives, "learned"), specs, task="retrieve")
    proximity_traces = [
        result.frames["proximity"][1:][result.frames["skill"][1:] == b"to_push"] for result in results
    ]
    assert np.mean([trace[-1] - trace[0] for trace in proximity_traces if len(trace)]) > 0.1


def test_batched_trial_matches_single_trial(bundle, primitives, specs):
    chain = bundle.chain(primitives, "learned")
    (single_result,), batch_results = (
        run_trials(chain, spec_subset, task="repeat") for spec_subset in (specs[10:11], specs[8:12])
    )
    for name, values in single_result.frames.items():
        np.testing.assert_array_equal(values, batch_results[2].frames[name])


@pytest.mark.parametrize(
    ("slide_m", "expected"),
    [(0.0, ["push", "pivot", "pivot", "grasp"]), (0.1, ["push", "pivot", "push", "pivot", "grasp"])],
    ids=["fell: pivot again", "slid away: push again"],
)
def test_meta_policy_returns_to_applicable_skill_after_disturbance(
    bundle, primitives, specs, slide_m, expected
):
    spec = specs[0]
    cell = SimCell(1)
    cell.place(np.arange(1), [seeded_start(spec.solid, spec.conditions, 0, draw_retrieval_start)])
    episode = RetrievalEpisodeBatch(cell)
    episode.start_episode(0, spec.solid, Limits(step_count=300))
    injected_poses = []

    def topple_object_once(env_index, frame):
        if frame["skill"] == b"to_grasp" and not injected_poses:
            injected_poses.append(
                (spec.solid.size[0] / 2 + 0.005 + slide_m, 0, spec.solid.size[2] / 2, 1, 0, 0, 0)
            )
            cell.batch.bind("qpos")[0, scene.OBJECT_QPOS] = injected_poses[0]

    (result,) = run_episodes(
        episode, bundle.chain(primitives, "scripted"), [spec.features], topple_object_once
    )
    assert (result.success, get_skill_sequence(result)) == (True, expected)


def test_failure_reason_names_its_stage(bundle, primitives, specs):
    short_spec = replace(specs[0], conditions=replace(specs[0].conditions, limits=Limits(step_count=3)))
    (result,) = run_trials(bundle.chain(primitives, "scripted"), [short_spec], task="repeat")
    assert (result.failure_reason, result.score) == ("to_push:timeout", 0)


def test_plugin_gets_fresh_memory_for_each_pivot_attempt(bundle, specs):
    class EarlyStopPolicy:
        def start(self, features):
            return []

        def act(self, memory, observation):
            memory.append(observation)
            return [0, 0, 0, 0] if len(memory) < 4 else [np.nan] * 4, len(memory) == 3, memory

    chain = bundle.chain(create_retrieval_primitives(UnbatchedPolicyAdapter(EarlyStopPolicy())), "none")
    (result,) = run_trials(chain, specs[:1], task="retrieve")
    assert result.failure_reason == "pivot:timeout"


def test_bottle_is_retrieved_when_pushed_by_neck(bundle, primitives, specs):
    solid = create_bottle((0.16, 0.08, 0.04), 0.3)
    spec = replace(specs[0], solid=solid, features=bundle.features(render_and_measure(solid)))
    seeded_specs = [replace(spec, seed=seed) for seed in range(12)]
    results = run_trials(bundle.chain(primitives, "scripted"), seeded_specs, task="retrieve")
    assert sum(result.success for result in results) >= 10


def test_retrieved_object_touches_only_two_fingers(bundle, primitives, specs):
    results = run_trials(bundle.chain(primitives, "scripted"), specs[8:12], task="retrieve")
    assert all(result.success for result in results)
    for spec, result in zip(specs[8:12], results, strict=True):
        cell = SimCell(1)
        cell.place(np.arange(1), [seeded_start(spec.solid, spec.conditions, spec.seed, draw_retrieval_start)])
        for action in result.frames["action"][1:]:
            cell.apply_actions(np.arange(1), action[None], np.ones(1, bool))
        model = cell.models[0]
        data = mujoco.MjData(model)
        data.qpos = cell.batch.bind("qpos")[0]
        mujoco.mj_forward(model, data)
        fingers = {int(model.joint(name).bodyid[0]) for name in ("lower", "upper")}
        assert set(model.geom_bodyid[data.contact.geom].ravel()) == fingers | {model.body("object").id}


def test_repeat_replaces_object_without_moving_gripper(bundle, primitives, specs):
    (result,) = run_trials(bundle.chain(primitives, "scripted"), specs[:1], task="repeat")
    frames = result.frames
    reset_indices = np.flatnonzero(np.diff(frames["object_pose"][:, 2]) < -0.05) + 1
    assert (result.success, result.score, len(reset_indices)) == (True, 5, 4)
    assert len({round(float(x), 4) for x in frames["object_pose"][reset_indices, 0]}) == 4
    assert np.abs(np.diff(frames["gripper_pose"][:, :3], axis=0)).max() < 0.02
    assert np.diff(frames["t"]) == pytest.approx(0.1, abs=1e-4)
