"""The Gymnasium environment."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import upend  # noqa: F401  (registers the environment)
from upend.sim.camera import render_and_measure


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, {"objects": "bench", "conditions": "rough"}])
def test_environment_passes_gymnasium_checker(options):
    check_env(gymnasium.make("Upend/Pivot-v0", **options).unwrapped)


def test_native_vector_env_matches_sync_env_across_resets():
    native, sync = (
        gymnasium.make_vec("Upend/Pivot-v0", 3, vectorization_mode=mode, objects="bench")
        for mode in ("vector_entry_point", "sync")
    )
    np.testing.assert_array_equal(native.reset(seed=5)[0], sync.reset(seed=5)[0])
    native.action_space.seed(0)
    episode_count = 0
    for _ in range(130):
        action = native.action_space.sample()
        (*native_outputs, info), (*sync_outputs, sync_info) = native.step(action), sync.step(action)
        for actual, expected in zip(native_outputs, sync_outputs, strict=True):
            np.testing.assert_array_equal(actual, expected)
        assert info.keys() == sync_info.keys()
        episode_count += (native_outputs[2] | native_outputs[3]).sum()
    assert episode_count >= 6


def test_last_step_reports_task_outcome(bundle):
    env = gymnasium.make("Upend/Pivot-v0")
    policy = bundle.policy(bundle.default_policy)
    observation, info = env.reset(seed=0)
    solid = env.unwrapped.objects[info["object_index"]]
    memory = policy.start(bundle.features(render_and_measure(solid)))[None]
    truncated = False
    done = [False]
    while not truncated:
        action = [np.zeros(4)]
        if not done[0]:
            action, done, memory = policy.act(memory, observation[None])
        observation, reward, terminated, truncated, info = env.step(action[0])
        assert not terminated
    assert info == {"is_success": True, "failure_reason": ""}
    assert reward > 1.3


def test_unknown_suite_error_lists_known_suites():
    with pytest.raises(ValueError, match="paper, unseen, bench"):
        gymnasium.make("Upend/Pivot-v0", objects="mine")
