import pytest

from upend.sim.camera import render_and_measure
from upend.sim.trials import TrialSpec
from upend.skills.chain.meta_policy import create_retrieval_primitives
from upend.task.conditions import NOMINAL
from upend.task.retrieval import to_chain_conditions
from upend.task.suites import get_suite


@pytest.fixture(scope="session")
def primitives(bundle):
    return create_retrieval_primitives(bundle.policy("adaptive"))


@pytest.fixture(scope="session")
def specs(bundle):
    """Return trials of ten boxes and ten circles."""
    return [
        TrialSpec(solid, bundle.features(render_and_measure(solid)), to_chain_conditions(NOMINAL), seed)
        for seed, solid in enumerate(list(get_suite("chain").values())[::10])
    ]
