"""The force and step limits of a trial."""

from dataclasses import dataclass

NOMINAL_FORCE_N = 10.0
"""The paper's force limit, at which the compliance law's gains are stated."""
MAX_FORCE_N = 40.0
_FORCE_PER_MASS_N_PER_KG = 20.0
_IMPACT_ALLOWANCE_N = 20.0


@dataclass(frozen=True)
class Limits:
    step_count: int = 60
    """The policy's steps for one object."""
    force_n: float = NOMINAL_FORCE_N
    """The greatest commanded force along each axis, and each finger's grip."""

    @property
    def gain_scale(self) -> float:
        """The factor on the compliance law's stiffness, damping and torque."""
        return self.force_n / NOMINAL_FORCE_N

    @property
    def peak_force_n(self) -> float:
        """The wrist reading above which a trial fails. Impacts exceed the command."""
        return 2 * self.force_n + _IMPACT_ALLOWANCE_N


NOMINAL_LIMITS = Limits()


def compute_force_limit(mass_kg: float) -> float:
    """Return the task's force limit in newtons. Lifting one end takes half the weight in friction."""
    return min(max(_FORCE_PER_MASS_N_PER_KG * mass_kg, NOMINAL_FORCE_N), MAX_FORCE_N)
