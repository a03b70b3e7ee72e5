"""The interface of every policy."""

from typing import Protocol

from upend.common.arrays import Array
from upend.skills.features import Features


class Policy(Protocol):
    """A stateless, batched policy. All that it remembers of a trial is in that trial's row of `memory`."""

    def start(self, features: Features) -> Array:
        """Return the memory row of a new trial."""

    def act(self, memory: Array, observation: Array) -> tuple[Array, Array, Array]:
        """Map n memory rows and (n, 17) states to (n, 4) actions, (n,) done flags and the next memory.

        A row's result must not depend on the other rows.
        """
