"""Any worker may get any request. One that concerns another worker's episode is passed on to that worker."""

import asyncio
import json
import zlib
from collections.abc import Sequence

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from drillyard.core.errors import FaultError
from drillyard.rollout.runners.calls import Caller
from drillyard.serve.opentinker import Instance

_PASSED_ON = ("type", "http_version", "method", "scheme", "path", "query_string", "headers", "server")
_PREFIX_DIGITS = 4


def id_prefix(worker: int) -> str:
    return f"{worker:0{_PREFIX_DIGITS}x}"


def owner(path: str, body: bytes, workers: int) -> int | None:
    """The worker that must answer, or None if any may. Any may refuse a malformed request."""
    try:
        if path in ("/health", "/api/health"):  # so that callers share one trial episode
            return 0
        if path in ("/reset", "/step", "/finalize"):
            return zlib.crc32(json.dumps(Instance.model_validate(json.loads(body)).key).encode()) % workers
        if path.startswith("/api/episode/") and path != "/api/episode/start":
            return int(json.loads(body)["episode_id"][:_PREFIX_DIGITS], 16) % workers
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    return None


class Peers:
    def __init__(self, own: int, sockets: Sequence[str]) -> None:
        self._own, self._sockets = own, sockets
        self._callers: dict[int, Caller] = {}

    def router(self, port: int, app: ASGIApp) -> ASGIApp:
        """It comes after the gate, which gives the whole body at once."""

        async def route(scope: Scope, receive: Receive, send: Send) -> None:
            request = await receive()
            worker = owner(scope["path"], request["body"], len(self._sockets))
            if worker is None or worker == self._own:
                return await app(scope, _first(request, receive), send)
            try:
                answer = await self._caller(worker).call(port, {key: scope[key] for key in _PASSED_ON}, request)
            except FaultError as error:
                return await JSONResponse({"detail": str(error), "retry": True}, 500)(scope, receive, send)
            for message in answer:
                await send(message)
            return None

        return route

    def _caller(self, worker: int) -> Caller:
        if worker not in self._callers or self._callers[worker].listener.done():
            self._callers[worker] = Caller(asyncio.open_unix_connection(self._sockets[worker]))
        return self._callers[worker]


async def answer_peer(apps: Sequence[ASGIApp], port: int, scope: Scope, request: Message) -> list[Message]:
    answer: list[Message] = []

    async def keep(message: Message) -> None:
        answer.append(message)

    await apps[port](scope, _first(request, asyncio.Future), keep)
    return answer


def _first(message: Message, then: Receive) -> Receive:
    unread = [message]

    async def receive() -> Message:
        return unread.pop() if unread else await then()

    return receive
