"""The sensor noise model."""

import numpy as np
import pytest

from upend.task.conditions import NOMINAL, ROUGH
from upend.task.initial_state import sample_pivot_start
from upend.task.sensors import NoisySensors
from upend.task.suites import UNITARY_BOX


@pytest.mark.parametrize(
    ("conditions", "delay_steps", "dropout_fraction"), [(NOMINAL, 0, 0), (ROUGH, 1, 0.1)]
)
def test_sensors_have_stated_noise_delay_and_dropout(conditions, delay_steps, dropout_fraction):
    rng = np.random.default_rng(0)
    initial_state = sample_pivot_start(UNITARY_BOX, 2e-4, conditions, rng)
    sensors = NoisySensors(1)
    sensors.reset(0, initial_state, rng)
    resting_pose = np.array([[0.0, 0, 0, 1, 0, 0, 0]])
    poses = [resting_pose + np.eye(7)[1] * step / 10 for step in range(2000)]
    states = np.concatenate(
        [sensors.read_state(np.array([0]), pose, resting_pose, np.zeros((1, 3))) for pose in poses]
    )
    assert states[:, 7] == pytest.approx(initial_state.wall_error_m)
    assert states[:, 0].mean() == pytest.approx(initial_state.wall_error_m, abs=3e-4)
    assert states[:, 2].std() == pytest.approx(conditions.position_noise_std_m, rel=0.1)
    assert 2 * states[:, 4].std() == pytest.approx(conditions.rotation_noise_std_rad, rel=0.1)
    assert 10 * states[:, 14].std() == pytest.approx(conditions.force_noise_std_n, rel=0.1)
    assert np.median(np.arange(2000) - 10 * states[:, 1]) == pytest.approx(delay_steps, abs=0.02)
    assert (np.diff(states[:, 1]) == 0).mean() == pytest.approx(dropout_fraction, abs=0.02)
