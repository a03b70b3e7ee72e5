"""The subcommands of `upend-train`. A function's docstring is its help text."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import torch
import tyro

from upend.skills.bundle import SHIPPED
from upend_training.chain.comparison import ComparisonConfig, compare_transitions
from upend_training.chain.figure import plot_transitions
from upend_training.chain.stage import ChainConfig, train_chain
from upend_training.export import copy_bundle, hash_required_models
from upend_training.stages.adaptive import AdaptiveConfig, train_adaptive
from upend_training.stages.encoder import EncoderConfig, train_encoder
from upend_training.stages.projection import ProjectionConfig, train_projection
from upend_training.stages.unitary import UnitaryConfig, train_unitary
from upend_training.studies.ablations import AblationsConfig, run_ablations
from upend_training.studies.figures import plot_paper_figure


@dataclass(frozen=True)
class BundlePaths:
    out: Path
    """The bundle to write. Checkpoints and TensorBoard logs go to its `runs` directory."""
    source: Annotated[Path | None, tyro.conf.arg(name="from", metavar="BUNDLE")] = None
    """A bundle whose networks OUT keeps, unless it trains them again. `shipped` is Upend's own."""

    @property
    def source_directory(self) -> Path | None:
        return SHIPPED if self.source == Path("shipped") else self.source


def _prepare_output(paths: BundlePaths, thread_count: int = 1) -> Path:
    """Set torch's thread count, copy the source bundle if there is one, and return the output directory.

    Small networks learn fastest on one thread, which also leaves a core to the physics.
    """
    torch.set_num_threads(thread_count)
    if paths.source_directory:
        copy_bundle(paths.source_directory, paths.out)
    return paths.out


def run_unitary_command(paths: BundlePaths, config: UnitaryConfig) -> None:
    """Train the unitary policy by SAC, on the paper's one box."""
    train_unitary(_prepare_output(paths), config)


def run_encoder_command(paths: BundlePaths, config: EncoderConfig) -> None:
    """Train the ResNet-18 that maps a height map to features. It uses CUDA if available."""
    thread_count = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)
    train_encoder(_prepare_output(paths, thread_count), config)


def run_projection_command(paths: BundlePaths, config: ProjectionConfig) -> None:
    """Train the paper's state and action projections. Needs `unitary` and `encoder`."""
    train_projection(_prepare_output(paths), config)


def run_adaptive_command(paths: BundlePaths, config: AdaptiveConfig) -> None:
    """Train the default policy. With --from, fine-tune that bundle's."""
    train_adaptive(_prepare_output(paths), config, paths.source_directory)


def run_chain_command(paths: BundlePaths, config: ChainConfig) -> None:
    """Train the transitions between push, pivot and grasp. The pivot is the bundle's default policy."""
    train_chain(_prepare_output(paths), config)


def run_all_command(out: Path, seed: int = 0) -> None:
    """Train a whole bundle from scratch: unitary, encoder, projection, adaptive and chain.

    Args:
        out: The bundle to write. Checkpoints and TensorBoard logs go to its `runs` directory.
        seed: The random seed of every stage.
    """
    paths = BundlePaths(out)
    run_unitary_command(paths, UnitaryConfig(seed=seed))
    run_encoder_command(paths, EncoderConfig(seed=seed))
    run_projection_command(paths, ProjectionConfig(seed=seed))
    run_adaptive_command(paths, AdaptiveConfig(seed=seed))
    run_chain_command(paths, ChainConfig(seed=seed))


def run_ablations_command(paths: BundlePaths, config: AblationsConfig) -> None:
    """Train and score every column of the paper's Table I. Needs `unitary` and `encoder`."""
    run_ablations(_prepare_output(paths), config)


def run_transitions_command(paths: BundlePaths, config: ComparisonConfig) -> None:
    """Run the transition paper's comparison, and plot it as OUT/transitions.png. Needs `chain`."""
    output_directory = _prepare_output(paths)
    hash_required_models(output_directory, ["to_push"], stage="chain")
    compare_transitions(output_directory, config)
    plot_transitions(output_directory)


def run_figures_command(paths: BundlePaths) -> None:
    """Plot the paper's Fig. 4 as OUT/figure4.png. Needs `projection` and `ablations`."""
    plot_paper_figure(_prepare_output(paths))


COMMANDS: dict[str, Callable[..., None]] = {
    "all": run_all_command,
    "unitary": run_unitary_command,
    "encoder": run_encoder_command,
    "projection": run_projection_command,
    "adaptive": run_adaptive_command,
    "chain": run_chain_command,
    "ablations": run_ablations_command,
    "transitions": run_transitions_command,
    "figures": run_figures_command,
}
