"""Measure both trackers in closed loop: a policy acts in simulation and sees only rendered frames.

Times are processor times on one core. The arm is the simulator's, without the emulated cell's drivers.
"""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import cv2
import numpy as np
import tyro

from upend.emulator.camera.renderer import Renderer
from upend.errors import UpendError
from upend.geometry.rotations import compute_axes
from upend.perception.tracking.frame import CameraFrame
from upend.perception.tracking.rig import Hand, Rig
from upend.perception.tracking.track import TRACKER_NAMES, Track, TrackerName
from upend.perception.tracking.trackers import make_tracker
from upend.sim.cell import SimCell, seeded_start
from upend.skills.bundle import Bundle
from upend.skills.chain.meta_policy import create_retrieval_primitives
from upend.task.conditions import NOMINAL
from upend.task.goal import MAX_UPRIGHT_TILT_RAD, Goal
from upend.task.initial_state import sample_pivot_start
from upend.task.irregular import create_bottle, sample_irregular_solid
from upend.task.limits import NOMINAL_FORCE_N
from upend.task.objects import SHAPES, Solid, sample_primitive
from upend.task.pivot import Phase, PivotEpisodeBatch
from upend.task.retrieval import RetrievalEpisodeBatch, draw_retrieval_start, to_chain_conditions
from upend.task.state import FORCE, STATE_SIZE, build_state
from upend.task.suites import get_suite

Task = Literal["pivot", "retrieve"]
PARKED_POSITION_M = (0.4, 0.15, 0.2)
"""Where the gripper is rendered while a chain's object is measured."""
MIN_TAGGABLE_WIDTH_M = 0.015
MIN_RETRIEVAL_WIDTH_M = 0.068
MIN_RETRIEVAL_LENGTH_M = 0.1


@dataclass
class TrackedTrial:
    """The outcome of one trial, and one entry per frame in each list."""

    failure: str = ""
    """The simulator's failure reason, or the tracker's error code. Empty for a success."""
    is_scored_correctly: bool | None = None
    """Whether the tracker's scoring of a pivot matches the simulator's; None if it was never scored."""
    tracking_times_s: list[float] = field(default_factory=list)
    render_times_s: list[float] = field(default_factory=list)
    position_errors_m: list[float] = field(default_factory=list)
    axis_errors_deg: list[float] = field(default_factory=list)
    """Between the true and the tracked length axis, or a disc's symmetry axis."""
    has_tag: list[bool] = field(default_factory=list)


def run_tracked_trial(
    solid: Solid,
    tracker_name: TrackerName,
    seed: int,
    bundle: Bundle,
    task: Task = "pivot",
    policy_name: str = "",
) -> TrackedTrial:
    """Run one simulated trial in which the policy receives the tracker's pose instead of the true one."""
    rig = Rig()
    result = TrackedTrial()
    cell = SimCell(1)
    is_chain = task == "retrieve"
    conditions = to_chain_conditions(NOMINAL) if is_chain else NOMINAL
    sample_start = draw_retrieval_start if is_chain else sample_pivot_start
    cell.place(np.arange(1), [seeded_start(solid, conditions, seed, sample_start)])
    renderer = Renderer(cell.models[0], rig, tracker_name == "apriltag", seed)
    tracker = make_tracker(tracker_name, rig)
    ground_truth = cell.readout
    policy = bundle.policy(policy_name or bundle.default_policy)

    def track_frame(process_frame: Callable[[CameraFrame, Hand], Track], is_parked: bool = False) -> Track:
        """Render the cell, pass the frame to `process_frame`, and record its timing and errors."""
        qpos, gripper_pose = cell.batch.bind("qpos")[0].copy(), ground_truth.gripper_pose[0].copy()
        if is_parked:
            qpos[:3] = gripper_pose[:3] = PARKED_POSITION_M
        render_start_s = time.process_time()
        frame = renderer.render(qpos, ground_truth.time_s[0])
        render_end_s = time.process_time()
        track = process_frame(frame, Hand(gripper_pose, ground_truth.finger_width_m[0]))
        result.tracking_times_s.append(time.process_time() - render_end_s)
        result.render_times_s.append(render_end_s - render_start_s)
        true_pose = ground_truth.object_pose[0]
        true_axis, tracked_axis = (
            compute_axes(pose[3:])[2 * solid.is_disc] for pose in (true_pose, track.pose)
        )
        result.axis_errors_deg.append(np.degrees(np.arccos(np.clip(true_axis @ tracked_axis, -1, 1))))
        result.position_errors_m.append(np.linalg.norm(track.pose[:3] - true_pose[:3]))
        result.has_tag.append(bool(track.tags))
        return track

    try:
        track = track_frame(tracker.start, is_parked=is_chain)
    except UpendError as error:
        return TrackedTrial(error.code)
    result.tracking_times_s.clear()  # The first frame includes measuring and modelling the object.
    if is_chain:
        policy = bundle.chain(create_retrieval_primitives(policy), "scripted")
    episodes = RetrievalEpisodeBatch(cell) if is_chain else PivotEpisodeBatch(cell)
    episodes.start_episode(0, solid, conditions.limits)
    memory = policy.start(bundle.features(tracker.measurement))[None]
    standing_flags = []
    while len(episodes.running_indices):
        action, is_done = episodes.last_actions[:0], np.zeros(0, bool)
        if len(episodes.acting_indices):
            state = episodes.observation.copy()
            state[:, :STATE_SIZE] = build_state(
                track.pose[None], ground_truth.gripper_pose, state[:, FORCE] * NOMINAL_FORCE_N
            )
            action, is_done, memory = policy.act(memory, state)
        is_scored = isinstance(episodes, PivotEpisodeBatch) and episodes.phases[0] == Phase.HOLD
        episodes.step(action, is_done)
        track = track_frame(tracker.update)
        if track.lost:
            result.failure = "lost_pose"
            return result
        if is_scored:
            tilt_rad = Goal(np.array([solid.up]), tracker.measurement.is_disc).compute_error(track.pose)
            standing_flags.append(tilt_rad <= MAX_UPRIGHT_TILT_RAD and track.on_table and not track.touched)
    result.failure = episodes.failure_reasons[0]
    result.is_scored_correctly = all(standing_flags) == (not result.failure) if standing_flags else None
    return result


def generate_solids(count: int, seed: int, task: Task = "pivot") -> list[Solid]:
    """Sample objects wide enough for a tag, cycling through the primitives, a bottle and an irregular shape.

    A retrieval uses only the first two primitives, at sizes that cannot be grasped while lying flat.
    """
    rng = np.random.default_rng(seed)
    solids = []
    while len(solids) < count:
        kind_index = len(solids) % (len(SHAPES) + 2 if task == "pivot" else 2)
        if kind_index < len(SHAPES):
            solid = sample_primitive(SHAPES[kind_index], rng)
        else:
            length_m = rng.uniform(0.1, 0.19)
            size_m = (length_m, length_m * rng.uniform(0.35, 0.5), length_m * rng.uniform(0.2, 0.28))
            solid = (
                create_bottle(size_m, rng.uniform(0.1, 0.5))
                if kind_index == len(SHAPES)
                else sample_irregular_solid(rng)
            )
        is_retrievable = solid.size[1] > MIN_RETRIEVAL_WIDTH_M and solid.size[0] >= MIN_RETRIEVAL_LENGTH_M
        if solid.size[1] >= MIN_TAGGABLE_WIDTH_M and (task == "pivot" or is_retrievable):
            solids.append(solid)
    return solids


def print_anomaly(solid: Solid, seed: int, result: TrackedTrial) -> None:
    """Print one line about a trial that failed or was scored incorrectly."""
    size_mm = " x ".join(f"{side * 1000:.0f}" for side in solid.size)
    outcome = (result.failure or "stood") + (", misjudged" if result.is_scored_correctly is False else "")
    max_error_mm = max(result.position_errors_m, default=0) * 1000
    max_error_deg = max(result.axis_errors_deg, default=0)
    print(
        f"({solid.shape} {size_mm}, seed {seed}: {outcome}; {max_error_mm:.1f} mm, {max_error_deg:.1f} deg)"
    )


def print_summary(tracker_name: str, results: list[TrackedTrial]) -> None:
    """Print the success and scoring counts, and percentiles of the errors and times over all frames."""
    failures = dict(Counter(result.failure for result in results if result.failure))
    scorings = [result.is_scored_correctly for result in results if result.is_scored_correctly is not None]
    success_count = sum(not result.failure for result in results)
    print(f"{tracker_name}: {success_count} of {len(results)} succeeded {failures or ''}")
    print(f"  verdicts that agree: {sum(scorings)} of {len(scorings)}")
    print(f"  frames with a tag: {np.concatenate([result.has_tag for result in results]).mean():.0%}")
    for title, series, scale in (
        ("position error, mm", [result.position_errors_m for result in results], 1000),
        ("axis error, degrees", [result.axis_errors_deg for result in results], 1),
        ("tracking, ms a frame", [result.tracking_times_s for result in results], 1000),
        ("rendering, ms a frame", [result.render_times_s for result in results], 1000),
    ):
        median, p99, maximum = np.percentile(np.concatenate(series) * scale, (50, 99, 100))
        print(f"  {title}: median {median:.1f}, 99% {p99:.1f}, worst {maximum:.1f}")


def main(
    objects: Literal["generated", "bench"] = "generated",
    task: Task = "pivot",
    policy: str = "",
    count: int = 60,
    trials: int = 1,
    seed: int = 0,
    trackers: tuple[TrackerName, ...] = TRACKER_NAMES,
) -> None:
    """Run tracked trials, and print each anomaly and a summary for each tracker.

    Args:
        objects: Generated objects of every class, or the `bench` suite.
        task: The task to run.
        policy: The pivot policy; the bundle's default if empty. A weak one (unitary) gives failures to score.
        count: The number of generated objects.
        trials: The number of trials for each object.
        seed: The seed of the generated objects and of the first trial.
        trackers: The trackers to measure.
    """
    cv2.setNumThreads(1)
    bundle = Bundle.load()
    solids = generate_solids(count, seed, task) if objects == "generated" else get_suite(objects).values()
    for tracker_name in trackers:
        results = []
        for trial_seed, solid in enumerate((solid for solid in solids for _ in range(trials)), seed):
            result = run_tracked_trial(solid, tracker_name, trial_seed, bundle, task, policy)
            results.append(result)
            if result.failure or result.is_scored_correctly is False:
                print_anomaly(solid, trial_seed, result)
        print_summary(tracker_name, results)


if __name__ == "__main__":
    tyro.cli(main)
