"""The default policy's stage: SAC over many objects, with a critic that sees the true state."""

import copy
import hashlib
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import override

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from upend.sim.trials import TrialSpec
from upend.skills.policies.network import NetworkPolicy
from upend.skills.policies.surface import SurfaceObservationBuilder
from upend.task.compliance import ACTION_SIZE
from upend.task.conditions import NOMINAL, ROUGH
from upend_training.algorithms.networks import wrap_for_numpy
from upend_training.algorithms.replay import Batch
from upend_training.algorithms.sac import Sac, SacConfig, train_sac
from upend_training.envs.adaptive_env import AdaptiveEnvConfig, AdaptiveVectorEnv
from upend_training.envs.curriculum import STANDS_FREE_COLUMN
from upend_training.envs.object_examples import Example, generate_examples, load_mesh_examples
from upend_training.envs.objects import sample_trial_spec
from upend_training.envs.parallel_env import ParallelVectorEnv
from upend_training.envs.randomization import SLOW, fit_training_conditions, with_calibration_errors
from upend_training.export import export_policy, hash_required_models
from upend_training.run import Run
from upend_training.stages.adaptive_actor import AdaptiveActor

_MAX_FINE_TUNING_RATE = 3e-4
_NEW_CRITIC_UPDATE_COUNT = 4000
"""New critics learn alone for this long, since their first gradients would ruin a trained actor."""
_MIN_ENVS_PER_WORKER = 64
"""With fewer, numpy's overhead for each call outweighs the physics."""
_VALIDATION_CONDITIONS = {
    "nominal": NOMINAL,
    "rough": ROUGH,
    "slow": SLOW,
    "biased": with_calibration_errors(NOMINAL),
}


@dataclass(frozen=True, kw_only=True)
class AdaptiveConfig(SacConfig):
    """The default policy. With --from it continues from that bundle's, at a low learning rate."""

    meshes: Path | None = None
    """A directory of your own OBJ, STL, PLY or GLB files, to train on as well."""
    mesh_unit: str | None = None
    """The unit of those files: m (the default), mm, cm or in."""
    workers: int | None = None
    """Simulation processes. The default leaves one core to the learner, and gives each 64 trials or more."""
    steps: int = 8_800_000
    objects: int = 4_000
    """Generated objects to train on."""
    validation_objects: int = 400
    """Other generated objects, on which the best checkpoint is chosen."""
    checkpoints: int = 8
    trials: int = 256
    updates: int = 3
    batch: int = 1024
    discount: float = 0.97
    critic_width: int = 256
    pessimism: float = 0.0
    """The lower critic undervalues contact, where the two differ most, and teaches the policy to hover."""
    learning_rate: float = 8e-4
    final_learning_rate: float = 5e-6
    target_rate: float = 0.04
    entropy: float = -2.0
    final_entropy: float = -5.0
    temperature: float = 0.03
    replay: int = 1_000_000
    warm_up: int = 10_000
    demonstrations: int = 60_000
    """Steps that `scripted` takes first. Without them, SAC settles for never touching the object.
    Fine-tuning collects as many steps of its own before it learns."""


class _AdaptiveSac(Sac):
    @override
    def compute_actor_penalty(self, batch: Batch, logits: Tensor) -> Tensor | float:
        """Teach the fifth output whether the object has stood free for two steps, and unsaturate tanh."""
        stands_free = (batch.privileged_observation[:, STANDS_FREE_COLUMN] >= 0.5).float()
        done_loss = nn.functional.binary_cross_entropy_with_logits(logits[:, ACTION_SIZE], stands_free)
        return 0.3 * done_loss + 1e-3 * logits[:, :ACTION_SIZE].square().mean()


class _TrainablePolicy(nn.Module):
    """Exports as the actor alone, but its weights include the critics, which fine-tuning needs."""

    def __init__(self, sac: Sac) -> None:
        super().__init__()
        self.actor, self.critics, self.temperature = sac.actor, sac.critics, sac.temperature

    def forward(self, inputs: Tensor) -> Tensor:
        return self.actor(inputs)

    def load_bundle_weights(self, path: Path) -> bool:
        """Load a bundle's weights, and return whether its critics have this run's width and were loaded too.

        Inputs that the bundle's networks lack, as release 0.1.0's do, get zero weights.
        """
        weights, own_weights = load_file(path), self.state_dict()
        first_layers = {"actor.body.0.weight": 0} | {
            f"critics.twins.{i}.0.weight": ACTION_SIZE for i in range(2)
        }
        for key, action_size in first_layers.items():
            input_count = weights[key].shape[1] - action_size
            input_weights, action_weights = weights[key].split([input_count, action_size], 1)
            padding = (0, own_weights[key].shape[1] - weights[key].shape[1])
            weights[key] = torch.cat([nn.functional.pad(input_weights, padding), action_weights], 1)
        critics_fit = all(weights[key].shape == value.shape for key, value in own_weights.items())
        new_critics = {key: value for key, value in own_weights.items() if key.startswith("critics.")}
        self.load_state_dict(weights if critics_fit else weights | new_critics)
        return critics_fit


def _sample_validation_specs(
    examples: Sequence[Example], rng: np.random.Generator
) -> dict[str, list[TrialSpec]]:
    # What is left to gain under `nominal` is in the last percent, which takes more trials to see.
    return {
        name: [
            sample_trial_spec(solid, features, fit_training_conditions(conditions, solid), rng)
            for solid, features in [*examples] * (2 if conditions is NOMINAL else 1)
        ]
        for name, conditions in _VALIDATION_CONDITIONS.items()
    }


def _start_workers(
    run: Run, config: AdaptiveConfig, user_examples: list[Example], is_fine_tuning: bool
) -> ParallelVectorEnv:
    object_rng = np.random.default_rng(config.seed)
    examples = generate_examples(config.objects, object_rng)
    validation_specs = _sample_validation_specs(
        generate_examples(config.validation_objects, object_rng) + user_examples, object_rng
    )
    core_count = os.process_cpu_count() or 1
    worker_count = config.workers or max(min(core_count - 1, config.trials // _MIN_ENVS_PER_WORKER), 1)
    env_count = max(config.trials // worker_count, 1)
    env_configs = [
        AdaptiveEnvConfig(
            env_count=env_count,
            # The physics takes longer than the learner, so a lone worker also uses the learner's core.
            thread_count=max(core_count // worker_count, 1),
            examples=examples[index::worker_count] or examples,
            user_examples=user_examples,
            validation_specs={name: specs[index::worker_count] for name, specs in validation_specs.items()},
            rng=rng,
            initial_progress=1 if is_fine_tuning else run.step / config.steps,
            progress_per_step=env_count * worker_count / config.steps,
            demonstration_progress=0 if is_fine_tuning else config.demonstrations / config.steps,
        )
        for index, rng in enumerate(run.rng.spawn(worker_count))
    ]
    return ParallelVectorEnv([partial(AdaptiveVectorEnv, env_config) for env_config in env_configs])


def _validate_actor(env: ParallelVectorEnv, actor: nn.Module) -> dict[str, float]:
    policy = NetworkPolicy(SurfaceObservationBuilder(), wrap_for_numpy(copy.deepcopy(actor).cpu()))
    shards = env.call_each(AdaptiveVectorEnv.validate_policy, [policy] * env.worker_count)
    outcomes = {
        name: [outcome for shard in shards for outcome in shard.get(name, [])]
        for name in _VALIDATION_CONDITIONS
    }
    rates = {name: fmean(success for success, _ in outcomes[name]) for name in outcomes}
    rates["gentle"] = fmean(is_gentle for _, is_gentle in outcomes["nominal"])
    return {"score": fmean([rates["nominal"], *rates.values()]), **rates}


def train_adaptive(output_directory: Path, config: AdaptiveConfig, source: Path | None = None) -> None:
    """Train `adaptive` into a bundle, starting from the policy of the bundle `source` if that has one."""
    user_examples = (
        load_mesh_examples(config.meshes, config.mesh_unit, np.random.default_rng(config.seed))
        if config.meshes
        else []
    )
    inputs = {"meshes": hashlib.sha256(repr([solid.size for solid, _ in user_examples]).encode()).hexdigest()}
    source = source if source and (source / "adaptive.safetensors").exists() else None
    if source:
        config = replace(
            config,
            learning_rate=min(config.learning_rate, _MAX_FINE_TUNING_RATE),
            entropy=config.final_entropy + 1,
            warm_up=config.demonstrations,
        )
        if source.resolve() != output_directory.resolve():
            inputs |= hash_required_models(source, ["adaptive"])
    run = Run(output_directory, "adaptive", config, inputs)
    with closing(_start_workers(run, config, user_examples, source is not None)) as env:
        device = "cuda" if torch.cuda.is_available() else "cpu"
        sac = _AdaptiveSac(AdaptiveActor(), env.privileged_observation.shape[1], config, device=device)
        policy = _TrainablePolicy(sac)
        if source:
            if not policy.load_bundle_weights(source / "adaptive.safetensors"):
                step_count = config.warm_up + _NEW_CRITIC_UPDATE_COUNT // config.updates * config.trials
                sac.config = replace(config, critic_warm_up=max(config.critic_warm_up, step_count))
            sac.targets.load_state_dict(sac.critics.state_dict())
        train_sac(run, sac, env, policy, partial(_validate_actor, env, sac.actor))
    recipe = run.recipe | ({"fine_tuned_from": inputs["adaptive"]} if "adaptive" in inputs else {})
    export_policy(output_directory, "adaptive", policy.cpu(), "surface", env.inputs[:4], recipe, default=True)
