"""The `adaptive` policy's environments, in worker processes."""

from contextlib import closing
from functools import partial

import numpy as np

from upend.task.compliance import ACTION_SIZE
from upend.task.suites import UNITARY_BOX
from upend_training.envs.adaptive_env import AdaptiveEnvConfig, AdaptiveVectorEnv
from upend_training.envs.objects import compute_rendered_features
from upend_training.envs.parallel_env import ParallelVectorEnv

WORKER_COUNT = 2
ENVS_PER_WORKER = 2
STEP_FIELDS = ("action", "reward", "is_terminal", "has_ended", "inputs", "privileged_observation")


def make_env_factory(seed):
    rng = np.random.default_rng(seed)
    config = AdaptiveEnvConfig(
        env_count=ENVS_PER_WORKER,
        thread_count=1,
        examples=[(UNITARY_BOX, compute_rendered_features(UNITARY_BOX, rng))],
        user_examples=[],
        validation_specs={},
        rng=rng,
        initial_progress=0,
        progress_per_step=0.005,
        demonstration_progress=0,
    )
    return partial(AdaptiveVectorEnv, config)


def assert_concatenates(whole, parts, names):
    for name in names:
        expected = np.concatenate([getattr(part, name) for part in parts])
        np.testing.assert_array_equal(getattr(whole, name), expected, err_msg=name)


def test_parallel_env_steps_as_its_environments_do_alone():
    local_envs = [make_env_factory(seed)() for seed in range(WORKER_COUNT)]
    outputs = np.random.default_rng(0).uniform(-1, 1, (130, WORKER_COUNT * ENVS_PER_WORKER, ACTION_SIZE + 1))
    has_restarted = np.zeros(WORKER_COUNT * ENVS_PER_WORKER, bool)
    with closing(ParallelVectorEnv([make_env_factory(seed) for seed in range(WORKER_COUNT)])) as parallel_env:
        for output in outputs.astype(np.float32):
            assert_concatenates(parallel_env, local_envs, ("inputs", "privileged_observation"))
            step = parallel_env.step(output)
            shards = zip(local_envs, np.split(output, WORKER_COUNT), strict=True)
            assert_concatenates(step, [env.step(shard) for env, shard in shards], STEP_FIELDS)
            has_restarted |= step.has_ended
    assert has_restarted.reshape(WORKER_COUNT, -1).any(axis=1).all()
