"""The server's capabilities, and features from a depth image."""

from fastapi import APIRouter

from upend.api import forms
from upend.api.dependencies import DECODING_SLOT, NO_QUERY, ServiceDep
from upend.schemas.skills import ObjectFeatures, Skills, TaskSummary
from upend.service.objects.catalog import compute_image_features
from upend.sim.trials import SIMULATOR_VERSION
from upend.task.conditions import CONDITIONS
from upend.task.registry import load_tasks
from upend.task.suites import SUITE_NAMES

router = APIRouter(tags=["skills"], dependencies=[NO_QUERY])


@router.get("/v1/skills")
async def get_skills(service: ServiceDep) -> Skills:
    """Return the bundle's hash, and the policies, tasks, conditions and suites that a request may name."""
    return Skills(
        bundle=service.bundle.hash,
        default_policy=service.bundle.default_policy,
        policies=list(service.policy_registry.names),
        policy_versions={name: plugin.version for name, plugin in service.policy_registry.plugins.items()},
        tasks=[TaskSummary.model_validate(task) for task in load_tasks().values()],
        conditions=list(CONDITIONS),
        suites=list(SUITE_NAMES),
        simulator_version=SIMULATOR_VERSION,
    )


@router.post("/v1/features", dependencies=[DECODING_SLOT])
def measure_features(service: ServiceDep, form: forms.DepthFormBody) -> ObjectFeatures:
    """Measure the object in one depth image, and return its size, shape and features. Stores nothing."""
    return compute_image_features(service, form.read_upload())
