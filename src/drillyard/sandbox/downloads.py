"""An HTTP proxy that answers the URLs of `--download` from files, and passes other requests on.

Only a client that holds the proxy's secret is served. TLS is opened only for hosts that have such a URL, with an
authority that lasts as long as the proxy does. No request for such a URL leaves this host.

It can also record the answers that it passes on, and replay them later. TLS is then opened for every host.
"""

import asyncio
import base64
import hashlib
import hmac
import os
import secrets
import socket
import ssl
import urllib.request
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO
from urllib.parse import SplitResult, unquote, urlsplit

from drillyard.core.errors import Unreachable, UsageError
from drillyard.core.settings import SandboxSettings
from drillyard.core.text import printable
from drillyard.sandbox import network
from drillyard.sandbox.file import File

_CONNECT_S = 30
_CHUNK = 1 << 18
_MAX_FAILED = 100
_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "sandbox")
_NOT_PASSED_ON = (b"proxy-", b"connection:", b"keep-alive:")
Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass(frozen=True)
class Lent:
    """What a sandbox needs to use the proxy."""

    files: Mapping[str, File]
    env: Mapping[str, str]
    failed: list[str]
    """The URLs that could not be fetched so far. Of an https URL, only the host may be known."""


def unreachable(urls: Iterable[str], who: str = "The task") -> Unreachable:
    named = ", ".join(printable(url[:300]) for url in list(dict.fromkeys(urls))[:3])
    return Unreachable(f"{who} fetches {named}, which cannot be reached. Pass --download URL=FILE with a copy of it.")


def identity(path: str) -> tuple[int, int]:
    """What tells one version of a file of `--download` from the next."""
    try:
        status = os.stat(path)
    except OSError as error:
        raise UsageError(f"--download: cannot read the file {path}: {error.strerror}.") from None
    return status.st_size, status.st_mtime_ns


@asynccontextmanager
async def serving(
    settings: SandboxSettings,
    listener: socket.socket | None = None,
    *,
    online: bool = True,
    folder: str = network.LENT,
    record: Path | None = None,
    replay: Path | None = None,
) -> AsyncIterator[Lent]:
    """Serve on `listener`, or else on the host's loopback. Unless `online`, nothing but the files is served.

    `record` is a folder to keep answers in, made when there is one. `replay` is such a folder to answer from.
    """
    proxy = _Proxy(settings.downloads, online, record, replay)
    # On the host's own network, it is safe to send loopback's requests through the proxy too.
    direct = [host for host in _LOOPBACK if listener or host not in proxy.hosts]
    listener = listener or socket.create_server(("127.0.0.1", 0))
    address = f"http://{proxy.secret}@127.0.0.1:{listener.getsockname()[1]}"
    server = await asyncio.start_server(proxy.accept, sock=listener)
    try:
        files, env = network.settings_for(folder, proxy=address, authority=proxy.authority_pem)
        yield Lent(files, env | dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(direct)), proxy.failed)
    finally:
        server.close()
        for client in proxy.clients:
            client.cancel()
        await asyncio.gather(*proxy.clients, return_exceptions=True)


def _key(url: SplitResult) -> tuple[str, str, int, str, str]:
    port = url.port or (443 if url.scheme == "https" else 80)
    return url.scheme, url.hostname or "", port, unquote(url.path) or "/", url.query


class _Proxy:
    def __init__(self, downloads: Mapping[str, str], online: bool, record: Path | None, replay: Path | None) -> None:
        self._record, self._replay = record, replay
        self._files = {_key(urlsplit(url)): path for url, path in downloads.items()}
        self._online = online
        self._opened = {key[1:3] for key in self._files if key[0] == "https"}
        self.hosts = {key[1] for key in self._files}
        self.secret = f"drillyard:{secrets.token_hex(16)}"
        self.failed: list[str] = []
        self.clients: set[asyncio.Task[None]] = set()
        self.authority_pem = b""
        for url, path in downloads.items():
            if not os.path.isfile(path) or not os.access(path, os.R_OK):
                raise UsageError(f"--download {url}: cannot read the file {path}.")
        if self._opened or record or replay:
            import trustme  # it takes a tenth of a second, and most runs have no use for it

            self._authority = trustme.CA()
            self.authority_pem = self._authority.cert_pem.bytes()

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.clients.add(client := asyncio.create_task(self._serve(reader, writer)))
        client.add_done_callback(self.clients.discard)
        client.add_done_callback(lambda _: writer.close())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """A connection carries one request, or one tunnel."""
        with suppress(OSError, ValueError, EOFError, asyncio.LimitOverrunError):  # the client's to report
            method, target, headers = await _request(reader)
            given = _header(headers, b"proxy-authorization").rpartition(b" ")[2]
            if not hmac.compare_digest(given, base64.b64encode(self.secret.encode())):
                writer.write(_head("407 Proxy Authentication Required", 0, 'Proxy-Authenticate: Basic realm="proxy"'))
                return None
            if method == "CONNECT":
                url = urlsplit(f"https://{target}")
                if _key(url)[1:3] not in self._opened and not self._record and not self._replay:
                    return await self._pass_on((reader, writer), url, None)
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                self._authority.issue_cert(url.hostname or "").configure_cert(context)
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                await writer.start_tls(context)
                method, path, headers = await _request(reader)
                target = f"https://{target.removesuffix(':443')}{path}"
            url = urlsplit(target)
            if file := self._files.get(_key(url)) or self._files.get(_key(url._replace(query=""))):
                if self._record:
                    self._record.mkdir(exist_ok=True)  # a replay is needed, which will serve the file again
                return await _send(writer, file, body=method != "HEAD")
            size = _header(headers, b"content-length") or b"0"
            if not (self._record or self._replay) or int(size) > _CHUNK or _header(headers, b"transfer-encoding"):
                return await self._pass_on((reader, writer), url, (method, headers))
            body = await reader.readexactly(int(size))
            headers = [line for line in headers if not line.lower().startswith(b"if-")]  # a replay has no cache
            asked = method, _key(url), _header(headers, b"accept"), _header(headers, b"range"), body
            name = hashlib.sha256(repr(asked).encode()).hexdigest()
            if self._replay and (self._replay / name).is_file():
                return await _send(writer, self._replay / name, head=False)
            await self._pass_on((reader, writer), url, (method, headers), body, self._record and self._record / name)
        return None

    async def _pass_on(
        self,
        client: Streams,
        url: SplitResult,
        request: tuple[str, list[bytes]] | None,
        body: bytes = b"",
        record: Path | None = None,
    ) -> None:
        """Without a request, it makes a tunnel. `body` is what has been read of the request's."""
        async with AsyncExitStack() as stack:
            try:
                if not self._online:
                    raise ConnectionRefusedError
                async with asyncio.timeout(_CONNECT_S):
                    reader, writer = await _connect(stack, url, request)
            except (OSError, EOFError):
                if len(self.failed) < _MAX_FAILED:
                    self.failed.append(url.geturl().removesuffix(":443"))
                client[1].write(_head("502 Bad Gateway", 0))
                return
            if request is None:
                client[1].write(b"HTTP/1.1 200 OK\r\n\r\n")
            writer.write(body)
            kept = None
            sending = asyncio.create_task(_copy(client[0], writer))
            stack.callback(sending.cancel)
            if request is None:
                sending.add_done_callback(lambda _: writer.close())
            else:
                # The client must not send its next request, which may be for another host, down this connection.
                while (head := await reader.readuntil(b"\r\n\r\n"))[9:10] == b"1":
                    client[1].write(head)
                client[1].write(head := _closing(head.split(b"\r\n")[:-2]))
                if record:
                    record.parent.mkdir(exist_ok=True)
                    kept = stack.enter_context(record.open("wb"))
                    kept.write(head)
            await _copy(reader, client[1], kept)


async def _connect(stack: AsyncExitStack, url: SplitResult, request: tuple[str, list[bytes]] | None) -> Streams:
    """Reach a host, through this host's own proxy if it has one, and send the request's head."""
    scheme, host, port, *_ = _key(url)
    address = None if urllib.request.proxy_bypass(f"{host}:{port}") else network.host_proxy(scheme)
    outer = urlsplit(address if "//" in address else f"http://{address}") if address else None
    first = _key(outer or url)
    reader, writer = await asyncio.open_connection(*first[1:3], ssl=bool(outer and outer.scheme == "https") or None)
    stack.callback(writer.close)
    login = b""
    if outer and outer.username:
        pair = unquote(f"{outer.username}:{outer.password or ''}").encode()
        login = b"Proxy-Authorization: Basic %s\r\n" % base64.b64encode(pair)
    if outer and scheme == "https":
        target = (f"[{host}]:{port}" if ":" in host else f"{host}:{port}").encode()
        writer.write(b"CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n" % (target, target, login))
        if (await reader.readuntil(b"\r\n\r\n"))[9:12] != b"200":
            raise ConnectionRefusedError
    if request:
        if scheme == "https":
            await writer.start_tls(ssl.create_default_context(), server_hostname=host)
        relayed = outer is not None and scheme == "http"
        path = url.geturl() if relayed else url._replace(scheme="", netloc="").geturl() or "/"
        writer.write(_closing([f"{request[0]} {path} HTTP/1.1".encode(), *request[1]], login if relayed else b""))
    return reader, writer


async def _request(reader: asyncio.StreamReader) -> tuple[str, str, list[bytes]]:
    async with asyncio.timeout(_CONNECT_S):
        first, *headers = (await reader.readuntil(b"\r\n\r\n")).split(b"\r\n")[:-2]
    method, target, _ = first.decode().split(" ")
    return method, target, headers


def _header(headers: list[bytes], name: bytes) -> bytes:
    return next((line.partition(b":")[2].strip() for line in headers if line.lower().startswith(name + b":")), b"")


def _closing(lines: list[bytes], more: bytes = b"") -> bytes:
    kept = b"".join(line + b"\r\n" for line in lines if not line.lower().startswith(_NOT_PASSED_ON))
    return kept + more + b"Connection: close\r\n\r\n"


def _head(status: str, size: int, *headers: str) -> bytes:
    return _closing([line.encode() for line in (f"HTTP/1.1 {status}", f"Content-Length: {size}", *headers)])


async def _send(writer: asyncio.StreamWriter, path: str | Path, *, head: bool = True, body: bool = True) -> None:
    with open(path, "rb") as file:
        if head:
            writer.write(_head("200 OK", os.fstat(file.fileno()).st_size, "Content-Type: application/octet-stream"))
        while body and (data := file.read(_CHUNK)):
            writer.write(data)
            await writer.drain()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, kept: BinaryIO | None = None) -> None:
    with suppress(OSError):
        while data := await reader.read(_CHUNK):
            if kept:
                kept.write(data)
            writer.write(data)
            await writer.drain()
