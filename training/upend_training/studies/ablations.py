"""The paper's Table I: every column, with several seeds and the same sample budget."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import rich
from rich.table import Table

from upend.sim.camera import render_and_measure
from upend.sim.trials import TrialSpec, run_trials
from upend.skills.bundle import Bundle
from upend.task.conditions import NOMINAL
from upend.task.suites import get_suite
from upend_training.algorithms.pearl import PearlConfig, train_pearl
from upend_training.export import copy_bundle, hash_required_models
from upend_training.parallel import configure_job_process, map_over_directories
from upend_training.run import read_history
from upend_training.stages.projection import (
    FROZEN_NETWORKS,
    ProjectionConfig,
    ProjectionVariant,
    train_projection,
)

AblationColumn = ProjectionVariant | Literal["pearl"]

_PAPER_OBJECT_COUNT = 40
PAPER_SUCCESS_COUNTS: dict[AblationColumn, int] = {
    "projection": 30,
    "without-action": 27,
    "without-state": 19,
    "finetune": 15,
    "nn-projections": 0,
    "pearl": 0,
}
"""How many of its objects the paper stood up with each method."""
RESULTS_PATH = Path("ablations", "results.json")


@dataclass(frozen=True, kw_only=True)
class AblationsConfig:
    """Train and score each column of the paper's Table I, as bundles in OUT/ablations/COLUMN-SEED."""

    columns: tuple[AblationColumn, ...] = tuple(PAPER_SUCCESS_COUNTS)
    """The methods to train."""
    seeds: tuple[int, ...] = (0, 1, 2)
    """One run of every method for each."""
    steps: int = 1_500_000
    """Each run's training budget, in simulated steps."""
    checkpoints: int = ProjectionConfig.checkpoints
    """The number of points on each learning curve."""
    views: int = ProjectionConfig.views
    """Depth images of each object. Validation runs one trial for each."""
    trials_per_object: int = 10
    """Scored trials on each object of the `paper` suite."""
    workers: int | None = None
    """The number of concurrent runs. The default is one for each core."""
    ray_address: str | None = None
    """Distribute the runs over this Ray cluster, as HOST:PORT. Each run's files return when it ends."""


def _train_and_score(
    directory: Path, column: AblationColumn, seed: int, config: AblationsConfig
) -> dict[str, Any]:
    configure_job_process()
    settings: dict[str, Any] = {name: getattr(config, name) for name in ("steps", "checkpoints", "views")}
    if column == "pearl":
        train_pearl(directory, PearlConfig(seed=seed, **settings))
    else:
        train_projection(directory, ProjectionConfig(seed=seed, **settings), column, thread_count=1)
    bundle = Bundle.load(directory)
    examples = [(solid, bundle.features(render_and_measure(solid))) for solid in get_suite("paper").values()]
    specs = [
        TrialSpec(*example, NOMINAL, trial_seed)
        for trial_seed, example in enumerate(examples * config.trials_per_object)
    ]
    return {
        "column": column,
        "seed": seed,
        "successes": sum(result.success for result in run_trials(bundle.policy(column), specs)),
        "trials": len(specs),
        "curve": read_history(directory, column),
    }


def run_ablations(output_directory: Path, config: AblationsConfig) -> None:
    """Run every column with every seed, write the results to `RESULTS_PATH`, and print a table."""
    hash_required_models(output_directory, FROZEN_NETWORKS)
    results_path = output_directory / RESULTS_PATH
    jobs = [
        (results_path.parent / f"{column}-{seed}", column, seed, config)
        for seed in config.seeds
        for column in config.columns
    ]
    jobs.sort(key=lambda job: job[1] != "pearl")  # the slowest first, so that no core idles at the end
    for directory, *_ in jobs:
        copy_bundle(output_directory, directory, only=FROZEN_NETWORKS)
    results = map_over_directories(_train_and_score, jobs, config.workers, config.ray_address)
    results_path.write_text(json.dumps(results, indent=1) + "\n")

    table = Table("Column", f"Of {_PAPER_OBJECT_COUNT}, simulated", "By seed", "The paper")
    for column in config.columns:
        scores = [
            _PAPER_OBJECT_COUNT * result["successes"] / result["trials"]
            for result in results
            if result["column"] == column
        ]
        scores_by_seed = ", ".join(f"{score:.1f}" for score in scores)
        table.add_row(column, f"{np.mean(scores):.1f}", scores_by_seed, str(PAPER_SUCCESS_COUNTS[column]))
    rich.print(table)
