"""Measure how a policy's success changes with the simulator or the cell, from the same initial states.

The objects are the `unseen` suite's. The service has no setting for the time step, so this calls the
simulator directly.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import tyro

from upend.sim.camera import measure_in_object_frame
from upend.sim.solids import TIMESTEP_S
from upend.sim.trials import TrialSpec, run_trials
from upend.skills.bundle import Bundle
from upend.task.conditions import NOMINAL, ROUGH, Conditions, apply_overrides
from upend.task.suites import get_suite

CHANGES: dict[str, tuple[Conditions, Conditions, float]] = {
    "half-step": (NOMINAL, NOMINAL, TIMESTEP_S / 2),
    "half-step-rough": (ROUGH, ROUGH, TIMESTEP_S / 2),
    "five-times-slower": (NOMINAL, replace(NOMINAL, pace=5), TIMESTEP_S),
    "robotiq-pads": (NOMINAL, apply_overrides(NOMINAL, finger_size_m=(0.022, 0.0075, 0.06)), TIMESTEP_S),
    "12-n-per-mm": (NOMINAL, apply_overrides(NOMINAL, stiffness_n_per_m=12000), TIMESTEP_S),
}
"""The baseline conditions, the changed conditions and the changed time step."""


def main(
    policies: tuple[str, ...] = ("adaptive",),
    changes: tuple[str, ...] = tuple(CHANGES),
    trials: int = 1200,
    bundle: Path | None = None,
) -> None:
    loaded_bundle = Bundle.load(bundle)
    examples = [
        (solid, loaded_bundle.features(measure_in_object_frame(solid)))
        for solid in get_suite("unseen").values()
    ]
    success_masks: dict[tuple[str, Conditions, float], np.ndarray] = {}

    def get_success_mask(policy: str, conditions: Conditions, timestep_s: float) -> np.ndarray:
        if (key := (policy, conditions, timestep_s)) not in success_masks:
            specs = [TrialSpec(*examples[seed % len(examples)], conditions, seed) for seed in range(trials)]
            results = run_trials(loaded_bundle.policy(policy), specs, timestep_s=timestep_s, thread_count=2)
            success_masks[key] = np.array([result.success for result in results])
        return success_masks[key]

    print(f"| Policy | Change | Before, of {trials} | After | Lost | Gained |\n|---|---|---|---|---|---|")
    for policy in policies:
        for name in changes:
            baseline_conditions, changed_conditions, timestep_s = CHANGES[name]
            before = get_success_mask(policy, baseline_conditions, TIMESTEP_S)
            after = get_success_mask(policy, changed_conditions, timestep_s)
            counts = (before.sum(), after.sum(), (before & ~after).sum(), (after & ~before).sum())
            print(f"| `{policy}` | {name} | {' | '.join(map(str, counts))} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
