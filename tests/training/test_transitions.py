"""The transition paper's labels and rewards, against their definitions."""

import numpy as np
import pytest
import torch

from upend.skills.chain.transitions import TRANSITION_INPUT_SIZE
from upend_training.chain.networks import TransitionModel
from upend_training.chain.proximity import ProximityLearner
from upend_training.chain.rollouts import TransitionRollout
from upend_training.chain.trainer import TransitionConfig, compute_transition_rewards

PROXIMITY = torch.tensor([0.1, 0.4, 0.3, 0.8])
PAPER_REWARDS = {"task": [0, 0, 0, 1], "sparse": [0, 0, 0, 0.8], "dense": [0.3, -0.1, 0.5, 0.8]}


def make_rollout(inputs=None, skill_step_count=10, succeeded=True):
    return TransitionRollout(inputs, None, None, skill_step_count, succeeded)


@pytest.mark.parametrize(("kind", "expected"), PAPER_REWARDS.items())
def test_reward_matches_paper(kind, expected):
    rewards = compute_transition_rewards(make_rollout(), PROXIMITY, 1, TransitionConfig(reward=kind))
    assert rewards.tolist() == pytest.approx(expected)


@pytest.mark.parametrize("kind", PAPER_REWARDS)
def test_aborted_transition_gets_no_final_reward(kind):
    rollout = make_rollout(skill_step_count=0, succeeded=False)
    assert compute_transition_rewards(rollout, PROXIMITY, 0, TransitionConfig(reward=kind))[-1] == 0


def test_timed_return_is_independent_of_intermediate_predictions():
    rewards = compute_transition_rewards(make_rollout(), PROXIMITY, 0.7, TransitionConfig(discount=0.9))
    assert (rewards * 0.9 ** torch.arange(4)).sum() == pytest.approx(0.9**3 * 0.7 - 0.1)


@pytest.mark.parametrize(("duration_discount", "slow_label"), [(1, 1), (0.9, 0.9**7)])
def test_predictor_learns_discounted_labels_and_zero_for_failures(duration_discount, slow_label):
    torch.manual_seed(0)
    model = TransitionModel()
    states = torch.eye(TRANSITION_INPUT_SIZE)
    trajectory = states[[0] * 10].numpy()
    learner = ProximityLearner(
        model.predictor, [trajectory], 0.8, duration_discount, np.random.default_rng(0)
    )
    learner.add_rollouts(
        [
            make_rollout(states[1:4], 7),
            make_rollout(states[4:6], succeeded=False),
            make_rollout(states[6:7], 14),
        ]
    )
    learner.update_predictor(update_count=300, batch_size=32)
    expected = [0.64, 0.8, 1, 0, 0, slow_label]
    assert model.predict_proximity(states[1:7]).tolist() == pytest.approx(expected, abs=0.03)


def test_stop_probability_is_independent_of_sampled_action():
    policy = TransitionModel().policy
    inputs = torch.zeros(2, TRANSITION_INPUT_SIZE)
    stop_samples = torch.tensor([[0.0, 0, 0, 0, 0, 1], [1, 1, 1, 1, 1, 1]])
    expected = policy.network(inputs)[:, -1].sigmoid().tolist()
    assert policy.compute_log_prob(inputs, stop_samples).exp().tolist() == pytest.approx(expected)
