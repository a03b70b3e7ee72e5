"""Plotting that the studies' figures share."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

STEPS_LABEL = "steps (millions)"


def plot_learning_curve(
    axes: Axes, histories: Sequence[Sequence[Mapping[str, float]]], metric: str, label: str, scale: float = 1
) -> None:
    """Plot the mean and the range of `scale` times `metric`, over one checkpoint history for each seed."""
    million_steps = [entry["step"] / 1e6 for entry in histories[0]]
    values = scale * np.array([[entry[metric] for entry in history] for history in histories])
    (line,) = axes.plot(million_steps, values.mean(0), label=label)
    axes.fill_between(
        million_steps, values.min(0), values.max(0), color=line.get_color(), alpha=0.15, linewidth=0
    )
