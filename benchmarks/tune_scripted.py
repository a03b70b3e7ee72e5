"""Tune the `scripted` policy's gains by an evolution strategy, on the objects that `adaptive` trains on.

Each sampled trial runs twice, with opposite perturbations of the gains, and the difference in score estimates
the gradient. One trial in four is `rough`. The search starts from the present gains: paste the last two lines
that it prints into `upend/skills/policies/scripted.py`.
"""

from dataclasses import replace

import numpy as np
import tyro

from upend.common.arrays import Array
from upend.sim.trials import TrialSpec, run_trials
from upend.skills.features import Features
from upend.skills.policies.scripted import NARROW_GAINS, WIDE_GAINS, ScriptedGains, ScriptedPolicy, is_narrow
from upend.skills.rollout import TrialResult
from upend.task.conditions import NOMINAL, ROUGH
from upend_training.envs.object_examples import generate_examples
from upend_training.envs.objects import sample_trial_spec
from upend_training.envs.randomization import fit_training_conditions

PERTURBATION_STDS = np.array(
    ScriptedGains(
        contact_height_fraction=0.08,
        approach_push=0.08,
        approach_steering=0.25,
        lift_steering=0.25,
        centring=0.15,
        wall_contact_force=0.08,
        flat_press=0.06,
        upright_press=0.07,
        flat_lift=0.07,
        upright_lift=0.05,
        lift_per_length=0.07,
        stall_lift=0.012,
        slip_correction=0.15,
        flat_pitch_rad=0.15,
        upright_pitch_rad=0.2,
        release_rise_rad=0.025,
        slip_margin_cm=0.25,
        pose_smoothing=0.1,
        tab_height_fraction=0.1,
        retry_height_fraction=0.12,
        slip_height_fraction=0.12,
        lift_per_aspect_ratio=0.12,
        lift_per_force=0.07,
        lift_centring=0.15,
        max_steering=0.1,
    )
)
LEARNING_RATE = 0.2
"""The step, in perturbation deviations, for each standard error of a gain's gradient."""
SOLVED_EXAMPLE_WEIGHT = 0.35
"""The sampling weight of an object whose last two trials succeeded, since it tells little of the gradient."""


class PerturbedPolicy(ScriptedPolicy):
    """Reads each trial's gains from `Features.feature`, which `scripted` ignores, so one batch runs many."""

    def start(self, features: Features) -> Array:
        gains = ScriptedGains(*features.feature)
        return ScriptedPolicy(gains, gains).start(features)


def with_gains(spec: TrialSpec, gains: Array) -> TrialSpec:
    return replace(spec, features=replace(spec.features, feature=tuple(gains)))


def compute_score(result: TrialResult) -> float:
    """Return the success, with small terms for speed and for the highest rise, which rank equal outcomes."""
    return float(result.success - result.steps / 300 - result.frames["tilt_deg"].min() / 300)


def tune_gains(
    generation_count: int = 36, pair_count: int = 200, object_count: int = 850, seed: int = 0
) -> None:
    rng = np.random.default_rng(seed)
    examples = generate_examples(object_count, rng)
    gain_indices = np.array([int(is_narrow(features)) for _, features in examples])
    weights = np.ones(object_count)
    history = [np.array([WIDE_GAINS, NARROW_GAINS])]
    for generation in range(generation_count):
        indices = rng.choice(object_count, pair_count, p=weights / weights.sum())
        noise = rng.standard_normal((pair_count, len(PERTURBATION_STDS)))
        specs = []
        for pair_index, index in enumerate(indices):
            solid, features = examples[index]
            conditions = fit_training_conditions(NOMINAL if pair_index % 4 else ROUGH, solid)
            spec = sample_trial_spec(solid, features, conditions, rng)
            mean, offset = history[-1][gain_indices[index]], PERTURBATION_STDS * noise[pair_index]
            specs += [with_gains(spec, mean + offset), with_gains(spec, mean - offset)]
        results = run_trials(PerturbedPolicy(), specs)
        successes = np.reshape([result.success for result in results], (-1, 2))
        weights[indices] = np.where(successes.all(axis=1), SOLVED_EXAMPLE_WEIGHT, 1)
        scores = np.reshape([compute_score(result) for result in results], (-1, 2))
        differences = (scores[:, 0] - scores[:, 1]) * (gain_indices[indices] == np.arange(2)[:, None])
        z_scores = differences @ noise / (np.linalg.norm(differences, axis=1, keepdims=True) + 1e-9)
        history.append(history[-1] + LEARNING_RATE * PERTURBATION_STDS * z_scores)
        # Averaging the last third of the iterates removes most of the gradient's noise.
        wide_gains, narrow_gains = np.mean(history[len(history) * 2 // 3 :], axis=0).round(3).tolist()
        print(f"Generation {generation}: {successes.mean():.3f} of the sampled trials succeeded")
        print(f"WIDE_GAINS = ScriptedGains{tuple(wide_gains)}")
        print(f"NARROW_GAINS = ScriptedGains{tuple(narrow_gains)}", flush=True)


if __name__ == "__main__":
    tyro.cli(tune_gains)
