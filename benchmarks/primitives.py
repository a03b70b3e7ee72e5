"""Simulate each primitive alone, from its natural starts on generated objects, and score it on true state."""

from collections.abc import Sequence

import numpy as np
import tyro

from upend.common.arrays import Array
from upend.sim.cell import SimCell, seeded_start
from upend.skills.bundle import Bundle
from upend.skills.chain.situation import Situation
from upend.task.conditions import NOMINAL
from upend.task.retrieval import RetrievalEpisodeBatch, to_chain_conditions
from upend.task.state import OBJECT_QUATERNION
from upend_training.chain.skills import Skill, retrieval_practice
from upend_training.envs.object_examples import Example, generate_ungraspable_examples

MAX_WALL_GAP_M = 0.005
MAX_ANGLE_ERROR_RAD = np.radians(5)


def run_attempts(skill: Skill, examples: Sequence[Example]) -> tuple[Array, Array, Array]:
    """Attempt `skill` once on each example. Return the success mask, step counts and peak forces in N."""
    primitive = skill.primitive
    conditions = to_chain_conditions(NOMINAL)
    solids = [solid for solid, _ in examples]
    cell = SimCell(len(solids))
    starts = [
        seeded_start(solid, conditions, seed, skill.sample_natural_start) for seed, solid in enumerate(solids)
    ]
    cell.place(np.arange(len(solids)), starts)
    episodes = RetrievalEpisodeBatch(cell)
    for env_index, solid in enumerate(solids):
        episodes.start_episode(env_index, solid, conditions.limits)
    is_disc = np.array([solid.is_disc for solid in solids])
    measured_size_m = np.array([features.size_m for _, features in examples])
    memory = np.stack([primitive.start(features) for _, features in examples])
    while len(env_indices := episodes.running_indices):
        situation = Situation.from_observation(episodes.observation, measured_size_m, is_disc)
        running_memory = memory[env_indices]
        action, is_done = primitive.act(running_memory, situation[env_indices])
        memory[env_indices] = running_memory
        episodes.step(action, is_done)
        episodes.stop_episodes(env_indices[is_done])

    observation = episodes.observation
    observation[:, : OBJECT_QUATERNION.stop] = cell.readout.object_pose
    ground_truth = Situation.from_observation(
        observation, np.array([solid.size for solid in solids]), is_disc
    )
    has_reached_goal = {
        "push": (ground_truth.wall_gap_m < MAX_WALL_GAP_M)
        & (abs(ground_truth.axis[:, 1]) < MAX_ANGLE_ERROR_RAD),
        "pivot": cell.readout.tilt_rad < MAX_ANGLE_ERROR_RAD,
        "grasp": episodes.scores > 0,
    }[primitive.name]
    return has_reached_goal & (episodes.failure_reasons == ""), episodes.step_counts, episodes.peak_force_n


def main(objects: int = 400) -> None:
    examples = generate_ungraspable_examples(objects, np.random.default_rng(0))
    for skill in retrieval_practice(Bundle.load().policy("adaptive")):
        is_success, step_counts, forces_n = run_attempts(skill, examples)
        print(
            f"{skill.primitive.name}: {is_success.sum()}/{len(is_success)} "
            f"in {step_counts[is_success].mean():.1f} steps, "
            f"peak force {np.median(forces_n):.0f} N (95th percentile {np.percentile(forces_n, 95):.0f} N)"
        )


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
