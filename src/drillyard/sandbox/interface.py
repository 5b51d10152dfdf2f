"""What every sandbox back end offers. `tests/sandbox/test_contract.py` holds each of them to it."""

import asyncio
import io
import platform
import socket
import sys
import tarfile
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol, Self

from drillyard.core.errors import DrillyardError, FaultError
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox.file import File
from drillyard.sandbox.guard import Guard
from drillyard.sandbox.image import Image

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
"""As container images name it."""
MAX_OUTPUT_BYTES = 4 << 20
_SERVICES_S = 5
Need = Literal["several users", "sudo", "memory limit", "disk limit", "seccomp"]


def require_linux() -> None:
    if sys.platform != "linux":
        raise DrillyardError(
            "Sandboxes need Linux, and the terminal, AgentBench OS and VimGolf run in them. Use WSL 2 or a Linux "
            "virtual machine, or run `drillyard serve` on Linux and pass its URL as the tasks. "
            "What works here: `eval` and `train` on such a URL, the simulated phone, and `view`."
        )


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

    def __init__(self, image: Image, settings: SandboxSettings) -> None:
        self.image = image
        self.settings = settings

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

    @abstractmethod
    async def pytest(self, test_file: str, guard: Guard, *, timeout_s: float, env: Mapping[str, str]) -> Exec:
        """Run /tests/<test_file> in the grader's view. `stdout` holds the lines of `inside/report.py`."""

    @abstractmethod
    async def listen(self, port: int = 0) -> socket.socket:
        """A listening, non-blocking TCP socket on the sandbox's 127.0.0.1, for the caller to accept on and to close.

        Only this sandbox can connect to it, unless `settings.network` has given the sandbox the host's loopback.
        """

    @abstractmethod
    def snapshot(self) -> AbstractAsyncContextManager[Image]:
        """The files as they are now, as an image that the same back end can start any number of sandboxes from.

        It lasts until the `async with` ends, even if this sandbox has closed. Processes and /dev/shm are not in it.
        A grader trusts its /usr as it does any image's, so take it before the agent acts.
        """

    async def start_services(self) -> None:
        """Run the image's start command. One that stays in the foreground is left running after a few seconds."""
        if self.image.start:
            argv = ["/bin/sh", "-c", 'exec "$@" </dev/null >/dev/null 2>&1', "-", *self.image.start]
            process = await self.spawn(argv, user=self.image.user)
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _SERVICES_S)

    async def write_files(self, files: Mapping[str, File]) -> None:
        """Put files, keyed by absolute path, into the sandbox, owned by root."""
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for path, file in files.items():
                entry = tarfile.TarInfo(path.lstrip("/"))
                entry.size, entry.mode = len(file.data), file.mode
                archive.addfile(entry, io.BytesIO(file.data))
        result = await self.exec(["tar", "-xmf", "-", "-C", "/"], stdin=buffer.getvalue(), timeout_s=120)
        if result.code:
            raise FaultError(f"Could not copy files into the sandbox: {result.output.strip()[-300:]}")
