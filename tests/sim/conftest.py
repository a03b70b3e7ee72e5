import pytest

from upend.sim.camera import render_and_measure
from upend.sim.trials import TrialSpec
from upend.task.conditions import NOMINAL
from upend.task.suites import get_suite


@pytest.fixture(scope="session")
def make_bench_specs(bundle):
    """Return a function from conditions to one trial per bench object: every class, and two hulls."""
    solids_with_features = [
        (solid, bundle.features(render_and_measure(solid))) for solid in get_suite("bench").values()
    ]
    return lambda conditions=NOMINAL: [
        TrialSpec(*pair, conditions, seed) for seed, pair in enumerate(solids_with_features)
    ]
