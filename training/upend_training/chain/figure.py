"""Plot the transitions' paths, coloured by proximity, and their learning curves."""

import json
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from rich import print

from upend.common.arrays import Array
from upend.sim.camera import render_and_measure
from upend.sim.trials import TrialSpec, run_trials
from upend.skills.bundle import Bundle
from upend.skills.rollout import TrajectoryArrays
from upend.task.conditions import NOMINAL
from upend.task.retrieval import REPEAT_TASK, to_chain_conditions
from upend.task.suites import get_suite
from upend_training.chain.comparison import RESULTS_PATH
from upend_training.chain.stage import build_retrieval_chain
from upend_training.plots import STEPS_LABEL, plot_learning_curve

_OBJECT_STRIDE = 12


def _plot_paths(axes: Axes, trajectories: list[TrajectoryArrays], transition_name: str) -> LineCollection:
    """Plot the fingertip from the side, x relative to the object's centre, with a dot at each hand-over."""
    segments: list[Array] = []
    proximity: list[float] = []
    for frames in trajectories:
        points_mm = 1000 * (frames["gripper_pose"] - frames["object_pose"])[:, [0, 2]]
        points_mm[:, 1] = 1000 * frames["gripper_pose"][:, 2]
        active_mask = frames["skill"] == transition_name.encode()
        for is_active, group in groupby(range(1, len(points_mm)), active_mask.__getitem__):
            if is_active:
                steps = list(group)
                # The first step is omitted, since the object may have been replaced since the frame before.
                segments += [points_mm[step - 1 : step + 1] for step in steps[1:]]
                proximity += frames["proximity"][steps[1:]].tolist()
                axes.plot(*points_mm[steps[-1]], "k.", markersize=3, zorder=3)
    lines = LineCollection(segments, array=np.array(proximity), cmap="viridis", clim=(0, 1), linewidths=1.3)
    axes.add_collection(lines)
    axes.autoscale()
    axes.set(title=transition_name, xlabel="x from the object's centre (mm)", ylabel="z (mm)")
    return lines


def _plot_curves(score_axes: Axes, step_axes: Axes, all_results: list[dict[str, Any]]) -> None:
    """Plot each learned variant's curves, and a horizontal line for each variant that does not learn."""
    for variant in dict.fromkeys(result["variant"] for result in all_results):
        results = [result for result in all_results if result["variant"] == variant]
        if "curve" in results[0]:
            histories = [result["curve"] for result in results]
            plot_learning_curve(score_axes, histories, "of_5", variant)
            plot_learning_curve(step_axes, histories, "steps", variant)
            continue
        scores = np.array([result[REPEAT_TASK.name]["scores"] for result in results])
        step_count = np.sum([result[REPEAT_TASK.name]["steps"] for result in results])
        attempt_count = np.minimum(scores + 1, REPEAT_TASK.round_count).sum()
        for axes, value in ((score_axes, scores.mean()), (step_axes, step_count / attempt_count)):
            axes.axhline(value, color="k", linestyle="--" if variant == "scripted" else ":", label=variant)
    score_axes.set(title="repeat: mean and range of seeds", xlabel=STEPS_LABEL, ylabel="retrievals, of 5")
    step_axes.set(title="Steps for each attempted retrieval", xlabel=STEPS_LABEL, ylabel="steps")
    score_axes.legend(frameon=False)


def plot_transitions(output_directory: Path) -> None:
    """Write `transitions.png`, from the bundle's learned transitions and the comparison's results."""
    bundle = Bundle.load(output_directory)
    specs = [
        TrialSpec(solid, bundle.features(render_and_measure(solid)), to_chain_conditions(NOMINAL), seed)
        for seed, solid in enumerate(list(get_suite("chain").values())[::_OBJECT_STRIDE])
    ]
    results = run_trials(build_retrieval_chain(bundle, "learned"), specs, task=REPEAT_TASK.name)
    trajectories = [result.frames for result in results]
    figure = Figure(figsize=(12, 8), layout="constrained")
    (push_axes, grasp_axes), (score_axes, step_axes) = figure.subplots(2, 2)
    _plot_paths(push_axes, trajectories, "to_push")
    lines = _plot_paths(grasp_axes, trajectories, "to_grasp")
    figure.colorbar(lines, ax=grasp_axes, label="predicted proximity")
    _plot_curves(score_axes, step_axes, json.loads((output_directory / RESULTS_PATH).read_text()))
    figure.suptitle("Transition policies, simulated")
    path = output_directory / "transitions.png"
    figure.savefig(path, dpi=90)
    print(f"Wrote {path}")
