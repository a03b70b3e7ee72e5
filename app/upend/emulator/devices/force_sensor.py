"""The physical model of a wrist force sensor."""

import numpy as np

from upend.common.arrays import Array
from upend.emulator.plant import EmulatedPlant
from upend.hardware.config import CellConfig
from upend.hardware.control.wrench_compensation import GRAVITY_M_S2

OVER_FORCE_FAULT_N = 60.0
"""The newtons, upward at the fingertips, of the fault `over_force`."""
_TORQUE_PER_FORCE_M = 0.03
"""Newton metres of noise, offset and drift for each newton."""


class ForceSensorModel:
    """Contact, the tool's weight, an offset that drifts, and noise."""

    def __init__(
        self, config: CellConfig, plant: EmulatedPlant, faults: set[str], noise_n: float, drift_n_s: float
    ) -> None:
        self._plant = plant
        self._faults = faults
        self._tool_mass_kg = config.tool.mass_kg
        rng, scale = np.random.default_rng(0), np.repeat((1, _TORQUE_PER_FORCE_M), 3)
        self._bias = rng.normal(0, 5, 6) * scale
        self._drift = drift_n_s * np.array([0.6, -0.48, 0.64, 0, 0, 0])
        self._noise = rng.normal(0, noise_n, (4099, 6)) * scale
        self._tip_cross_matrix, self._centre_cross_matrix = (
            np.cross(point, np.eye(3)) for point in (config.tool.tip_m, config.tool.centre_of_mass_m)
        )

    def read_wrench(self, rotation: Array, declared_mass_kg: float = 0.0) -> Array:
        """Return the (6,) wrench about the flange and in its axes. `rotation` is in the cell frame."""
        plant = self._plant
        x, y, z, pitch_torque = plant.contact_wrench.tolist()
        loads = (
            (x, y, z + OVER_FORCE_FAULT_N * ("over_force" in self._faults)),
            (0, pitch_torque, 0),
            (0, 0, (declared_mass_kg - self._tool_mass_kg) * GRAVITY_M_S2),
        )
        force, torque, weight = np.array(loads) @ rotation
        wrench = np.concatenate(
            [force + weight, torque + force @ self._tip_cross_matrix + weight @ self._centre_cross_matrix]
        )
        return (
            wrench + self._bias + self._drift * plant.time + self._noise[plant.cycle_count % len(self._noise)]
        )
