"""The hand-written baseline, in simulation."""

from itertools import product

import numpy as np
import pytest

from upend.geometry.true_shape import TrueShape
from upend.sim.camera import measure_in_object_frame
from upend.sim.trials import TrialSpec, run_trials
from upend.skills.policies.scripted import ScriptedPolicy
from upend.task.conditions import NOMINAL, fit_conditions
from upend.task.objects import Solid


@pytest.fixture
def count_successes(bundle):
    def count(solid, trial_count):
        features = bundle.features(measure_in_object_frame(solid))
        specs = [
            TrialSpec(solid, features, fit_conditions(NOMINAL, solid), seed) for seed in range(trial_count)
        ]
        return sum(result.success for result in run_trials(ScriptedPolicy(), specs))

    return count


def test_plain_box_stands_from_every_start(count_successes):
    assert count_successes(Solid("box", (0.12, 0.08, 0.035)), 40) == 40


def test_pack_is_lifted_by_face_above_hang_tab(count_successes):
    body = np.array(list(product((-0.075, 0.035), (-0.04, 0.04), (-0.02, 0.02))))
    tab = np.array(list(product((0.035, 0.075), (-0.04, 0.04), (-0.02, -0.017))))
    true_shape = TrueShape.from_parts([body, tab])
    pack = Solid("box", (0.15, 0.08, 0.04), 0.15, np.concatenate([body, tab]), true_shape=true_shape)
    assert count_successes(pack, 10) >= 9
