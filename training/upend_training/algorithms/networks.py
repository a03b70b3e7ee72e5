"""The small networks. A policy's `forward` maps its layout's inputs to an action, and is what is exported."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from upend.common.arrays import Array
from upend.task.compliance import ACTION_SIZE
from upend.task.state import FORCE, GRIPPER_POSITION, GRIPPER_QUATERNION, OBJECT_POSITION, OBJECT_QUATERNION

_LOG_STD_CENTRE = -2.25
_LOG_STD_HALF_RANGE = 2.75
_SIDEWAYS_ACTION_COLUMN = 1


def build_mlp(
    input_size: int, hidden_size: int, output_size: int, depth: int = 2, norm: bool = False
) -> nn.Sequential:
    """Return `depth` hidden ReLU layers and a linear output. `norm` adds a LayerNorm to the first."""
    layers: list[nn.Module] = []
    for index in range(depth):
        layers.append(nn.Linear(hidden_size if index else input_size, hidden_size))
        if norm and index == 0:
            layers.append(nn.LayerNorm(hidden_size))
        layers.append(nn.ReLU(inplace=True))
    return nn.Sequential(*layers, nn.Linear(hidden_size, output_size))


class StateTerms(nn.Module):
    """A fixed first layer that scales the paper's state to about 1, the fingertip relative to the object.

    It keeps the direction of the object's length, and drops the roll about it, since a rod rolls freely.
    """

    SIZE = 13
    SIDEWAYS_COLUMNS = torch.tensor([4, 7, 11])

    def forward(self, state: Tensor) -> Tensor:
        centre_m = state[..., OBJECT_POSITION]
        tip_m = state[..., GRIPPER_POSITION]
        w, x, y, z = state[..., OBJECT_QUATERNION].unbind(-1)
        axis = torch.stack([1 - 4 * (y * y + z * z), 6 * (x * y + w * z), 4 * (x * z - w * y) - 1], -1)
        pitch = 6 * state[..., GRIPPER_QUATERNION][..., 2:3] - 2.3
        positions = torch.stack(
            [centre_m[..., 0] / 0.05 - 1, centre_m[..., 2] / 0.02 - 1.5, tip_m[..., 2] / 0.04 - 1], -1
        )
        return torch.cat([positions, (tip_m - centre_m) / 0.03, axis, pitch, 2 * state[..., FORCE]], -1)


class Actor(nn.Module):
    """A tanh-squashed Gaussian policy. `body` outputs the means, the raw log stds, then any extra logits."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def scale_action(self, inputs: Tensor, squashed: Tensor) -> Tensor:
        """Map tanh's range to the action. Subclasses narrow it."""
        return squashed

    def forward(self, inputs: Tensor) -> Tensor:
        output = self.body(inputs)
        action = self.scale_action(inputs, output[:, :ACTION_SIZE].tanh())
        return torch.cat([action, output[:, 2 * ACTION_SIZE :]], 1)

    def sample_action(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return an action, its log-probability before scaling, and `forward`'s outputs before tanh."""
        output = self.body(inputs).float()
        mean = output[:, :ACTION_SIZE]
        log_std = _LOG_STD_HALF_RANGE * output[:, ACTION_SIZE : 2 * ACTION_SIZE].tanh() + _LOG_STD_CENTRE
        noise = torch.randn_like(mean)
        squashed = (mean + log_std.exp() * noise).tanh()
        log_prob = -(0.5 * noise.square() + log_std + (1 + 1e-6 - squashed.square()).log()).sum(1)
        logits = torch.cat([mean, output[:, 2 * ACTION_SIZE :]], 1)
        return self.scale_action(inputs, squashed), log_prob - ACTION_SIZE * math.log(2 * math.pi) / 2, logits


class MirrorSymmetric(nn.Module):
    """A network on `StateTerms` that maps a scene's mirror image to the mirrored action.

    SAC on a wide box would keep a sideways drift, which is harmless there and loses a rod.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.input_signs = nn.Buffer(torch.ones(StateTerms.SIZE), persistent=False)
        self.input_signs[StateTerms.SIDEWAYS_COLUMNS] = -1
        self.output_signs = nn.Buffer(torch.ones(2 * ACTION_SIZE), persistent=False)
        self.output_signs[_SIDEWAYS_ACTION_COLUMN] = -1

    def forward(self, terms: Tensor) -> Tensor:
        return (self.network(terms) + self.network(terms * self.input_signs) * self.output_signs) / 2


def build_unitary_actor() -> Actor:
    network = MirrorSymmetric(build_mlp(StateTerms.SIZE, 128, 2 * ACTION_SIZE))
    return Actor(nn.Sequential(StateTerms(), network))


def _run_on_array(network: Callable[[Tensor], Tensor], inputs: Array) -> Array:
    with torch.no_grad():
        return network(torch.from_numpy(np.asarray(inputs, np.float32))).numpy()


def wrap_for_numpy(network: Callable[[Tensor], Tensor]) -> Callable[[Array], Array]:
    """Return `network` as a function on arrays, which pickles if `network` does."""
    return partial(_run_on_array, network)
