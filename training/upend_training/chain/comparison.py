"""The transition paper's comparison: every variant, with the same frozen primitives, starts and budget."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import rich
from rich.table import Table

from upend.sim.camera import render_and_measure
from upend.sim.trials import TrialSpec, run_trials
from upend.skills.bundle import Bundle
from upend.skills.features import Features
from upend.task.conditions import NOMINAL
from upend.task.retrieval import REPEAT_TASK, RETRIEVE_TASK, to_chain_conditions
from upend.task.suites import get_suite
from upend_training.chain.stage import ChainConfig, build_retrieval_chain, learn_chain
from upend_training.export import copy_bundle
from upend_training.parallel import configure_job_process, map_over_directories
from upend_training.run import read_history

TransitionVariant = Literal["none", "scripted", "task", "sparse", "dense", "timed"]

_PAPER_SETTINGS: dict[str, Any] = {"delta": 0.95, "discount": 0.99}
LEARNED_VARIANTS: dict[str, dict[str, Any]] = {
    "task": _PAPER_SETTINGS | {"reward": "task"},
    "sparse": _PAPER_SETTINGS | {"reward": "sparse"},
    "dense": _PAPER_SETTINGS | {"reward": "dense"},
    "timed": {},
}
"""The settings in which each learned variant differs from `upend-train chain`."""
RESULTS_PATH = Path("transitions", "results.json")
_SCORED_TASKS = (RETRIEVE_TASK, REPEAT_TASK)
_SEED_STRIDE = 1000
"""Separates the trial seeds of each run and task. It exceeds the number of objects in the `chain` suite."""


@dataclass(frozen=True, kw_only=True)
class ComparisonConfig:
    """Train and score each kind of transition, as bundles in OUT/transitions/VARIANT-SEED."""

    variants: tuple[TransitionVariant, ...] = ("none", "scripted", "task", "sparse", "dense", "timed")
    """No transitions, the scripted ones, or learned ones with the reward of that name."""
    seeds: tuple[int, ...] = (0, 1, 2)
    """One run for each. A seed also fixes the scored initial states, which all variants share."""
    steps: int = ChainConfig.steps
    """Each run's training budget, in simulated steps."""
    checkpoints: int = ChainConfig.checkpoints
    """The number of points on each learning curve."""
    trials: int = ChainConfig.trials
    """The number of environments that each run simulates at once."""
    objects: int = ChainConfig.objects
    """Generated objects to train on."""
    validation_objects: int = ChainConfig.validation_objects
    """Other generated objects, on which the best checkpoint is chosen."""
    scored_objects: int = 200
    """About how many objects of the `chain` suite to score on."""
    workers: int | None = None
    """The number of concurrent runs. The default is one for each core."""
    ray_address: str | None = None
    """Distribute the runs over this Ray cluster, as HOST:PORT."""


def _train_and_score(
    directory: Path, variant: TransitionVariant, config: ChainConfig, features_by_name: dict[str, Features]
) -> dict[str, Any]:
    configure_job_process()
    result: dict[str, Any] = {"variant": variant, "seed": config.seed}
    is_learned = variant in LEARNED_VARIANTS
    if is_learned:
        learn_chain(directory, replace(config, **LEARNED_VARIANTS[variant]))
        result["curve"] = read_history(directory, "chain")
    chain = build_retrieval_chain(Bundle.load(directory), "learned" if is_learned else variant)
    for task_index, task in enumerate(_SCORED_TASKS):
        first_seed = (len(_SCORED_TASKS) * config.seed + task_index) * _SEED_STRIDE
        specs = [
            TrialSpec(get_suite("chain")[name], features, to_chain_conditions(NOMINAL), trial_seed)
            for trial_seed, (name, features) in enumerate(features_by_name.items(), first_seed)
        ]
        trials = run_trials(chain, specs, task=task.name)
        result[task.name] = {
            "scores": [trial.score for trial in trials],
            "steps": [trial.steps for trial in trials],
            "failures": Counter(trial.failure_reason for trial in trials if not trial.success),
        }
    return result


def _format_table_cells(results: list[dict[str, Any]]) -> list[str]:
    """Return, for each task, one variant's mean score and its steps for each round of a complete trial."""
    cells = []
    for task in _SCORED_TASKS:
        scores = np.array([result[task.name]["scores"] for result in results])
        step_counts = np.array([result[task.name]["steps"] for result in results])
        format_score = ("{:.1%}" if task.round_count == 1 else "{:.2f}").format
        scores_by_seed = ", ".join(map(format_score, scores.mean(axis=1)))
        round_step_counts = step_counts[scores == task.round_count] / task.round_count
        cells.append(f"{format_score(scores.mean())} ({scores_by_seed})")
        cells.append(f"{round_step_counts.mean():.1f}" if len(round_step_counts) else "")
    return cells


def compare_transitions(output_directory: Path, config: ComparisonConfig) -> None:
    """Run every variant with every seed, write the results to `RESULTS_PATH`, and print a table."""
    bundle = Bundle.load(output_directory)
    named_solids = list(get_suite("chain").items())
    stride = max(len(named_solids) // config.scored_objects, 1)
    features = {name: bundle.features(render_and_measure(solid)) for name, solid in named_solids[::stride]}
    shared_fields = ("steps", "checkpoints", "trials", "objects", "validation_objects")
    settings = {name: getattr(config, name) for name in shared_fields}
    results_path = output_directory / RESULTS_PATH
    jobs = [
        (results_path.parent / f"{variant}-{seed}", variant, ChainConfig(seed=seed, **settings), features)
        for seed in config.seeds
        for variant in reversed(config.variants)
    ]
    for directory, *_ in jobs:
        copy_bundle(output_directory, directory)
    results = map_over_directories(_train_and_score, jobs, config.workers, config.ray_address)
    results_path.write_text(json.dumps(results) + "\n")

    table = Table("Transitions", "retrieve", "Steps", "repeat, of 5", "Steps each", title="Simulated")
    for variant in config.variants:
        variant_results = [result for result in results if result["variant"] == variant]
        table.add_row(variant, *_format_table_cells(variant_results))
    rich.print(table)
