"""A server spread over workers. Each speaks HTTP and holds episodes; this process keeps only the ledger.

It also holds every socket open, so that connections wait while it replaces a worker that has died.
"""

import asyncio
import os
import socket
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial

from drillyard.core.errors import DrillyardError, cause_of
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
    handles: Sequence[int]
    """Of the ledger's socket, and then of each worker's."""


@asynccontextmanager
async def on_workers(
    catalogs: Sequence[Catalog],
    listeners: Sequence[Sequence[socket.socket]],
    settings: ServeSettings,
    token: str | None,
) -> AsyncIterator[None]:
    """Each catalog has a listener for each worker."""
    async with AsyncExitStack() as stack:
        private = [stack.enter_context(_private_listener()) for _ in range(1 + len(listeners[0]))]
        (for_ledger, *for_peers), handles = zip(*private, strict=True)
        plan = _Plan(catalogs, settings.model_copy(update={"workers": 0}), token, handles)
        keeping = partial(keep_for_worker, Ledger(settings))
        stack.callback((await asyncio.start_unix_server(keeping, sock=for_ledger)).close)
        workers = [_Worker(plan, number, own) for number, own in enumerate(zip(for_peers, *listeners, strict=True))]
        stack.push_async_callback(lambda: asyncio.gather(*(worker.aclose() for worker in workers)))
        await asyncio.gather(*(worker.start() for worker in workers))
        for worker in workers:
            stack.callback(asyncio.create_task(worker.keep_alive()).cancel)
        yield


@contextmanager
def _private_listener() -> Iterator[tuple[socket.socket, int]]:
    """A socket, and the handle through which alone it can be reached. Its file is gone, so none is ever left behind."""
    with socket.socket(socket.AF_UNIX) as listener:
        with tempfile.TemporaryDirectory(prefix="drillyard-") as folder:
            try:
                listener.bind(path := f"{folder}/socket")
            except OSError as error:
                raise DrillyardError(f"Cannot make a socket in {folder}: {error}. Set TMPDIR to /tmp.") from None
            listener.listen(2048)
            handle = os.open(path, os.O_PATH)
        try:
            yield listener, handle
        finally:
            os.close(handle)


class _Worker:
    def __init__(self, plan: _Plan, number: int, listeners: Sequence[socket.socket]) -> None:
        self._plan, self._number = plan, number
        self._fds = [listener.fileno() for listener in listeners]
        self._process = self._spawn()

    def _spawn(self) -> Process:
        return Process(fds=[*self._fds, *self._plan.handles])

    async def start(self) -> None:
        await self._process.call("start", "run", _start, self._plan, self._number, self._fds)

    async def keep_alive(self) -> None:
        while True:
            await asyncio.wait([self._process.listener])
            log.warning("A worker process ended, and its episodes are lost. Another takes its place.")
            while not await self._replace():
                continue

    async def _replace(self) -> bool:
        await self.aclose()
        await asyncio.sleep(_RESTART_S)
        try:
            self._process = self._spawn()
            await self.start()
        except Exception as error:  # whatever it is, to give up would leave this worker's connections waiting for ever
            log.warning("The new worker did not start, and is tried again: %s", cause_of(error))
            return False
        return True

    async def aclose(self) -> None:
        await self._process.aclose()


async def _start(runner: Runner, plan: _Plan, number: int, fds: Sequence[int]) -> None:
    """In a worker, which then answers until its runner is closed."""
    for fd in (*fds, *plan.handles):
        os.set_inheritable(fd, False)
    from_peers, *listeners = [socket.socket(fileno=fd) for fd in fds]
    to_ledger, *to_peers = [f"/proc/self/fd/{handle}" for handle in plan.handles]
    ledger = ledger_behind(Caller(asyncio.open_unix_connection(to_ledger)))
    pool, peers = Pool(plan.settings, ledger, id_prefix(number)), Peers(number, to_peers)
    apps = [
        make_app(catalog, pool, plan.token, port, partial(peers.router, port))
        for port, catalog in enumerate(plan.catalogs)
    ]
    server = await asyncio.start_unix_server(partial(answer_calls, partial(answer_peer, apps)), sock=from_peers)
    runner.shared.resources.callback(server.close)
    await runner.shared.resources.enter_async_context(answering(apps, listeners, pool))
