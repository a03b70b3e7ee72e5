"""The learning algorithms' arithmetic, against their definitions."""

import numpy as np
import pytest
import torch

from upend.skills.policies.network import RecentStepsObservationBuilder
from upend.task.compliance import ACTION_SIZE
from upend.task.state import STATE_SIZE
from upend_training.algorithms.networks import build_unitary_actor
from upend_training.algorithms.pearl import Pearl
from upend_training.algorithms.ppo import compute_advantages
from upend_training.algorithms.replay import ReplayBuffer
from upend_training.envs.vector_env import Step
from upend_training.stages.encoder import FEATURE_SIZE
from upend_training.stages.projection import Projections

WINDOW_LENGTH = RecentStepsObservationBuilder.WINDOW_LENGTH


def test_advantages_are_equation_2_minus_mean_of_initial_state():
    rewards = torch.tensor([[1.0, 0, 5, 5], [4, 0, 5, 5]])
    assert compute_advantages(rewards, 0.5, repeat_count=2).tolist() == [[1.5, -1.5, 0, 0], [1, -1, 0, 0]]


@pytest.mark.parametrize(
    ("is_terminal", "has_ended", "expected"),
    [(False, False, (1.75, 0.125, 3)), (False, True, (1.5, 0.25, 2)), (True, True, (1.5, 0, 2))],
)
def test_n_step_return_stops_at_episode_end(is_terminal, has_ended, expected):
    replay = ReplayBuffer(capacity=10, return_step_count=3, discount=0.5)
    for step_index in range(3):
        inputs = np.full((1, 1), step_index, np.float32)
        step = Step(
            action=np.zeros((1, ACTION_SIZE), np.float32),
            reward=np.ones(1),
            is_terminal=np.array([is_terminal and step_index == 1]),
            has_ended=np.array([has_ended and step_index == 1]),
            inputs=inputs + 1,
            privileged_observation=inputs + 1,
        )
        replay.add_step(inputs, inputs, step)
    batch = replay.sample_batch(1)
    assert (batch.reward.item(), batch.discount.item(), batch.next_inputs.item()) == expected


def test_actor_log_probability_matches_squashed_gaussian():
    torch.manual_seed(0)
    actor = build_unitary_actor()
    state = torch.rand(50, STATE_SIZE) / 10
    action, log_prob, _ = actor.sample_action(state)
    mean, raw_log_std = actor.body(state).chunk(2, 1)
    normal = torch.distributions.Normal(mean, (2.75 * raw_log_std.tanh() - 2.25).exp())
    squashed = torch.distributions.TransformedDistribution(normal, torch.distributions.TanhTransform())
    assert log_prob.detach() == pytest.approx(squashed.log_prob(action).sum(1).detach(), abs=1e-3)


def test_projections_match_equation_1():
    torch.manual_seed(0)
    policy = Projections(build_unitary_actor())
    inputs = torch.rand(5, STATE_SIZE + FEATURE_SIZE) / 10
    diagonals = {
        policy.state_head: torch.tensor([2, 3, 0.5]),
        policy.action_head: torch.tensor([1, 0.5, 0.2, 2]),
    }
    action = policy(inputs, lambda head, _: diagonals[head].log().expand(5, -1))
    state_scale = torch.tensor([2, 3, 0.5, 1, 1, 1, 1] * 2 + [1, 1, 1])
    expected = diagonals[policy.action_head] * policy.unitary(inputs[:, :STATE_SIZE] * state_scale)
    assert action == pytest.approx(expected, abs=1e-5)


def compute_pearl_posterior(valid_step_count):
    """Return the mean and variance for the same network and steps, of which only the first are valid."""
    torch.manual_seed(0)
    pearl = Pearl()
    steps = torch.rand(WINDOW_LENGTH, RecentStepsObservationBuilder.STEP_SIZE)
    steps[:, -1] = torch.arange(WINDOW_LENGTH) < valid_step_count
    return pearl.compute_posterior(steps.reshape(1, -1))


def test_pearl_posterior_is_prior_before_first_transition():
    assert [moment.unique().tolist() for moment in compute_pearl_posterior(1)] == [[0], [1]]


def test_pearl_posterior_variance_falls_with_more_transitions():
    _, early_variance = compute_pearl_posterior(2)
    _, late_variance = compute_pearl_posterior(WINDOW_LENGTH)
    assert (late_variance < early_variance).all()
