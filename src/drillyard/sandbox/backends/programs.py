"""Programs of the host that we drive: skopeo, docker, podman. Each is killed and reaped by whoever started it."""

import asyncio
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from drillyard.core.clock import Timeout
from drillyard.core.errors import DrillyardError
from drillyard.sandbox.backends.interface import Exec
from drillyard.sandbox.backends.pipes import Capture, End
from drillyard.sandbox.inside import linux


def find(name: str, purpose: str, package: str | None = None) -> str:
    if not (path := shutil.which(name)):
        raise DrillyardError(f"{purpose} needs `{name}`, which is not on PATH. Install the package {package or name}.")
    return os.path.realpath(path) if name == "apptainer" else path  # Apptainer finds its parts beside its program


class Program:
    """A running program. It takes over `stdio`."""

    def __init__(self, argv: Sequence[str], stdio: Sequence[int]) -> None:
        try:
            self._process = subprocess.Popen(
                argv, stdin=stdio[0], stdout=stdio[1], stderr=stdio[2], start_new_session=True
            )
        finally:
            for fd in set(stdio):
                os.close(fd)
        self._exit = End(linux.pidfd_open(self._process.pid))
        self._waiting = asyncio.Lock()

    async def wait(self) -> int:
        async with self._waiting:
            while (code := self._process.poll()) is None:
                await self._exit.readable()
        self._exit.close()
        return code if code >= 0 else 128 - code

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._exit.close()


async def run(argv: Sequence[str], *, timeout_s: float, stdin: Path | None = None) -> Exec:
    source = os.open(stdin or os.devnull, os.O_RDONLY)
    with Capture() as output, Capture() as errors:
        program = Program(argv, [source, output.writer, errors.writer])
        try:
            async with Timeout(timeout_s):
                return Exec(await program.wait(), output.value(), errors.value())
        except TimeoutError:
            return Exec(137, b"", f"no answer in {timeout_s:g} s".encode(), timed_out=True)
        finally:
            program.close()
