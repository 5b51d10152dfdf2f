"""What every sandbox back end offers. `tests/sandbox/test_contract.py` holds each of them to it."""

import asyncio
import os
import socket
import tempfile
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, Self, TypeVar

from drillyard.core.clock import Timeout
from drillyard.core.errors import DrillyardError, FaultError
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox.backends import transfer
from drillyard.sandbox.backends.wiring import Wiring
from drillyard.sandbox.file import File
from drillyard.sandbox.guard import Guard
from drillyard.sandbox.image import Image

MAX_OUTPUT_BYTES = 4 << 20
_IMAGE_MB = 4096  # what is copied out may have come with the image
Need = Literal[
    "several users",
    "sudo",
    "memory limit",
    "disk limit",
    "disk storage",
    "cpu limit",
    "seccomp",
    "several services",
    "own network",
]
COPY_S = 3600
_T = TypeVar("_T")
# tar's 1 means that a file changed meanwhile, as a log does.
_PACK = """exec 2>/dev/null </dev/null; cd /
for path; do shift; if [ -e "$path" ] || [ -L "$path" ]; then set -- "$@" "./$path"; fi; done
[ $# = 0 ] || tar -cf - "$@" || [ $? = 1 ]"""


@dataclass(frozen=True)
class Exec:
    code: int
    """128 + N after signal N; 127 if the program could not be started."""
    stdout: bytes
    stderr: bytes
    timed_out: bool = False

    @property
    def output(self) -> str:
        return (self.stdout + self.stderr).decode(errors="replace")


class Process(Protocol):
    """A running program, whose standard output and error are one stream. It ends with its sandbox at the latest."""

    async def write(self, data: bytes) -> None:
        """Raises BrokenPipeError once nothing reads its input."""

    async def read(self) -> bytes:
        """Some output, or nothing once every writer has gone."""

    async def wait(self) -> int: ...

    def kill(self) -> None:
        """This process only; what it started lives on."""


class Sandbox(ABC):
    """A throw-away copy of an image, used with `async with`. A failure of the back end raises FaultError."""

    name: ClassVar[str]
    needs_builtin_image: ClassVar[bool] = False
    """Whether `guard` and `listen` need drillyard/base in the store, whichever image runs."""

    def __init__(self, image: Image, settings: SandboxSettings, wiring: Wiring | None = None) -> None:
        self.image = image
        self.settings = settings
        self.wiring = wiring or Wiring()
        self._background: list[asyncio.Task[Any]] = []

    @classmethod
    def together(cls, sandboxes: Sequence[Self]) -> AbstractAsyncContextManager[None]:
        """Enters the sandboxes of one `Wiring.group`, with their shared folders and networks."""
        raise DrillyardError(cls.lacks()["several services"])

    def in_background(self, work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
        """A task that is cancelled when the sandbox closes."""
        self._background.append(task := asyncio.create_task(work))
        return task

    def core_wait_s(self) -> float:
        """How long it has waited for a core that others held. It is counted only while a `Timeout` keeps asking."""
        return 0

    def _cancel_background(self) -> None:
        for task in self._background:
            if not task.cancel() and not task.cancelled():
                task.exception()  # whoever cared has asked for it
        self._background.clear()

    @classmethod
    @abstractmethod
    def lacks(cls) -> Mapping[Need, str]:
        """What this back end cannot give on this host, each with its cause and remedy."""

    @abstractmethod
    async def __aenter__(self) -> Self: ...

    @abstractmethod
    async def __aexit__(self, *_: object) -> None: ...

    @abstractmethod
    async def exec(
        self,
        argv: Sequence[str],
        *,
        timeout_s: float,
        user: str | None = None,
        stdin: bytes = b"",
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        guard: Guard | None = None,
    ) -> Exec:
        """Run a program to its end, as root unless `user` is given. What it left in the background lives on.

        Each stream keeps its head and tail, MAX_OUTPUT_BYTES in all.
        """

    @abstractmethod
    async def spawn(
        self, argv: Sequence[str], *, tty: bool = False, user: str | None = None, env: Mapping[str, str] | None = None
    ) -> Process:
        """Start a program to talk to. With `tty` it gets an 80x24 terminal."""

    async def preloaded_pytest(
        self, test_file: str, guard: Guard, compiled: bytearray, *, timeout_s: float, env: Mapping[str, str]
    ) -> Exec | None:
        """Run /tests/<test_file> in the grader's view with a pytest that has started already, or None if none fits.

        `stdout` holds the lines of `inside/report.py`. `compiled` holds the file's code, and is filled if it is empty.
        """
        return None

    @abstractmethod
    async def listen(self, port: int = 0) -> socket.socket:
        """A listening, non-blocking TCP socket on the sandbox's 127.0.0.1, for the caller to accept on and to close.

        Only this sandbox can connect to it, unless the sandbox is on the host's own network.
        """

    @abstractmethod
    def snapshot(self) -> AbstractAsyncContextManager[Image]:
        """The files as they are now, as an image that the same back end can start any number of sandboxes from.

        It lasts until the `async with` ends, even if this sandbox has closed. Processes and /dev/shm are not in it.
        A grader trusts its /usr as it does any image's, so take it before the agent acts.
        """

    @abstractmethod
    async def write_files(self, files: Mapping[str, File]) -> None:
        """Put files, folders and links, keyed by absolute path, into the sandbox, owned by root."""

    @asynccontextmanager
    async def read_files(self, paths: Sequence[str]) -> AsyncIterator[dict[str, File]]:
        """All that is at and under these absolute paths, by path. One that does not exist is left out.

        Large files lie on the host's disk until the `async with` ends, even if the sandbox has closed.
        """
        with tempfile.TemporaryDirectory(prefix="drillyard-", dir=os.environ.get("TMPDIR") or "/var/tmp") as folder:
            process = await self.spawn(["/bin/sh", "-c", _PACK, "sh", *paths])
            try:
                async with Timeout(COPY_S):
                    with open(archive := Path(folder, "archive"), "wb") as sink:
                        while data := await process.read():
                            if sink.write(data) + sink.tell() > (self.settings.disk_mb + _IMAGE_MB) << 20:
                                raise FaultError("What was to be copied out of the sandbox is larger than its disk.")
                    code = await process.wait()
            except BaseException:
                process.kill()
                raise
            if code:
                failure = transfer.NoArchive if code == 1 else FaultError  # any other code is not the script's own
                raise failure(f"Could not copy files out of the sandbox: its `tar` gave exit code {code}.")
            files = await asyncio.to_thread(transfer.unpack, archive, Path(folder)) if archive.stat().st_size else {}
            archive.unlink()
            yield transfer.within(paths, files)
