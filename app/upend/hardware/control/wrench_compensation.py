"""From a force sensor's reading to the load that contact puts on the fingertips."""

from collections.abc import Sequence

import numpy as np

from upend.common.arrays import Array
from upend.hardware.config import CellConfig
from upend.hardware.transforms import make_wrench_shift_matrix

GRAVITY_M_S2 = 9.81


class WrenchCompensator:
    """Readings are about the flange and in its axes, and `rotation` is the flange's in the cell's frame.

    A sensor's offset turns with it and the tool's weight does not, so the two are taken out separately.
    """

    def __init__(self, config: CellConfig) -> None:
        tool = config.tool
        mass_kg = 0.0 if config.force.is_built_in else tool.mass_kg  # An arm subtracts its payload itself.
        self._weight_matrix = make_wrench_shift_matrix(tool.centre_of_mass_m)[:, :3] * -mass_kg * GRAVITY_M_S2
        self._flange_to_tip = make_wrench_shift_matrix(np.negative(tool.tip_m))
        self._bias = np.zeros(6)

    def estimate_bias(self, readings: Sequence[Array], rotation: Array) -> None:
        """Estimate the sensor bias from `readings` taken without contact."""
        self._bias = np.mean(readings, axis=0) - self._weight_matrix @ rotation[2]

    def compute_tip_wrench(self, reading: Array, rotation: Array) -> list[float]:
        """Return the contact force and the torque about the fingertips, in the cell axes."""
        contact_wrench = self._flange_to_tip @ (reading - self._bias - self._weight_matrix @ rotation[2])
        return (contact_wrench.reshape(2, 3) @ rotation.T).ravel().tolist()
