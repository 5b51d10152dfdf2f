"""The lasting shell in an environment that can only run one command to its end, keeping no state.

The same bash as in training runs there in the background, on named pipes that each call writes to or reads from.
"""

import asyncio
import base64
import re
import secrets
import shlex
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import cast

from drillyard.core.errors import FaultError
from drillyard.sandbox.backends.interface import Process, Sandbox
from drillyard.sandbox.backends.shell import Shell, ShellLost

Run = Callable[[str], Awaitable[tuple[int, str]]]
"""Runs a command line, and gives its exit code and output."""

_SCRIPT = Path(__file__).with_name("relay.bash").read_text()
_ANSWER = re.compile(r"<relay:(\d*):([\w+/=\s]*)>")  # some environments print notices of their own around it
_CHUNK_BYTES = 32 << 10  # in base64, well within the length of one argument
_CALL_S = 120
_READ_TRIES = 3


@asynccontextmanager
async def relayed_shell(run: Run) -> AsyncIterator[Shell]:
    """What the shell has started lives on afterwards, for the tests to find."""
    relay = _Relay(run)
    try:
        async with Shell(cast(Sandbox, relay)) as shell:
            yield shell
    finally:  # Harbor cancels an agent that is out of time, and still runs the tests
        for process in relay.processes:
            await process.let_go()


class _Relay:
    """The methods of a sandbox that a Shell uses."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.processes: list[_Process] = []

    def core_wait_s(self) -> float:
        return 0

    async def call(self, argv: Sequence[str], timeout_s: float = _CALL_S) -> tuple[int, str]:
        try:
            async with asyncio.timeout(timeout_s):
                return await self._run(shlex.join(argv))
        except Exception as error:  # each environment has exceptions of its own
            raise FaultError(f"Harbor's environment failed to run a command: {error!r}") from error

    async def exec(self, argv: Sequence[str], *, timeout_s: float) -> None:
        start = time.monotonic()
        await self.call(argv, timeout_s)
        # The shell's answer to an interruption needs calls of its own, which must not count against its grace.
        await asyncio.sleep(2 * (time.monotonic() - start))

    async def spawn(self, argv: Sequence[str], *, user: str | None, env: Mapping[str, str]) -> Process:
        process = _Process(self)
        code, output = await self.call(
            ["env", *(f"{name}={value}" for name, value in env.items()), *process.argv("start", *argv)]
        )
        if code:
            raise ShellLost(output.strip()[-300:] or f"exit code {code}")
        self.processes.append(process)
        return process


class _Process:
    def __init__(self, relay: _Relay) -> None:
        self._relay, self._name = relay, f".drillyard-{secrets.token_hex(8)}"
        self._ended = asyncio.Event()
        self._end: int | FaultError = 137
        self._killing: asyncio.Task[None] | None = None

    def argv(self, action: str, *more: str) -> list[str]:
        return ["/bin/bash", "-c", _SCRIPT, "-", action, self._name, *more]

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), _CHUNK_BYTES):
            chunk = base64.b64encode(data[start : start + _CHUNK_BYTES]).decode()
            if (await self._relay.call(self.argv("write", chunk)))[0]:
                raise BrokenPipeError

    async def read(self) -> bytes:
        silent = 0  # the agent may kill a call, or remove the programs that it needs
        try:
            while silent < _READ_TRIES:
                answer = _ANSWER.search((await self._relay.call(self.argv("read")))[1])
                silent = 0 if answer else silent + 1
                if answer and (data := base64.b64decode(answer[2])):
                    return data
                if answer and answer[1]:
                    self._end = int(answer[1])
                    break
        except FaultError as error:
            self._end = error
        self._ended.set()
        return b""

    async def wait(self) -> int:
        await self._ended.wait()
        if isinstance(self._end, FaultError):
            raise self._end
        return self._end

    def kill(self) -> None:
        self._killing = asyncio.create_task(self._tell("kill"))

    async def let_go(self) -> None:
        if self._killing:
            await self._killing
        await self._tell("discard")

    async def _tell(self, action: str) -> None:
        with suppress(FaultError):  # whoever uses the environment next finds that out
            await self._relay.call(self.argv(action))
