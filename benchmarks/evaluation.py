"""Time an evaluation over HTTP against the same episodes in a lean loop and in the bare physics.

The lean loop has one process for each core, each stepping one environment as Gymnasium would, and stores
nothing. It ends an episode when the policy is done, which the Gymnasium environment does not. The bare
physics replays the recorded controls on every core, with the models built beforehand, and is a lower bound.
"""

import os
import pickle
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import tyro
from harness import (
    format_ratio,
    measure_interleaved,
    post_json,
    print_metric,
    require_condition,
    run_temporary_server,
)
from mujoco.batch import Batch

from upend import Client
from upend.common.arrays import Array
from upend.service.settings import Settings
from upend.sim import scene
from upend.sim.camera import measure_in_object_frame
from upend.sim.cell import SimCell, seeded_start
from upend.sim.solids import TIMESTEP_S
from upend.sim.trials import TrialSpec
from upend.skills.bundle import Bundle
from upend.skills.policy import Policy
from upend.skills.rollout import run_episodes
from upend.task.compliance import STEP_DURATION_S
from upend.task.conditions import NOMINAL
from upend.task.pivot import PivotEpisodeBatch
from upend.task.suites import get_suite

CORE_COUNT = os.cpu_count() or 1
_worker_state: tuple[Policy, list[TrialSpec]]


def load_default_policy() -> Policy:
    bundle = Bundle.load(Settings().bundle)
    return bundle.policy(bundle.default_policy)


def initialize_worker(pickled_specs: bytes) -> None:
    global _worker_state
    _worker_state = load_default_policy(), pickle.loads(pickled_specs)
    for spec in _worker_state[1]:
        scene.get_scene_template(spec.solid)


def run_lean_loop(shard_index: int) -> int:
    """Run one core's shard of the trials, one at a time, and return the number of successes."""
    policy, specs = _worker_state
    cell = SimCell(1)
    success_count = 0
    episodes = PivotEpisodeBatch(cell)
    for spec in specs[shard_index::CORE_COUNT]:
        cell.place(np.arange(1), [seeded_start(spec.solid, spec.conditions, spec.seed)])
        episodes.start_episode(0, spec.solid, spec.conditions.limits)
        memory = policy.start(spec.features)[None]
        while len(episodes.acting_indices):
            action, is_done, memory = policy.act(memory, cell.observation)
            episodes.step(action, is_done)
        episodes.finish_episodes()
        success_count += episodes.failure_reasons[0] == ""
    return success_count


class RecordingCell(SimCell):
    """Runs `specs` on construction, and records their controls for `replay_controls`."""

    def __init__(self, specs: list[TrialSpec]) -> None:
        super().__init__(len(specs), CORE_COUNT)
        self._controls: list[tuple[Array, Array]] = []
        self.place(
            np.arange(len(specs)), [seeded_start(spec.solid, spec.conditions, spec.seed) for spec in specs]
        )
        self._initial_qpos = self.batch.bind("qpos").copy()
        episodes = PivotEpisodeBatch(self)
        for env_index, spec in enumerate(specs):
            episodes.start_episode(env_index, spec.solid, spec.conditions.limits)
        results = run_episodes(episodes, load_default_policy(), [spec.features for spec in specs])
        self.success_count = sum(result.success for result in results)
        self._bare_batch = Batch(self.models[0], len(specs), CORE_COUNT)
        self._bare_batch.set_models(self.models)

    def apply_actions(self, env_indices: Array, actions: Array, is_paced: Array) -> None:
        super().apply_actions(env_indices, actions, is_paced)
        self._controls.append((env_indices, self.batch.bind("ctrl").copy()))

    def replay_controls(self) -> None:
        self._bare_batch.reset(stage=0)
        qpos, ctrl = self._bare_batch.bind("qpos"), self._bare_batch.bind("ctrl")
        qpos[:] = self._initial_qpos
        for env_indices, controls in self._controls:
            ctrl[:] = controls
            self._bare_batch.step(env_indices, round(STEP_DURATION_S / TIMESTEP_S))
        require_condition((qpos == self.batch.bind("qpos")).all(), "the replay ended in another state")


def main(trials_per_object: int = 5, rounds: int = 3) -> None:
    """Evaluate the default policy on the 400 objects of `unseen`."""
    body = {"suite": "unseen", "trials_per_object": trials_per_object, "seed": 0}
    with run_temporary_server() as (client, _):
        run_served = partial(post_json, client, "/v1/evaluations?wait=3600", json=body)
        [[first_duration_s]] = measure_interleaved(1, run_served)
        with Client(str(client.base_url)) as library_client:
            trials = list(library_client.trials())
        print_metric(f"{len(trials)} trials of 400 new objects", f"{first_duration_s:.1f} s")
        bundle = Bundle.load(Settings().bundle)
        examples = {
            name: (solid, bundle.features(measure_in_object_frame(solid), solid.mass))
            for name, solid in get_suite("unseen").items()
        }
        specs = [TrialSpec(*examples[trial.object_name], NOMINAL, trial.seed) for trial in trials]
        recording = RecordingCell(specs)
        success_count = sum(bool(trial.success) for trial in trials)
        require_condition(recording.success_count == success_count, "the recording is of other episodes")
        with ProcessPoolExecutor(
            CORE_COUNT, get_context("spawn"), initialize_worker, (pickle.dumps(specs),)
        ) as pool:

            def run_all_lean_loops() -> None:
                require_condition(
                    sum(pool.map(run_lean_loop, range(CORE_COUNT))) == success_count,
                    "the loop ran other episodes",
                )

            # Shards past the last trial are empty, so this only starts the processes.
            list(pool.map(run_lean_loop, [len(specs)] * 4 * CORE_COUNT))
            served_s, lean_s, bare_s = measure_interleaved(
                rounds, run_served, run_all_lean_loops, recording.replay_controls
            )
    for name, durations_s in (
        ("Over HTTP, stored", served_s),
        ("Lean loop", lean_s),
        ("Bare physics", bare_s),
    ):
        print_metric(name, f"median {np.median(durations_s):.1f} s")
    print_metric("  lean loop over HTTP", format_ratio(lean_s, served_s))
    print_metric("  bare physics over HTTP", format_ratio(bare_s, served_s))


if __name__ == "__main__":
    tyro.cli(main)
