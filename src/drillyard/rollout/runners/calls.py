"""Calls between the processes of one job, over a socket that nobody else can reach. Any number may be under way."""

import asyncio
import itertools
import pickle
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from drillyard.core.errors import FaultError

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_LOST = "A worker process ended. The host may have run out of memory."


def send(writer: asyncio.StreamWriter, *message: object) -> None:
    """A message starts with its call's number, or with None if it neither is nor wants an answer."""
    data = pickle.dumps(message)
    if not writer.is_closing():
        writer.write(len(data).to_bytes(8) + data)


async def _messages(reader: asyncio.StreamReader) -> AsyncIterator[Any]:
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            yield pickle.loads(await reader.readexactly(int.from_bytes(await reader.readexactly(8))))


class Caller:
    def __init__(self, connect: Coroutine[Any, Any, Streams], notice: Callable[..., None] = lambda *_: None) -> None:
        """`notice` is given what the other side says unasked."""
        self._streams = asyncio.create_task(connect)
        self.listener = asyncio.create_task(self._listen(notice))
        """It ends when the other side has."""
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}

    async def call(self, *args: Any) -> Any:
        """An answer that is an exception is raised. So is FaultError, if the other side has ended."""
        if not self._streams.done():
            await asyncio.wait([self._streams])
        if self.listener.done() or self._streams.exception():
            raise FaultError(_LOST)
        self._waiting[number := next(self._numbers)] = answer = asyncio.get_running_loop().create_future()
        try:
            send(self._streams.result()[1], number, *args)
            if isinstance(result := await answer, Exception):
                raise result
            return result
        finally:
            del self._waiting[number]

    def tell(self, *args: Any) -> None:
        """Like `call`, without the answer. Only once a call has been answered."""
        send(self._streams.result()[1], None, *args)

    async def _listen(self, notice: Callable[..., None]) -> None:
        try:
            reader, writer = await self._streams
        except OSError:
            return
        try:
            async for number, value in _messages(reader):
                if number is None:
                    notice(*value)
                elif number in self._waiting and not self._waiting[number].done():
                    self._waiting[number].set_result(value)
        finally:
            writer.close()
            for answer in self._waiting.values():
                if not answer.done():
                    answer.set_result(FaultError(_LOST))


async def answer_calls(
    function: Callable[..., Awaitable[Any]], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Until the caller has ended. The calls that it has left are carried out all the same."""
    calls = set()

    async def answer(number: int | None, *args: Any) -> None:
        try:
            result = await function(*args)
            if number is not None:
                send(writer, number, result)
        except Exception as error:
            if number is None:
                raise
            # The job explains a full disk, say, as it would its own. Anything else is a bug, and no fault to retry.
            bug = RuntimeError(f"In a worker process:\n{traceback.format_exc()}")
            send(writer, number, error if isinstance(error, OSError) else bug)

    async for message in _messages(reader):
        calls.add(task := asyncio.create_task(answer(*message)))
        task.add_done_callback(calls.discard)
    writer.close()
