"""Worker processes on this host, so that one process's Python is not the limit of many cores.

Each is started when it is first needed, and ends when its socket closes, however its job ended.
"""

import asyncio
import itertools
import logging
import os
import pickle
import socket
import subprocess
import sys
import traceback
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any

from drillyard.core.errors import FaultError
from drillyard.core.progress import log
from drillyard.core.text import seed_of
from drillyard.rollout.runners.worker import Worker

_START = "import sys; sys.path[:] = sys.argv[1:]; from drillyard.rollout.runners.processes import main; main()"
_IMBALANCE = 4  # a task stays with the worker that has set it up, unless that has this many more episodes than another
_CLOSE_S = 120


def _send(writer: asyncio.StreamWriter, *message: object) -> None:
    data = pickle.dumps(message)
    if not writer.is_closing():
        writer.write(len(data).to_bytes(8) + data)


async def _messages(reader: asyncio.StreamReader) -> AsyncIterator[Any]:
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            yield pickle.loads(await reader.readexactly(int.from_bytes(await reader.readexactly(8))))


class _Process:
    def __init__(self, said: set[str]) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            argv = [sys.executable, "-c", _START, *sys.path]
            self._process = subprocess.Popen(argv, stdin=theirs.fileno(), stdout=2, start_new_session=True)
        self._streams = asyncio.create_task(asyncio.open_connection(sock=ours))
        self._listener = asyncio.create_task(self._listen(said))
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self.episodes = 0

    @property
    def is_lost(self) -> bool:
        return self._listener.done()

    async def call(self, episode: str, method: str, *args: Any) -> Any:
        writer = (await asyncio.shield(self._streams))[1]
        self._waiting[number := next(self._numbers)] = answer = asyncio.get_running_loop().create_future()
        try:
            if self.is_lost:
                answer.set_result(self._loss())
            _send(writer, number, episode, method, *args)
            if isinstance(result := await answer, Exception):
                raise result
            return result
        finally:
            del self._waiting[number]

    async def aclose(self) -> None:
        with suppress(FaultError, TimeoutError):
            await asyncio.wait_for(self.call("", "end"), _CLOSE_S)
        self._process.kill()
        await asyncio.wait([self._listener])
        self._process.wait()

    async def _listen(self, said: set[str]) -> None:
        reader, writer = await self._streams
        try:
            async for number, value in _messages(reader):
                if number is None and value[1] not in said:  # a line of its log, which other workers may say too
                    said.add(value[1])
                    log.log(value[0], "%s", value[1])
                elif number in self._waiting and not self._waiting[number].done():
                    self._waiting[number].set_result(value)
        finally:
            writer.close()
            for answer in self._waiting.values():
                if not answer.done():
                    answer.set_result(self._loss())

    def _loss(self) -> FaultError:
        self._process.poll()
        return FaultError("A worker process ended. The host may have run out of memory.")


class Processes:
    """A `WorkerPool`. Its owner sets `count`."""

    shares_files = True

    def __init__(self) -> None:
        self.count = 0
        self._processes: dict[int, _Process] = {}
        self._said: set[str] = set()

    async def aclose(self) -> None:
        await asyncio.gather(*(process.aclose() for process in self._processes.values()))

    @asynccontextmanager
    async def lease(self, about: str = "") -> AsyncIterator[Callable[..., Awaitable[Any]]]:
        process = self._choose(about)
        call = partial(process.call, uuid.uuid4().hex)
        process.episodes += 1
        try:
            yield call
        finally:
            process.episodes -= 1
            with suppress(FaultError):  # a grade that has arrived stands, even if its worker is lost now
                await call("close")

    def _choose(self, about: str) -> _Process:
        self._processes = {place: one for place, one in self._processes.items() if not one.is_lost}
        loads = [self._processes[place].episodes if place in self._processes else 0 for place in range(self.count)]
        place = seed_of(about) % self.count
        if not about or loads[place] >= min(loads) + _IMBALANCE:
            place = loads.index(min(loads))
        if place not in self._processes:
            self._processes[place] = _Process(self._said)
        return self._processes[place]


class _Forwarding(logging.Handler):
    def __init__(self, writer: asyncio.StreamWriter) -> None:
        super().__init__()
        self._send = partial(asyncio.get_running_loop().call_soon_threadsafe, _send, writer, None)

    def emit(self, record: logging.LogRecord) -> None:
        self._send((record.levelno, record.getMessage()))


async def _serve(channel: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=channel)
    worker, calls = Worker(version("drillyard")), set()
    log.setLevel(logging.INFO)
    log.addHandler(_Forwarding(writer))

    async def answer(number: int, *call: Any) -> None:
        try:
            _send(writer, number, await worker.call(*call))
        except OSError as error:  # such as a full disk, which the job explains as it would its own
            _send(writer, number, error)
        except Exception:  # a bug, which is no fault to retry
            _send(writer, number, RuntimeError(f"In a worker process:\n{traceback.format_exc()}"))

    async for message in _messages(reader):
        calls.add(task := asyncio.create_task(answer(*message)))
        task.add_done_callback(calls.discard)


def main() -> None:
    channel = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)  # the programs that it starts inherit this
    asyncio.run(_serve(channel))
