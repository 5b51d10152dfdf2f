"""A server spread over workers. Each speaks HTTP and holds episodes; this process keeps only the ledger.

It also holds every socket open, so that connections wait while it replaces a worker that has died.
"""

import asyncio
import socket
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from drillyard.core.errors import DrillyardError, FaultError
from drillyard.core.progress import log
from drillyard.rollout.runners import Runner
from drillyard.rollout.runners.calls import Caller, answer_calls
from drillyard.rollout.runners.processes import Process
from drillyard.serve.app import make_app
from drillyard.serve.catalog import Catalog
from drillyard.serve.ledger import Ledger, keep_for_worker, ledger_behind
from drillyard.serve.listening import answering
from drillyard.serve.pool import Pool
from drillyard.serve.routing import Peers, answer_peer, id_prefix
from drillyard.serve.settings import ServeSettings

_RESTART_S = 1


@dataclass(frozen=True)
class _Plan:
    catalogs: Sequence[Catalog]
    settings: ServeSettings
    token: str | None
    ledger: Path
    peers: Sequence[Path]
    """These sockets lie in a folder that only we can enter."""


@asynccontextmanager
async def on_workers(
    catalogs: Sequence[Catalog],
    listeners: Sequence[Sequence[socket.socket]],
    settings: ServeSettings,
    token: str | None,
) -> AsyncIterator[None]:
    """Each catalog has a listener for each worker."""
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="drillyard-")))
        peers = [folder / str(number) for number in range(len(listeners[0]))]
        plan = _Plan(catalogs, settings.model_copy(update={"workers": 0}), token, folder / "ledger", peers)
        keeping = partial(keep_for_worker, Ledger(settings))
        stack.enter_context(at := _listen(plan.ledger))
        stack.callback((await asyncio.start_unix_server(keeping, sock=at)).close)
        said: set[str] = set()
        workers = [
            _Worker(plan, number, [stack.enter_context(_listen(path)), *ports], said)
            for number, (path, *ports) in enumerate(zip(peers, *listeners, strict=True))
        ]
        stack.push_async_callback(lambda: asyncio.gather(*(worker.aclose() for worker in workers)))
        await asyncio.gather(*(worker.start() for worker in workers))
        for worker in workers:
            stack.callback(asyncio.create_task(worker.keep_alive()).cancel)
        yield


def _listen(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(str(path))
    except OSError as error:
        listener.close()
        raise DrillyardError(f"Cannot make a socket in {path.parent}: {error}. Set TMPDIR to /tmp.") from None
    listener.listen(2048)
    return listener


class _Worker:
    def __init__(self, plan: _Plan, number: int, listeners: Sequence[socket.socket], said: set[str]) -> None:
        self._plan, self._number, self._said = plan, number, said
        self._fds = [listener.fileno() for listener in listeners]
        self._process = Process(said, self._fds)

    async def start(self) -> None:
        await self._process.call("start", "run", _start, self._plan, self._number, self._fds)

    async def keep_alive(self) -> None:
        while True:
            await asyncio.wait([self._process.listener])
            log.warning("A worker process ended, and its episodes are lost. Another takes its place.")
            await self._process.aclose()
            await asyncio.sleep(_RESTART_S)
            self._process = Process(self._said, self._fds)
            with suppress(FaultError):
                await self.start()

    async def aclose(self) -> None:
        await self._process.aclose()


async def _start(runner: Runner, plan: _Plan, number: int, fds: Sequence[int]) -> None:
    """In a worker, which then answers until its runner is closed."""
    from_peers, *listeners = sockets = [socket.socket(fileno=fd) for fd in fds]
    for listener in sockets:
        listener.set_inheritable(False)
    ledger = ledger_behind(Caller(asyncio.open_unix_connection(plan.ledger)))
    pool, peers = Pool(plan.settings, ledger, id_prefix(number)), Peers(number, plan.peers)
    apps = [
        make_app(catalog, pool, plan.token, port, partial(peers.router, port))
        for port, catalog in enumerate(plan.catalogs)
    ]
    server = await asyncio.start_unix_server(partial(answer_calls, partial(answer_peer, apps)), sock=from_peers)
    runner.shared.resources.callback(server.close)
    await runner.shared.resources.enter_async_context(answering(apps, listeners, pool))
