"""Enumerations that the database and the API share. Their values are stored and sent: never change one."""

from enum import StrEnum


class _WireEnum(StrEnum):
    def __repr__(self) -> str:
        # Client programs print these inside lists and dicts, and expect the output of a plain string.
        return repr(self.value)


class Status(_WireEnum):
    """The status of a trial or an evaluation."""

    QUEUED = "queued"
    RUNNING = "running"
    FINISHED = "finished"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    ERROR = "error"


ACTIVE_STATUSES = (Status.QUEUED, Status.RUNNING)


class CellKind(_WireEnum):
    """Whether a cell is the simulator, a robot cell on emulated devices, or a physical robot."""

    SIMULATED = "simulated"
    EMULATED = "emulated"
    REAL = "real"


class ObjectSource(_WireEnum):
    """The input from which an object was registered."""

    SIZE = "size"
    DEPTH = "depth"
    MESH = "mesh"
    CAPTURE = "capture"
    SUITE = "suite"


REHEARSED_SOURCES = (ObjectSource.MESH, ObjectSource.DEPTH, ObjectSource.CAPTURE)
"""The sources of the objects whose default side is `best`. The others default to their -x end."""


class FailureCause(_WireEnum):
    """What physically went wrong in a failed simulated trial."""

    TOO_HEAVY = "too_heavy"
    """The force limit and the frictions cannot raise the object's far end."""
    FINGER_SLIPPED = "finger_slipped"
    """The fingertip slid off the far end, or lost it during the lift."""
    NO_SURFACE = "no_surface"
    """Where the fingertip met the far end, it is too thin or too sloped to lift by."""
    ROLLED_AWAY = "rolled_away"
    """The object rolled or turned sideways, out of the plane of the pivot."""
    JAMMED = "jammed"
    """The gripper kept pushing, and friction or an obstruction held the object still."""
    TOPPLED_ON_RELEASE = "toppled_on_release"
    """The object reached upright, and then fell."""
    STILL_RISING = "still_rising"
    """The object was still on its way up when the steps ran out."""
    LEFT_LEANING = "left_leaning"
    """The object ended nearly upright, but rocking, or supported by the wall or the gripper."""
    OVER_WALL = "over_wall"
    """The object tipped onto or over the top of the wall."""
    IMPACT = "impact"
    """A collision exceeded the peak force limit."""
    GAVE_UP = "gave_up"
    """The policy declared itself done, or stopped pushing, before the object was upright."""
    POLICY_FAULT = "policy_fault"
    """The policy raised an exception or returned an invalid action."""
    PUSH_FAILED = "push_failed"
    """A chain did not bring the object to the wall."""
    GRASP_FAILED = "grasp_failed"
    """A chain stood the object up, but did not grasp it and hold it clear of the table."""
    UNSTABLE_SIMULATION = "unstable_simulation"
    """The physics engine diverged."""
