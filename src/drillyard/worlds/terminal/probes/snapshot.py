"""What is in a sandbox, leaving out the system's own programs and what tools keep for themselves."""

import io
import re
import shlex
import tarfile
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from drillyard.core.clock import Timeout
from drillyard.core.errors import FaultError
from drillyard.sandbox.backends.interface import Sandbox

_MAX_FILE_BYTES, _MAX_READ_BYTES, _MAX_LISTING_BYTES = 256 << 10, 3 << 20, 256 << 20
_TIMEOUT_S = 120
_SKIPPED_PATHS = (
    "/proc /sys /dev /usr /solution /logs /var/cache /var/lib/apt /var/lib/dpkg /var/lib/systemd /etc/alternatives "
    "/etc/ssl/certs /oracle"
)
_SKIPPED_NAMES = "__pycache__ .pytest_cache .cache site-packages dist-packages node_modules"
_SKIPPED = [
    *(f"-path {path}" for path in _SKIPPED_PATHS.split()),
    *(f"-name {name}" for name in _SKIPPED_NAMES.split()),
    "-path '*/.git/*' ! -path '*/.git/refs*' ! -name HEAD ! -name config",
]
_FIELDS = shlex.quote(r"%y %m %U:%G %s %T@ %p\n%l\0")
_FIND = rf"find / /usr/local \( {' -o '.join(_SKIPPED)} \) -prune -o -printf {_FIELDS}"
_LIST = f"exec 2> /dev/null; {_FIND}; exec cat /proc/net/tcp*"
_RECORD = re.compile(r"(\w) (\d+) (\S+) (\d+) (\S+) (/[^\n]*)\n(.*)", re.DOTALL)
_LISTENING = re.compile(r":([0-9A-F]{4}) 0+:0000 0A ")


class FileState(NamedTuple):
    kind: str
    """The letter that `find -type` uses, or `port`."""
    mode: str = ""
    owner: str = ""
    link: str = ""
    size: int = 0
    mtime: str = ""
    data: bytes | None = None
    """None if the file is large, or is as the base image has it."""

    @property
    def content(self) -> bytes | int:
        return self.size if self.data is None else self.data

    @property
    def value(self) -> tuple[object, ...]:
        """What two runs of one solution should agree on."""
        return self.kind, self.mode, self.owner, self.link, self.content


State = Mapping[str, FileState]
"""By absolute path. A listening port is there as `port/8080`."""


async def _find(sandbox: Sandbox) -> str:
    """It is read as a stream, since `exec` would drop the middle of a long list."""
    process, found = await sandbox.spawn(["sh", "-c", _LIST]), bytearray()
    with suppress(TimeoutError):
        async with Timeout(_TIMEOUT_S):
            while len(found) < _MAX_LISTING_BYTES:
                if not (data := await process.read()):
                    await process.wait()  # raises if the list ended because the sandbox was lost
                    return found.decode(errors="replace")
                found += data
    process.kill()
    raise FaultError("The sandbox has too many files to list, so its tests cannot be probed.")


async def listing(sandbox: Sandbox) -> dict[str, FileState]:
    """The entries of the sandbox, without the content of any file. A name must be one line of UTF-8."""
    *records, sockets = (await _find(sandbox)).split("\0")
    state = {}
    for match in filter(None, map(_RECORD.fullmatch, records)):
        kind, mode, owner, size, mtime, path, link = match.groups()
        if "\ufffd" not in path and (kind == "l" or not link):
            state[path] = FileState(kind, mode, owner, link, *((int(size), mtime) if kind == "f" else ()))
    return state and state | {f"port/{int(port, 16)}": FileState("port") for port in _LISTENING.findall(sockets)}


async def snapshot(sandbox: Sandbox, earlier: State) -> State:
    """The entries, with the content of the small files that have been written since `earlier`.

    There may be no room for all of them, so the working folder comes first.
    """
    state, unread, room = await listing(sandbox), [], _MAX_READ_BYTES
    workdir = f"{sandbox.image.workdir.rstrip('/')}/"
    for path, entry in sorted(state.items(), key=lambda item: not item[0].startswith(workdir)):
        if (old := earlier.get(path)) and (old.size, old.mtime) == (entry.size, entry.mtime):
            state[path] = entry._replace(data=old.data) if old.data is not None else entry
        elif entry.kind == "f" and not entry.size:
            state[path] = entry._replace(data=b"")
        elif entry.kind == "f" and entry.size <= min(_MAX_FILE_BYTES, room):
            unread.append(path)
            room -= entry.size + 2048
    if unread:
        argv = ["tar", "-cPf", "-", "--hard-dereference", "--no-recursion", "--null", "-T", "-"]
        done = await sandbox.exec(argv, stdin="\0".join(unread).encode(), timeout_s=_TIMEOUT_S, cwd="/")
        with suppress(tarfile.TarError), tarfile.open(fileobj=io.BytesIO(done.stdout), mode="r:") as archive:
            for member in archive:
                if member.name in state and member.isfile() and (file := archive.extractfile(member)):
                    state[member.name] = state[member.name]._replace(data=file.read())
    return state
