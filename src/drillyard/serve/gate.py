"""What every request must pass before it is parsed: the token or a loopback name, and a size limit."""

import asyncio
import ipaddress
import secrets

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_OPEN_PATHS = ("/", "/docs", "/openapi.json")
_BODY_S = 60


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Gate:
    def __init__(self, app: ASGIApp, *, token: str | None, max_bytes: int) -> None:
        self._app, self._token, self._max_bytes = app, token, max_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        passed = self._refusal(scope) or await self._body(receive)
        if isinstance(passed, JSONResponse):
            return await passed(scope, receive, send)
        unread: list[Message] = [{"type": "http.request", "body": passed}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        # Every body is JSON, whatever a client such as `curl -d` calls it.
        headers = [pair for pair in scope["headers"] if pair[0] != b"content-type"]
        return await self._app({**scope, "headers": [*headers, (b"content-type", b"application/json")]}, replay, send)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        if self._token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            known = scheme.lower() == "bearer" and secrets.compare_digest(given.encode(), self._token.encode())
            if not known and scope["path"] not in _OPEN_PATHS:
                detail = "Send the server's token as `Authorization: Bearer TOKEN`."
                return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        else:  # a web page could otherwise run episodes, through a form or a name that it points at this machine
            host = headers.get("host", "")
            name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
            if not is_loopback(name) or headers.get("origin", f"http://{host}") != f"http://{host}":
                return JSONResponse({"detail": "Without a token, only programs on this machine are served."}, 403)
        length = headers.get("content-length", "0")
        return self._too_large() if length.isdecimal() and int(length) > self._max_bytes else None

    async def _body(self, receive: Receive) -> bytes | JSONResponse:
        body = bytearray()
        try:
            async with asyncio.timeout(_BODY_S):
                while (message := await receive())["type"] == "http.request":
                    body += message.get("body", b"")
                    if len(body) > self._max_bytes:
                        return self._too_large()
                    if not message.get("more_body"):
                        return bytes(body)
        except TimeoutError:
            pass
        return JSONResponse({"detail": f"The request did not arrive whole within {_BODY_S} s."}, 408)

    def _too_large(self) -> JSONResponse:
        detail = f"The request is larger than {self._max_bytes} bytes. Shorten it, or raise max_request_bytes."
        return JSONResponse({"detail": detail}, 413)
