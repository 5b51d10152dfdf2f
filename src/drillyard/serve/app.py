"""The routes of one port, behind the gate. A fault is an HTTP error."""

from collections.abc import Callable

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from starlette.types import ASGIApp

from drillyard.core.errors import DrillyardError, TaskError
from drillyard.core.progress import log
from drillyard.core.text import printable
from drillyard.serve import agentbench, opentinker
from drillyard.serve.catalog import Catalog
from drillyard.serve.gate import Gate
from drillyard.serve.pool import Health, Pool
from drillyard.serve.reference import add_reference, errors


def make_app(
    catalog: Catalog, pool: Pool, token: str | None, port: int = 0, router: Callable[[ASGIApp], ASGIApp] | None = None
) -> FastAPI:
    """`port` is its position among the server's. `router` sees each request that has passed the gate."""
    settings, health = pool.settings, Health(pool, catalog.tasks)
    described = [Depends(HTTPBearer(auto_error=False))] if token else []  # for the page; the gate does the checking
    app = FastAPI(
        title=f"drillyard: {catalog.name}", version="1", dependencies=described, docs_url=None, redoc_url=None
    )
    if router:
        app.add_middleware(router)
    app.add_middleware(Gate, token=token, max_bytes=settings.max_request_bytes)
    solutions = bool(token or not settings.sandbox.network) if settings.solutions is None else settings.solutions
    app.include_router(agentbench.routes(catalog, pool, solutions=solutions))
    app.include_router(opentinker.routes(catalog, pool, port))

    @app.get("/api/health", tags=["AgentBench"], responses=errors(503))
    @app.get("/health", tags=["OpenTinker"], responses=errors(503))
    async def check_health() -> JSONResponse:
        """200 only if an episode can start now, and otherwise 503 with the reason."""
        reason, active = await health.obstacle(), await pool.ledger.places_taken()
        body = {"status": "unhealthy" if reason else "healthy", "active_episodes": active, "task_name": catalog.name}
        return JSONResponse(body | {"detail": printable(reason)}, 503) if reason else JSONResponse(body)

    @app.exception_handler(DrillyardError)
    async def fault(_: Request, error: DrillyardError) -> JSONResponse:
        log.warning("Fault: %s", error)
        kind = {"retry": False, "cause": error.cause} if isinstance(error, TaskError) else {"retry": True}
        return JSONResponse({"detail": printable(str(error)), **kind}, 500)

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        detail = f"{'.'.join(map(str, first['loc']))}: {first['msg']}. See /docs for this route."
        return JSONResponse({"detail": printable(detail)}, 400)

    add_reference(app, has_token=bool(token))
    return app
