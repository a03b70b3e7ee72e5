"""The application factory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from upend.api import problems
from upend.api.authentication import Authenticator
from upend.api.middleware.access import AccessMiddleware
from upend.api.middleware.request_timing import ArrivalTimeMiddleware
from upend.api.middleware.traffic import ConcurrencyLimitMiddleware, RequestMetricsMiddleware
from upend.api.routers import ROUTERS
from upend.api.routes import dashboard, health, session
from upend.service.context import Service


@asynccontextmanager
async def _run_cell_heartbeats(app: FastAPI) -> AsyncIterator[None]:
    heartbeat_task = asyncio.create_task(app.state.service.cells.send_heartbeats())
    yield
    heartbeat_task.cancel()


def create_app(service: Service) -> FastAPI:
    """Return the ASGI application of `service`, which the caller opens and closes."""
    app = FastAPI(
        title="Upend",
        summary="One depth image in, the object stood up against a wall.",
        version=service.version,
        responses=problems.PROBLEM_RESPONSES,
        lifespan=_run_cell_heartbeats,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        form_limits={"max_files": 4, "max_fields": 32, "max_part_size": 2**16},
    )
    app.state.service = service
    app.state.authenticator = Authenticator(service.settings)
    # The middleware added last is the outermost.
    app.add_middleware(ConcurrencyLimitMiddleware, settings=service.settings, metrics=service.metrics)
    app.add_middleware(ArrivalTimeMiddleware)
    app.add_middleware(AccessMiddleware, settings=service.settings, authenticator=app.state.authenticator)
    app.add_middleware(RequestMetricsMiddleware, metrics=service.metrics)
    problems.install_error_handlers(app)
    for router in (*ROUTERS, session.router, health.router):
        app.include_router(router)
    dashboard.install_dashboard(app)
    return app
