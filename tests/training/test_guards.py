"""The limits that the `adaptive` actor puts on its action, whatever its network outputs."""

import numpy as np
import pytest
import torch

from upend.sim.trials import TrialSpec, run_trials
from upend.skills.policies.network import NetworkPolicy
from upend.skills.policies.surface import SurfaceObservationBuilder
from upend.task.conditions import NOMINAL
from upend.task.suites import UNITARY_BOX
from upend_training.algorithms.networks import wrap_for_numpy
from upend_training.envs.objects import compute_rendered_features
from upend_training.stages.adaptive_actor import AdaptiveActor


def run_constant_action(action):
    """Return the frames of a trial in which the network always outputs `action`, before the guards."""
    actor = AdaptiveActor()

    def compute_output(inputs):
        guarded = actor.scale_action(inputs, torch.tensor(action).expand(len(inputs), -1))
        return torch.nn.functional.pad(guarded, (0, 1))

    spec = TrialSpec(
        UNITARY_BOX, compute_rendered_features(UNITARY_BOX, np.random.default_rng(0)), NOMINAL, 0
    )
    [result] = run_trials(NetworkPolicy(SurfaceObservationBuilder(), wrap_for_numpy(compute_output)), [spec])
    return {name: values[: result.steps + 1] for name, values in result.frames.items()}


@pytest.mark.parametrize("pitch_action", [-1.0, 0.0, 0.02])
def test_fingertip_descends_to_table_without_pressing(pitch_action):
    """At a much lower pitch the gripper's body would hit the table, which no guard covers."""
    frames = run_constant_action([0.1, 0, -1, pitch_action])
    assert frames["gripper_pose"][-1, 2] < 0.0055
    assert np.abs(frames["force_n"]).max() < 1


def test_fingertip_stays_near_height_of_standing_object():
    max_height_m = run_constant_action([0.0, 0, 1, 0])["gripper_pose"][:, 2].max()
    assert UNITARY_BOX.size[0] + 0.05 < max_height_m < UNITARY_BOX.size[0] + 0.07
