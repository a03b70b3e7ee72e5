"""The routers of the API's resources, in the order of the OpenAPI document."""

from upend.api.routes import (
    cells,
    comparisons,
    evaluations,
    objects,
    policy,
    rates,
    skills,
    stream,
    trajectories,
    trials,
)

ROUTERS = [
    skills.router,
    objects.router,
    trials.router,
    trajectories.router,
    stream.router,
    evaluations.router,
    cells.router,
    rates.router,
    comparisons.router,
    policy.router,
]
