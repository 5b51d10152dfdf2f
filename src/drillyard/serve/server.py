"""Puts the routes on one or two ports. A fault is an HTTP error, and shutting down closes every environment."""

import asyncio
import signal
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass

import uvicorn
from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer

from drillyard.core.errors import DrillyardError, TaskError, UsageError
from drillyard.core.progress import log
from drillyard.core.records import Frozen
from drillyard.core.text import printable
from drillyard.rollout.runners.server.wire import TOKEN_VARIABLE
from drillyard.rollout.task_sets import TaskSet
from drillyard.serve import agentbench, opentinker
from drillyard.serve.catalog import Catalog
from drillyard.serve.gate import Gate, is_loopback
from drillyard.serve.pool import Health, Pool
from drillyard.serve.reference import add_reference, errors
from drillyard.serve.settings import ServeSettings

_KEEP_ALIVE_S = 600  # longer than clients keep a connection, or a request could meet one that is just closing
_GRACE_S = 10


@dataclass(frozen=True)
class Split:
    name: str | None
    tasks: TaskSet


class Addresses(Frozen):
    url: str
    eval_url: str | None = None


def make_app(catalog: Catalog, pool: Pool, token: str | None) -> FastAPI:
    settings, health = pool.settings, Health(pool, catalog.tasks)
    described = [Depends(HTTPBearer(auto_error=False))] if token else []  # for the page; the gate does the checking
    app = FastAPI(
        title=f"drillyard: {catalog.name}", version="1", dependencies=described, docs_url=None, redoc_url=None
    )
    app.add_middleware(Gate, token=token, max_bytes=settings.max_request_bytes)
    solutions = bool(token or not settings.sandbox.network) if settings.solutions is None else settings.solutions
    app.include_router(agentbench.routes(catalog, pool, solutions=solutions))
    app.include_router(opentinker.routes(catalog, pool))

    @app.get("/api/health", tags=["AgentBench"], responses=errors(503))
    @app.get("/health", tags=["OpenTinker"], responses=errors(503))
    async def check_health() -> JSONResponse:
        """200 only if an episode can start now, and otherwise 503 with the reason."""
        reason = await health.obstacle()
        body = {"status": "unhealthy" if reason else "healthy", "active_episodes": len(pool), "task_name": catalog.name}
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


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `serve` handles them, for both ports at once


@asynccontextmanager
async def serving(
    main: Split, evaluation: Split | None, settings: ServeSettings, token: str | None = None
) -> AsyncIterator[Addresses]:
    if not (token or is_loopback(settings.host)):
        raise UsageError(f"Whoever reaches {settings.host!r} could run commands here. Set {TOKEN_VARIABLE} or --token.")
    pool, catalogs = Pool(settings), _catalogs(main, evaluation, settings)
    pool.runner.check([task for catalog in catalogs for task in catalog.tasks], settings)
    with ExitStack() as stack:
        ports = (settings.port, settings.eval_port or 0)[: len(catalogs)]
        listeners = [stack.enter_context(_listen(settings.host, port)) for port in ports]
        servers = [
            _Server(
                uvicorn.Config(
                    make_app(catalog, pool, token),
                    log_level="warning",
                    lifespan="off",
                    ws="none",
                    timeout_keep_alive=_KEEP_ALIVE_S,
                    timeout_graceful_shutdown=_GRACE_S,
                )
            )
            for catalog in catalogs
        ]
        running = [asyncio.create_task(server.serve([at])) for server, at in zip(servers, listeners, strict=True)]
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        urls = [f"http://{host}:{listener.getsockname()[1]}" for listener in listeners]
        try:
            yield Addresses(url=urls[0], eval_url=urls[-1] if evaluation else None)
        finally:
            for server in servers:
                server.should_exit = True
            await pool.close()
            await asyncio.gather(*running)


async def serve(
    main: Split,
    evaluation: Split | None,
    settings: ServeSettings,
    token: str | None,
    announce: Callable[[Addresses], None],
) -> None:
    """Until SIGINT or SIGTERM."""
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    async with serving(main, evaluation, settings, token) as addresses:
        announce(addresses)
        await stop.wait()


def _catalogs(main: Split, evaluation: Split | None, settings: ServeSettings) -> list[Catalog]:
    """One for each port. Where there are two splits, `train` and `eval` name them too."""
    tasks = main.tasks.readable()
    name = main.name or tasks[0].env
    if not evaluation:
        if settings.eval_port is not None:
            raise UsageError("--eval-port needs tasks to serve. Pass --eval-split or --eval-tasks.")
        return [Catalog(name, {main.name or "": tasks}, settings)]
    first = dict.fromkeys((main.name or "train", "train"), tasks)
    second = dict.fromkeys((evaluation.name or "eval", "eval"), evaluation.tasks.readable())
    if settings.eval_port is not None:
        return [Catalog(name, first, settings), Catalog(evaluation.name or "eval", second, settings)]
    if both := first.keys() & second.keys():
        raise UsageError(f"Both splits would be called {min(both)!r}. Rename one, or pass --eval-port.")
    return [Catalog(name, first | second, settings)]


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except (OSError, TypeError) as error:
        raise DrillyardError(f"Cannot listen on {host}, port {port}: {error}. Pass another, or 0 for any.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms for an acknowledgement
    return listener
