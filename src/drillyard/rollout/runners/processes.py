"""Worker processes on this host, so that one process's Python is not the limit of many cores.

Each is started when it is first needed, and ends when its socket closes, however its job ended.
"""

import asyncio
import logging
import os
import socket
import subprocess
import sys
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any

from drillyard.core.errors import FaultError
from drillyard.core.progress import log
from drillyard.core.text import seed_of
from drillyard.rollout.runners.calls import Caller, answer_calls, send
from drillyard.rollout.runners.worker import Worker

_START = "import sys; sys.path[:] = sys.argv[1:]; from drillyard.rollout.runners.processes import main; main()"
_IMBALANCE = 4  # a task stays with the worker that has set it up, unless that has this many more episodes than another
_CLOSE_S = 120


class Process(Caller):
    """Its calls are those of `Worker.call`."""

    def __init__(self, show: Callable[[int, str], None] = log.log, fds: Sequence[int] = ()) -> None:
        """`show` is given the level and the text of each line of its log. It inherits `fds`."""
        ours, theirs = socket.socketpair()
        with theirs:
            argv = [sys.executable, "-c", _START, *sys.path]
            self._process = subprocess.Popen(
                argv, stdin=theirs.fileno(), stdout=2, pass_fds=fds, start_new_session=True
            )
        super().__init__(asyncio.open_connection(sock=ours), show)
        self.listener.add_done_callback(lambda _: self._process.poll())
        self.episodes = 0

    async def aclose(self) -> None:
        with suppress(FaultError, TimeoutError):
            await asyncio.wait_for(self.call("", "end"), _CLOSE_S)
        self._process.kill()
        await asyncio.wait([self.listener])
        self._process.wait()


class Processes:
    """A `WorkerPool`. Its owner sets `count`."""

    shares_files = True

    def __init__(self) -> None:
        self.count = 0
        self._processes: dict[int, Process] = {}
        self._said: set[str] = set()

    async def aclose(self) -> None:
        await asyncio.gather(*(process.aclose() for process in self._processes.values()))

    @asynccontextmanager
    async def lease(self, about: str = "") -> AsyncIterator[Callable[..., Awaitable[Any]]]:
        with self._chosen(about) as call:
            try:
                yield call
            finally:
                with suppress(FaultError):  # a grade that has arrived stands, even if its worker is lost now
                    await call("close")

    async def run(self, about: str, job: Callable[..., Awaitable[Any]], *args: object) -> Any:
        """`job(runner, *args)` on a worker. To cancel this cancels that."""
        with self._chosen(about) as call:
            try:
                return await call("run", job, *args)
            except asyncio.CancelledError:
                with suppress(FaultError):
                    await call("close")
                raise

    @contextmanager
    def _chosen(self, about: str) -> Iterator[Callable[..., Awaitable[Any]]]:
        self._processes = {place: one for place, one in self._processes.items() if not one.listener.done()}
        loads = [self._processes[place].episodes if place in self._processes else 0 for place in range(self.count)]
        place = seed_of(about) % self.count
        if not about or loads[place] >= min(loads) + _IMBALANCE:
            place = loads.index(min(loads))
        if place not in self._processes:
            self._processes[place] = Process(self._show_once)
        process = self._processes[place]
        process.episodes += 1
        try:
            yield partial(process.call, uuid.uuid4().hex)
        finally:
            process.episodes -= 1

    def _show_once(self, level: int, line: str) -> None:
        """Every worker may have the same to say."""
        if line not in self._said:
            self._said.add(line)
            log.log(level, line)


class _Forwarding(logging.Handler):
    def __init__(self, writer: asyncio.StreamWriter) -> None:
        super().__init__()
        self._send = partial(asyncio.get_running_loop().call_soon_threadsafe, send, writer, None)

    def emit(self, record: logging.LogRecord) -> None:
        self._send((record.levelno, self.format(record)))


async def _serve(channel: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=channel)
    log.setLevel(logging.INFO)
    log.addHandler(_Forwarding(writer))
    await answer_calls(Worker(version("drillyard")).call, reader, writer)


def main() -> None:
    channel = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)  # the programs that it starts inherit this
    asyncio.run(_serve(channel))
