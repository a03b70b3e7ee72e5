"""A chain's parsed observation: the noisy state, combined with the object's measured size."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from upend.common.arrays import Array
from upend.skills.object_frame import compute_working_frame
from upend.task.limits import NOMINAL_FORCE_N
from upend.task.objects import compute_half_extents
from upend.task.retrieval import FINGER_WIDTH_COLUMN, GRIPPING_COLUMN
from upend.task.state import (
    FORCE,
    GRIPPER_POSITION,
    GRIPPER_QUATERNION,
    OBJECT_POSITION,
    OBJECT_QUATERNION,
    STATE_SIZE,
)


@dataclass(frozen=True)
class Situation:
    """One row for each trial, in the world frame and SI units. Every x includes the trial's wall error."""

    state: Array
    """(n, 17): the paper's state."""
    size: Array
    """(n, 3): the measured length, width and height."""
    is_disc: Array
    centre: Array
    axis: Array
    """(n, 3): the direction of the object's length: away from the wall as it lies, and up as it stands."""
    normal: Array
    """(n, 3): the direction of its thickness."""
    end: Array
    """(n, 3): the middle of the end that `axis` points to."""
    extent: Array
    """(n, 3): how far the object extends from its centre along x, y and z."""
    gripper: Array
    """(n, 5): x, y, z, pitch and finger width."""
    gripping: Array
    force: Array
    """(n, 3): the force on the gripper, scaled as if the force limit were 10 N."""

    @classmethod
    def from_observation(cls, observation: Array, size_m: Array, is_disc: Array) -> Self:
        """Parse (n, 19) observations of objects of the measured (n, 3) sizes."""
        state = observation[:, :STATE_SIZE]
        frame = compute_working_frame(state, is_disc, np.zeros(len(state), bool))
        axis = frame[:, 0] * np.where(frame[:, 0, :1] + frame[:, 0, 2:] < 0, -1, 1)
        w, _, y, _ = state[:, GRIPPER_QUATERNION].T
        gripper = [state[:, GRIPPER_POSITION], 2 * np.arctan2(y, w), observation[:, FINGER_WIDTH_COLUMN]]
        return cls(
            state=state,
            size=size_m,
            is_disc=is_disc,
            centre=state[:, OBJECT_POSITION],
            axis=axis,
            normal=frame[:, 2],
            end=state[:, OBJECT_POSITION] + axis * size_m[:, :1] / 2,
            extent=compute_half_extents(state[:, OBJECT_QUATERNION], size_m, is_disc),
            gripper=np.column_stack(gripper).astype(float),
            gripping=observation[:, GRIPPING_COLUMN] > 0,
            force=state[:, FORCE] * NOMINAL_FORCE_N,
        )

    @property
    def wall_gap_m(self) -> Array:
        return self.centre[:, 0] - self.extent[:, 0]

    @property
    def clearance_m(self) -> Array:
        """The height of the object's lowest point."""
        return self.centre[:, 2] - self.extent[:, 2]

    def __getitem__(self, env_indices: Array) -> Situation:
        return Situation(*(getattr(self, field.name)[env_indices] for field in fields(self)))
