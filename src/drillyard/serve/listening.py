"""Opens a server's ports, and answers on them."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager

import uvicorn
from starlette.types import ASGIApp

from drillyard.core.errors import DrillyardError
from drillyard.serve.pool import Pool

_KEEP_ALIVE_S = 600  # longer than clients keep a connection, or a request could meet one that is just closing
_GRACE_S = 10


@contextmanager
def listening(host: str, port: int, count: int) -> Iterator[list[socket.socket]]:
    """`count` sockets on one port, among which the kernel deals the connections."""
    with ExitStack() as stack:
        first = stack.enter_context(_listen(host, port))  # alone at first, or it could join another server's sockets
        if count > 1:
            first.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        port = first.getsockname()[1]
        yield [first, *(stack.enter_context(_listen(host, port, shared=True)) for _ in range(count - 1))]


def _listen(host: str, port: int, *, shared: bool = False) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048, reuse_port=shared)
    except (OSError, TypeError) as error:
        raise DrillyardError(f"Cannot listen on {host}, port {port}: {error}. Pass another, or 0 for any.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms for an acknowledgement
    return listener


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `serve` handles them, for both ports at once


@asynccontextmanager
async def answering(apps: Sequence[ASGIApp], listeners: Sequence[socket.socket], pool: Pool) -> AsyncIterator[None]:
    """It closes the pool at the end."""
    servers = [
        _Server(
            uvicorn.Config(
                app,
                log_level="warning",
                lifespan="off",
                ws="none",
                timeout_keep_alive=_KEEP_ALIVE_S,
                timeout_graceful_shutdown=_GRACE_S,
            )
        )
        for app in apps
    ]
    running = [asyncio.create_task(server.serve([at])) for server, at in zip(servers, listeners, strict=True)]
    try:
        yield
    finally:
        for server in servers:
            server.should_exit = True
        await pool.close()
        await asyncio.gather(*running)
