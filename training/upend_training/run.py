"""What every stage shares: seeding, resuming, TensorBoard logs and a progress bar."""

import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.progress import MofNCompleteColumn, Progress, TextColumn
from safetensors.torch import load_file
from torch import nn
from torch.utils.tensorboard import SummaryWriter

from upend.errors import ConflictError
from upend_training.checkpoints import CheckpointParts, read_metadata, restore_parts, save_parts, save_tensors

RUNS_DIRECTORY = "runs"
_LAST_CHECKPOINT_FILENAME = "last.safetensors"
_BEST_WEIGHTS_FILENAME = "best.safetensors"


@dataclass(frozen=True, kw_only=True)
class StageConfig:
    seed: int = 0
    """The random seed of the objects, the trials and the initial weights."""
    steps: int
    """The training budget, in simulated steps."""
    checkpoints: int = 10
    """How many times to validate and save. Repeating the command resumes from the last checkpoint."""


def use_mixed_precision(device: str = "cpu") -> torch.autocast:
    """Return a bfloat16 context if the hardware supports it: a CPU's matrix products run over 2x as fast."""
    if device == "cuda":
        is_supported = torch.cuda.is_bf16_supported()
    else:
        is_supported = bool(torch.cpu.get_capabilities().get("avx512_bf16", False))
    return torch.autocast(device, torch.bfloat16, enabled=is_supported)


def read_history(output_directory: Path, name: str) -> list[dict[str, float]]:
    """Return the step, the elapsed seconds and the validation metrics at each checkpoint of a run."""
    path = output_directory / RUNS_DIRECTORY / name / _LAST_CHECKPOINT_FILENAME
    return json.loads(read_metadata(path)["history"])


class Run:
    """One stage's run, stored in `OUT/runs/NAME`. Create it before the networks, since it seeds torch."""

    def __init__(
        self, output_directory: Path, name: str, config: StageConfig, input_hashes: Mapping[str, str] = {}
    ) -> None:
        """Start or resume. `input_hashes` identifies what the run depends on besides `config`.

        Raises:
            ConflictError: The stored run has another `config` or other `input_hashes`.
        """
        self.name = name
        self.config = config
        self.directory = output_directory / RUNS_DIRECTORY / name
        self.directory.mkdir(parents=True, exist_ok=True)
        self._checkpoint_path = self.directory / _LAST_CHECKPOINT_FILENAME
        self._best_weights_path = self.directory / _BEST_WEIGHTS_FILENAME
        self._identity = json.dumps([asdict(config), input_hashes], default=str, sort_keys=True)
        self._parts: CheckpointParts = {}
        self.history: list[dict[str, float]] = []
        if self._checkpoint_path.exists():
            self._check_identity()
            self.history = read_history(output_directory, name)
        self.step = int(self.history[-1]["step"]) if self.history else 0
        self._start_time_s = time.monotonic() - (self.history[-1]["seconds"] if self.history else 0)
        self._writer = SummaryWriter(self.directory)
        columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TextColumn("{task.fields[status]}"))
        self._progress = Progress(*columns, refresh_per_second=1)
        self._progress_id = self._progress.add_task(name, total=config.steps, completed=self.step, status="")
        self.rng = np.random.default_rng([config.seed, self.step])
        """Differs after a resume, so that the run does not repeat its initial states."""
        torch.manual_seed(int(self.rng.integers(2**63)))

    def iterate_checkpoints(self, parts: CheckpointParts) -> Iterator[int]:
        """Restore `parts`, then yield the step to train up to before each call of `save_checkpoint`."""
        self._parts = parts
        if self.history:
            restore_parts(parts, self._checkpoint_path)
        with self._progress, self._writer:
            for index in range(len(self.history), self.config.checkpoints):
                yield self.config.steps * (index + 1) // self.config.checkpoints

    def advance_steps(self, step_count: int) -> None:
        self.step += step_count
        self._progress.update(self._progress_id, completed=min(self.step, self.config.steps))

    def log_metrics(self, metrics: Mapping[str, Any]) -> None:
        for tag, value in metrics.items():
            self._writer.add_scalar(tag, float(value), self.step)

    def save_checkpoint(self, network: nn.Module, metrics: Mapping[str, float]) -> None:
        """Save the run, and keep the weights of `network` if `metrics["score"]` is the best so far."""
        self.log_metrics({f"validation/{key}": value for key, value in metrics.items()})
        if all(metrics["score"] >= entry["score"] for entry in self.history):
            save_tensors(network.state_dict(), self._best_weights_path)
        self.history.append({"step": self.step, "seconds": time.monotonic() - self._start_time_s, **metrics})
        metadata = {"identity": self._identity, "history": json.dumps(self.history)}
        save_parts(self._parts, self._checkpoint_path, metadata)
        self._writer.flush()
        text = " ".join(f"{key} {value:.3f}" for key, value in metrics.items())
        self._progress.console.print(f"{self.name} {self.step:,}: {text}", highlight=False, soft_wrap=True)
        self._progress.update(self._progress_id, status=f"best {self._best_entry['score']:.3f}")

    def load_best(self, network: nn.Module) -> None:
        network.load_state_dict(load_file(self._best_weights_path))

    @property
    def recipe(self) -> dict[str, Any]:
        """The config and the best checkpoint's metrics, as the manifest records them."""
        config, _ = json.loads(self._identity)
        validation = {key: value for key, value in self._best_entry.items() if key != "seconds"}
        return {"config": config, "validation": validation}

    @property
    def _best_entry(self) -> dict[str, float]:
        return max(reversed(self.history), key=lambda entry: entry["score"])

    def _check_identity(self) -> None:
        if read_metadata(self._checkpoint_path)["identity"] != self._identity:
            raise ConflictError(
                "other_run",
                f"{self.directory} holds a run with other settings or inputs. Repeat them to resume it, "
                "choose another --out, or delete that directory to start again.",
            )
