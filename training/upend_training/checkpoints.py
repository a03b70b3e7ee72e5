"""Store the state of networks and optimisers as safetensors files."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from upend.common.files import write_atomically

type CheckpointParts = Mapping[str, nn.Module | torch.optim.Optimizer]
"""What a checkpoint holds, by the prefix of its keys."""


def save_tensors(tensors: Mapping[str, Tensor], path: Path, metadata: dict[str, str] | None = None) -> None:
    """Write atomically, so that a killed process cannot leave a partial file."""
    copies = {key: tensor.detach().cpu().contiguous().clone() for key, tensor in tensors.items()}
    write_atomically(path, save(copies, metadata))


def read_metadata(path: Path) -> dict[str, str]:
    with safe_open(path, "pt") as file:
        return file.metadata()


def save_parts(parts: CheckpointParts, path: Path, metadata: dict[str, str]) -> None:
    """Write a module's tensors as `NAME/KEY`, and an optimiser's as `NAME/PARAMETER_INDEX/KEY`."""
    tensors: dict[str, Tensor] = {}
    for name, part in parts.items():
        if isinstance(part, nn.Module):
            tensors |= {f"{name}/{key}": tensor for key, tensor in part.state_dict().items()}
        else:
            for index, state in part.state_dict()["state"].items():
                tensors |= {f"{name}/{index}/{key}": tensor for key, tensor in state.items()}
    save_tensors(tensors, path, metadata)


def restore_parts(parts: CheckpointParts, path: Path) -> None:
    tensors = load_file(path)
    for name, part in parts.items():
        prefix = f"{name}/"
        state = {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
        if isinstance(part, nn.Module):
            part.load_state_dict(state)
        else:
            _restore_optimiser(part, state)


def _restore_optimiser(optimiser: torch.optim.Optimizer, tensors: Mapping[str, Tensor]) -> None:
    state: dict[int, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        index, field = key.split("/")
        state.setdefault(int(index), {})[field] = tensor
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    # A fused step needs each moment in its parameter's memory layout.
    for parameter, moments in optimiser.state.items():
        for field, moment in moments.items():
            if moment.shape == parameter.shape:
                moments[field] = torch.empty_like(parameter).copy_(moment)
