"""`upend-train chain`: train the transitions of the retrieval chain into a bundle."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich import print

from upend.sim.trials import TrialSpec, run_trials
from upend.skills.bundle import Bundle
from upend.skills.chain.meta_policy import Chain, create_retrieval_primitives, get_transition_name
from upend.skills.chain.transitions import TRANSITION_INPUT_SIZE, LearnedTransition
from upend.task.conditions import NOMINAL
from upend.task.retrieval import REPEAT_TASK, to_chain_conditions
from upend_training.algorithms.networks import wrap_for_numpy
from upend_training.chain.networks import TransitionModel
from upend_training.chain.skills import Skill, retrieval_practice
from upend_training.chain.trainer import TransitionConfig, train_transitions
from upend_training.envs.object_examples import generate_ungraspable_examples
from upend_training.envs.objects import sample_trial_spec
from upend_training.export import export_policy, hash_required_models, set_default_transitions
from upend_training.run import Run

_STEP_PENALTY = 0.002
"""In a chain's score, five steps for each retrieval cost as much as one percentage point of success."""
_TEST_TRIALS_PER_OBJECT = 3


@dataclass(frozen=True, kw_only=True)
class ChainConfig(TransitionConfig):
    """The transition into each skill of the chain."""

    objects: int = 600
    """Generated objects to train on."""
    validation_objects: int = 48
    """Other generated objects, on which the best checkpoint is chosen."""


def build_retrieval_chain(bundle: Bundle, transition_kind: str) -> Chain:
    """Return push, pivot and grasp, with the bundle's default policy as the pivot."""
    return bundle.chain(create_retrieval_primitives(bundle.policy(bundle.default_policy)), transition_kind)


def _evaluate_chain(chain: Chain, specs: Sequence[TrialSpec]) -> dict[str, float]:
    """Return metrics on `repeat`, whose retrievals start both at random and where the last one ended."""
    results = run_trials(chain, specs, task=REPEAT_TASK.name)
    retrieved_count = sum(result.score for result in results)
    attempt_count = retrieved_count + sum(not result.success for result in results)
    mean_step_count = sum(result.steps for result in results) / attempt_count
    success_rate = retrieved_count / attempt_count
    return {
        "score": success_rate - _STEP_PENALTY * mean_step_count,
        "rate": success_rate,
        "steps": mean_step_count,
        "of_5": retrieved_count / len(specs),
    }


def learn_chain(out: Path, config: ChainConfig, skills: Sequence[Skill] | None = None) -> list[TrialSpec]:
    """Train a transition into each of `skills`, by default the retrieval chain's, into the bundle `out`.

    Returns:
        Trials on the validation objects, from initial states that neither training nor validation used.
    """
    bundle = Bundle.load(out)
    trained_on = [bundle.default_policy] if bundle.default_policy in bundle.manifest.networks else []
    skills = skills or retrieval_practice(bundle.policy(bundle.default_policy))
    primitives = [skill.primitive for skill in skills]
    rng = np.random.default_rng(config.seed)
    examples = generate_ungraspable_examples(config.objects + config.validation_objects, rng)
    validation_specs = [
        sample_trial_spec(*example, to_chain_conditions(NOMINAL), rng)
        for example in examples[config.objects :]
    ]

    run = Run(out, "chain", config, hash_required_models(out, trained_on))
    models = [TransitionModel() for _ in skills]
    chain = Chain(primitives, [LearnedTransition(wrap_for_numpy(model)) for model in models])
    train_transitions(
        run,
        config,
        skills,
        models,
        examples[: config.objects],
        lambda: _evaluate_chain(chain, validation_specs),
    )
    sample_inputs = rng.normal(size=(4, TRANSITION_INPUT_SIZE)).astype(np.float32)
    for primitive, model in zip(primitives, models, strict=True):
        name = get_transition_name(primitive)
        export_policy(out, name, model, "transition", sample_inputs, run.recipe, trained_on)
    return [
        sample_trial_spec(spec.solid, spec.features, spec.conditions, rng)
        for spec in validation_specs * _TEST_TRIALS_PER_OBJECT
    ]


def train_chain(output_directory: Path, config: ChainConfig) -> None:
    """Train the transitions, and make them the bundle's default unless the scripted ones score higher."""
    test_specs = learn_chain(output_directory, config)
    bundle = Bundle.load(output_directory)
    metrics_by_kind = {
        kind: _evaluate_chain(build_retrieval_chain(bundle, kind), test_specs)
        for kind in ("learned", "scripted")
    }
    best_kind = max(metrics_by_kind, key=lambda kind: metrics_by_kind[kind]["score"])
    set_default_transitions(output_directory, best_kind)
    for kind, metrics in metrics_by_kind.items():
        print(f"{kind}: {metrics['rate']:.1%} of simulated retrievals, {metrics['steps']:.1f} steps each")
