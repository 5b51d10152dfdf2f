"""Non-blocking ends of pipes and terminals, and a buffer that cannot grow without bound."""

import asyncio
import errno
import os
import socket
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, closing, suppress
from typing import Self

from drillyard.core.errors import FaultError
from drillyard.sandbox.backends.interface import MAX_OUTPUT_BYTES


class HeadAndTail:
    """Keeps the first and last bytes of a stream, `limit` in all, and counts the rest."""

    def __init__(self, limit: int) -> None:
        self._head_limit, self._tail_limit = limit - limit // 2, limit // 2
        self._head, self._tail = bytearray(), bytearray()
        self.total = 0

    def add(self, data: bytes) -> None:
        self.total += len(data)
        room = self._head_limit - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: max(0, len(self._tail) - self._tail_limit)]

    def value(self) -> bytes:
        cut = self.total - len(self._head) - len(self._tail)
        return bytes(self._head + (b"\n[... %d bytes cut ...]\n" % cut if cut else b"") + self._tail)


class End:
    """Our end of a pipe, socket or terminal. Closing it wakes whoever waits on it."""

    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self.fd = fd
        self._loop = asyncio.get_running_loop()
        self._waiters: set[asyncio.Event] = set()

    def read_now(self) -> bytes | None:
        """Some bytes, nothing at the end of the stream, or None if reading would wait."""
        try:
            return os.read(self.fd, 65536) if self.fd >= 0 else b""
        except BlockingIOError:
            return None
        except OSError as error:
            if error.errno in (errno.EIO, errno.ECONNRESET):  # how a terminal and a socket end
                return b""
            raise

    async def readable(self) -> None:
        await self._ready(self._loop.add_reader, self._loop.remove_reader)

    async def read(self) -> bytes:
        # Wait first even if there is data, so that an endless stream cannot starve the other episodes.
        while self.fd >= 0:
            await self.readable()
            if (data := self.read_now()) is not None:
                return data
        return b""

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            if self.fd < 0:
                raise BrokenPipeError
            try:
                rest = rest[os.write(self.fd, rest) :]
            except BlockingIOError:
                await self._ready(self._loop.add_writer, self._loop.remove_writer)
            except OSError as error:
                raise BrokenPipeError from error

    async def _ready(self, add: Callable[[int, Callable[[], None]], None], remove: Callable[[int], object]) -> None:
        event = asyncio.Event()
        self._waiters.add(event)
        add(self.fd, event.set)
        try:
            await event.wait()
        finally:
            self._waiters.remove(event)
            if self.fd >= 0:
                remove(self.fd)

    def drain(self, sink: Callable[[bytes], None]) -> None:
        """Pass everything that arrives to `sink`, and close at the end of the stream."""
        self._loop.add_reader(self.fd, self.flush, sink, 1)

    def flush(self, sink: Callable[[bytes], None], reads: int = 17) -> None:
        """Pass on what has arrived. The default covers the largest pipe."""
        for _ in range(reads):
            data = self.read_now()
            if not data:
                return self.close() if data == b"" else None
            sink(data)
        return None

    def close(self) -> None:
        if self.fd >= 0:
            if not self._loop.is_closed():
                self._loop.remove_reader(self.fd)
                self._loop.remove_writer(self.fd)
            os.close(self.fd)
            self.fd = -1
            for event in self._waiters:
                event.set()


class Capture:
    """A pipe whose output is kept. Hand `writer` on. With `later`, nothing is read until `start`."""

    def __init__(self, *, later: bool = False) -> None:
        reader, self.writer = pipe()
        self.end, self._kept = End(reader), HeadAndTail(MAX_OUTPUT_BYTES)
        if not later:
            self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end.close()

    def start(self, first: bytes = b"") -> None:
        self._kept.add(first)
        self.end.drain(self._kept.add)

    def value(self) -> bytes:
        self.end.flush(self._kept.add)
        return self._kept.value()


@asynccontextmanager
async def feeding(chunks: Iterable[bytes]) -> AsyncIterator[int]:
    """A pipe's reading end, to hand on. What `chunks` raises goes before what the reader made of the short input."""
    reader, writer = os.pipe()

    async def feed() -> None:
        with closing(end), suppress(BrokenPipeError):  # the reader has failed, and says why
            for data in chunks:
                await end.write(data)
                await asyncio.sleep(0)  # other episodes go on meanwhile

    with closing(End(writer)) as end:
        task = asyncio.create_task(feed())
        try:
            yield reader
        finally:
            if not task.cancel():
                task.result()


def received_listener(channel: socket.socket) -> socket.socket:
    """What `inside/sockets.py` has sent on a datagram socket."""
    channel.setblocking(False)
    try:
        said, fds, _, _ = socket.recv_fds(channel, 1000, 1)
    except BlockingIOError:
        said, fds = b"its helper gave no answer", []
    if not fds:
        raise FaultError(f"Cannot listen in the sandbox: {said.decode(errors='replace')}")
    listener = socket.socket(fileno=fds[0])
    listener.set_inheritable(False)
    listener.setblocking(False)
    return listener


def pipe() -> tuple[int, int]:
    """A pipe that any user in a sandbox can open again, as /dev/stdout needs."""
    reader, writer = os.pipe()
    os.fchmod(writer, 0o666)
    return reader, writer
