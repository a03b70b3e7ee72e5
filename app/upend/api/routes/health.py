"""Readiness and metrics."""

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from sqlalchemy import select

from upend.api.dependencies import NO_QUERY, ServiceDep
from upend.api.problems import RETRY_AFTER_HEADERS, make_problem_response
from upend.schemas.skills import Health
from upend.store.database import TRANSIENT_DATABASE_ERRORS, Database

router = APIRouter(tags=["health"], dependencies=[NO_QUERY])

# Writers that wait for the database lock can occupy every thread of the default limiter.
_HEALTH_THREAD_LIMITER = CapacityLimiter(4)


def _check_database(database: Database) -> None:
    with database.begin_read() as session:
        session.execute(select(1))


@router.get("/healthz", response_model=Health)
async def get_health(service: ServiceDep) -> Health | Response:
    """Return 200 if the bundle is verified and the database responds, and 503 otherwise. Needs no key."""
    try:
        await to_thread.run_sync(_check_database, service.database, limiter=_HEALTH_THREAD_LIMITER)
    except TRANSIENT_DATABASE_ERRORS:
        # This route needs no key, and the driver's message would name the database's host and user.
        detail = "The database does not answer. The server's log has the cause."
        return make_problem_response(503, "database_unavailable", detail, RETRY_AFTER_HEADERS)
    return Health(version=service.version)


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(service: ServiceDep) -> Response:
    """Return queue depth, latencies and trial outcomes in the Prometheus text format."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
