"""The definition of a task: everything that the service, the simulator and a robot need to run it."""

from collections.abc import Callable
from dataclasses import dataclass

from upend.common.arrays import Array
from upend.task.cell import CellBatch
from upend.task.conditions import Conditions
from upend.task.episode import EpisodeBatch
from upend.task.initial_state import InitialStateSampler
from upend.task.objects import Solid

type ObjectReplacer = Callable[[Array], None]
"""Gives each of the listed environments a new object at a new start. Only a simulated cell has one."""


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    name: str
    description: str
    sample_initial_state: InitialStateSampler
    create_episode_batch: Callable[[CellBatch, ObjectReplacer | None], EpisodeBatch]
    """The episodes apply the task's goal and end its trials."""
    adapt_conditions: Callable[[Conditions], Conditions] = lambda conditions: conditions
    """Applies the task's limits, wall and start ranges to `nominal` or `rough`, before any override."""
    validate_object: Callable[[Solid, Conditions], None] = lambda solid, conditions: None
    """Raises `InvalidInputError` for an object on which no policy could succeed.

    The message continues the sentence "The object NAME ...".
    """
    is_chained: bool = False
    """Whether the chain of push, pivot and grasp acts, with transitions, instead of the policy alone."""
    round_count: int = 1
    """The objects that one trial must complete, and so its highest score."""
    runs_on_robot: bool = False
    """Whether a robot cell offers the task. Nothing moves an arm unless its task says so."""
