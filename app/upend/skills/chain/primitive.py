"""The interface of a skill in a chain."""

from typing import Protocol

from upend.common.arrays import Array
from upend.skills.chain.situation import Situation
from upend.skills.features import Features


class Primitive(Protocol):
    """Stateless and batched, like a `Policy`. Its memory lasts over all its attempts on one object."""

    @property
    def name(self) -> str:
        """Lower-case, and at most 20 letters."""

    def start(self, features: Features) -> Array:
        """Return the memory for a new object: any array or record."""

    def act(self, memory: Array, observation: Situation, /) -> tuple[Array, Array]:
        """Return (n, 5) actions and whether each attempt ends, well or badly. Update `memory` in place."""

    def succeeded(self, memory: Array, observation: Situation, /) -> Array:
        """Return whether its result has been reached and still holds. It may be called before `act`."""

    def entry(self, observation: Situation, /) -> Array:
        """Return the (n, 5) gripper configuration in the middle of its natural starts."""
