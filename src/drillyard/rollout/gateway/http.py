"""A small HTTP server on a socket within one sandbox. Its client is not trusted, so all that it sends is bounded.

An episode has a server of its own, and uvicorn would add a tenth of a second to each.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from http import HTTPStatus

import h11

MAX_BODY_BYTES = 32 << 20
MAX_CONNECTIONS = 32


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: Mapping[bytes, bytes]
    body: bytes | None
    """None if it was larger than the limit."""


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes
    content_type: str = "application/json"


@asynccontextmanager
async def serving(listener: socket.socket, answer: Callable[[Request], Awaitable[Response]]) -> AsyncIterator[None]:
    """Leaving cancels the requests that are under way. `answer` must not raise."""
    talks: set[asyncio.Task[None]] = set()

    def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(talks) >= MAX_CONNECTIONS:
            writer.close()
            return
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        talks.add(talk := asyncio.create_task(_talk(reader, writer, answer)))
        talk.add_done_callback(talks.discard)
        talk.add_done_callback(lambda _: writer.close())

    with closing(await asyncio.start_server(connected, sock=listener)):
        try:
            yield
        finally:
            for talk in talks:
                talk.cancel()
            await asyncio.gather(*talks, return_exceptions=True)


async def _talk(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, answer: Callable[[Request], Awaitable[Response]]
) -> None:
    connection = h11.Connection(h11.SERVER)

    async def next_event() -> object:
        while (event := connection.next_event()) is h11.NEED_DATA:
            if connection.they_are_waiting_for_100_continue:
                writer.write(connection.send(h11.InformationalResponse(status_code=100, headers=[])))
            connection.receive_data(await reader.read(1 << 16))
        return event

    with suppress(h11.ProtocolError, OSError):  # the client hung up, or does not speak HTTP
        while isinstance(head := await next_event(), h11.Request):
            body = bytearray()
            while isinstance(part := await next_event(), h11.Data):
                body += part.data if len(body) <= MAX_BODY_BYTES else b""
            path, whole = head.target.decode().partition("?")[0], len(body) <= MAX_BODY_BYTES
            response = await answer(
                Request(head.method.decode(), path, dict(head.headers), bytes(body) if whole else None)
            )
            headers = [("content-type", response.content_type), ("content-length", str(len(response.body)))]
            start = h11.Response(
                status_code=response.status, headers=headers, reason=HTTPStatus(response.status).phrase
            )
            sent = connection.send(start), connection.send(h11.Data(response.body)), connection.send(h11.EndOfMessage())
            writer.write(b"".join(sent))
            await writer.drain()
            connection.start_next_cycle()
