"""The reward of the `adaptive` policy, as a table of named, weighted terms. Each is logged on its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from upend.common.arrays import Array

SAFELY_UPRIGHT_RAD = np.radians(4)
_MAX_PENALIZED_FORCE_N = 15.0
_NEAR_IMPACT_MARGIN_N = 2.5


@dataclass(frozen=True)
class RewardInputs:
    """True quantities of the last step, each (n,). Forces are scaled as if the force limit were 10 N."""

    progress: float
    """Of the training, from 0 to 1."""
    is_strict: Array
    """Whether the skill has been learned and the cell is easy enough to avoid slips and impacts."""
    has_succeeded: Array
    has_failed: Array
    stands_free: Array
    is_touching: Array
    tilt_rad: Array
    rise: Array
    """The step's reduction of the tilt, in quarter turns."""
    potential_gain: Array
    """The step's progress in approaching the object and squaring it to the wall."""
    tip_distance: Array
    """From the far end, in units of 50 mm."""
    excess_force_n: Array
    """The peak force beyond the threshold of a gentle contact in this cell."""
    action_change: Array
    """The squared norm of the change in the action."""


class RewardTerm(NamedTuple):
    weight: float
    compute: Callable[[RewardInputs], Array]


def compute_fall(inputs: RewardInputs) -> Array:
    """A fall costs less than the lift earned, or the policy would stop half way to avoid a slip."""
    return (-inputs.rise).clip(0) * np.where(inputs.is_strict, 1.5, 1)


def compute_idleness(inputs: RewardInputs) -> Array:
    return (inputs.tip_distance + ~inputs.is_touching) * (inputs.tilt_rad > 2 * SAFELY_UPRIGHT_RAD)


def compute_impact(inputs: RewardInputs) -> Array:
    """Charged in full from the start, force would teach the policy never to touch the object."""
    scale = np.where(inputs.is_strict, 1.0, np.interp(inputs.progress, (0.01, 0.12), (0.05, 0.35)))
    return scale * inputs.excess_force_n.clip(0, _MAX_PENALIZED_FORCE_N)


def compute_near_impact(inputs: RewardInputs) -> Array:
    """Hard impacts are too rare to learn from alone, so lesser ones cost a little."""
    return inputs.is_strict * (inputs.excess_force_n + _NEAR_IMPACT_MARGIN_N).clip(0, _MAX_PENALIZED_FORCE_N)


REWARD_TERMS = {
    "success": RewardTerm(10.0, lambda inputs: inputs.has_succeeded),
    "failure": RewardTerm(-3.0, lambda inputs: inputs.has_failed),
    # Only rising pays, and holding does not, or the policy would wait short of a disturbance that it expects.
    "rise": RewardTerm(7.0, lambda inputs: inputs.rise.clip(0)),
    "fall": RewardTerm(-4.0, compute_fall),
    "approach": RewardTerm(1.0, lambda inputs: inputs.potential_gain),
    "release": RewardTerm(0.2, lambda inputs: inputs.stands_free),
    "idleness": RewardTerm(-0.03, compute_idleness),
    "impact": RewardTerm(-1.0, compute_impact),
    "near_impact": RewardTerm(-0.2, compute_near_impact),
    "action_change": RewardTerm(-0.04, lambda inputs: inputs.action_change),
}


def compute_reward_terms(inputs: RewardInputs) -> dict[str, Array]:
    return {name: term.weight * term.compute(inputs) for name, term in REWARD_TERMS.items()}
