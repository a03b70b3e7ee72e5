"""The paper's Fig. 4, from a trained bundle and its ablations."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich import print
from sklearn.manifold import TSNE

from upend.errors import InvalidInputError
from upend.sim.camera import render_and_measure
from upend.sim.trials import TrialSpec, run_trials
from upend.skills.bundle import Bundle
from upend.task.conditions import NOMINAL
from upend.task.objects import SHAPES
from upend.task.state import STATE_SIZE
from upend.task.suites import UNITARY_BOX, get_suite
from upend_training.algorithms.networks import build_unitary_actor, wrap_for_numpy
from upend_training.export import hash_required_models, load_weights
from upend_training.plots import STEPS_LABEL, plot_learning_curve
from upend_training.stages.projection import Projections
from upend_training.studies.ablations import PAPER_SUCCESS_COUNTS, RESULTS_PATH

_SHAPE_COLOURS = dict(zip(SHAPES, ("tab:blue", "tab:orange", "tab:green", "tab:red"), strict=True))
_LENGTH_PER_MARKER_POINT_M = 0.03


def _plot_features(axes: Axes, bundle: Bundle) -> None:
    solids = list(get_suite("unseen").values())
    features = np.array([bundle.features(render_and_measure(solid)).feature for solid in solids])
    points = TSNE(random_state=0).fit_transform(features)
    areas = np.array([(solid.size[0] / _LENGTH_PER_MARKER_POINT_M) ** 2 for solid in solids])
    for shape, colour in _SHAPE_COLOURS.items():
        mask = [solid.shape == shape for solid in solids]
        x, y = points[mask].T
        axes.scatter(x, y, s=areas[mask], color=colour, alpha=0.6, linewidths=0, label=shape)
    axes.set(title="(a) t-SNE of unseen objects' features; area shows length", xticks=[], yticks=[])


def _plot_trajectories(axes: Axes, bundle: Bundle) -> None:
    network = Projections(build_unitary_actor())
    load_weights(network, bundle.path, "projection")
    project_state = wrap_for_numpy(network.project_state)
    solids = [UNITARY_BOX, *list(get_suite("paper").values())[::3]]
    specs = [TrialSpec(solid, bundle.features(render_and_measure(solid)), NOMINAL, 0) for solid in solids]
    results = run_trials(bundle.policy("unitary"), specs[:1])
    results += run_trials(bundle.policy("projection"), specs[1:])
    for spec, result in zip(specs, results, strict=True):
        x_mm, z_mm = 1000 * result.frames["gripper_pose"][result.frames["skill"] == b"pivot"][:, [0, 2]].T
        if spec.solid is UNITARY_BOX:
            axes.plot(x_mm, z_mm, "k", linewidth=2.5, zorder=3, label="unitary box")
        elif result.success:
            # Projecting a state of ones gives the diagonal of T_s.
            [diagonal] = project_state(np.array([[1.0] * STATE_SIZE + list(spec.features.feature)]))
            colour = _SHAPE_COLOURS[spec.solid.shape]
            axes.plot(x_mm, z_mm, color=colour, alpha=0.35, linewidth=1)
            axes.plot(x_mm * diagonal[0], z_mm * diagonal[2], "--", color=colour, linewidth=1.2)
    title = "(b) Fingertip paths: true (solid), projected (dashed)"
    axes.set(title=title, xlabel="x (mm)", ylabel="z (mm)", aspect="equal")


def _plot_curves(axes: Axes, results: list[dict[str, Any]]) -> None:
    for column in PAPER_SUCCESS_COUNTS:
        if histories := [result["curve"] for result in results if result["column"] == column]:
            plot_learning_curve(axes, histories, "score", column, scale=100)
    title = "(c) Learning curves: mean and range of seeds"
    axes.set(title=title, xlabel=STEPS_LABEL, ylabel="simulated success (%)", ylim=(-2, 100))


def plot_paper_figure(output_directory: Path) -> None:
    """Write `figure4.png`.

    Raises:
        InvalidInputError: The bundle has no `projection`, or no results of `ablations`.
    """
    hash_required_models(output_directory, ("projection",))
    results_path = output_directory / RESULTS_PATH
    if not results_path.exists():
        raise InvalidInputError(
            "missing_stage",
            f"{output_directory} has no ablations. Run `upend-train ablations --out {output_directory}`.",
        )
    bundle = Bundle.load(output_directory)
    figure = Figure(figsize=(16, 5), layout="constrained")
    feature_axes, trajectory_axes, curve_axes = figure.subplots(1, 3)
    _plot_features(feature_axes, bundle)
    _plot_trajectories(trajectory_axes, bundle)
    _plot_curves(curve_axes, json.loads(results_path.read_text()))
    for axes in figure.axes:
        axes.legend(frameon=False)
    path = output_directory / "figure4.png"
    figure.savefig(path, dpi=100)
    print(f"Wrote {path}")
