"""A bash that lasts an episode and stays usable whatever it is sent.

Commands go in as data and get no input. A timeout ends that command alone. If bash itself ends, a new one carries on
in the same folder with the same exports. It needs only `exec` and `spawn`, so it runs on every back end.
"""

import asyncio
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from drillyard.core.clock import Timeout
from drillyard.core.text import printable
from drillyard.sandbox.backends.interface import Process, Sandbox
from drillyard.sandbox.backends.pipes import HeadAndTail

MAX_COMMAND_BYTES = 1 << 20
FLOOD_BYTES = 128 << 20
"""A command that prints more than this is ended."""
TIMEOUT_CODE = 124

_SETUP, _REAP = (Path(__file__).with_name(name).read_text() for name in ("shell.bash", "reap.bash"))
_ENV = {"TERM": "dumb", "PAGER": "cat", "GIT_PAGER": "cat", "GIT_EDITOR": "true", "DEBIAN_FRONTEND": "noninteractive"}
_IDLE_BYTES = 16 << 20  # between commands, a background job that prints more than this is made to wait
_MAX_REPORT_BYTES = 4 << 20
_START_S, _GRACE_S = 60, 2


class ShellLost(Exception):
    """No shell can be started in this sandbox."""


@dataclass(frozen=True)
class Result:
    code: int
    output: str
    """Standard output and error as they came, without terminal escapes. Says how much was cut from the middle."""
    killed: Literal["timeout", "flood"] | None = None
    restarted: bool = False
    """The command ended the shell."""


class Shell:
    def __init__(
        self,
        sandbox: Sandbox,
        *,
        user: str | None = None,
        env: Mapping[str, str] | None = None,
        max_output_bytes: int = 8000,
    ) -> None:
        self._sandbox, self._user, self._env = sandbox, user, {**_ENV, **(env or {})}
        self._max_output_bytes = max_output_bytes
        self._output = HeadAndTail(max_output_bytes)
        self._nonce = secrets.token_hex(8)
        self._process: Process | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._events: asyncio.Queue[tuple[str, int]] = asyncio.Queue()
        self._busy = asyncio.Event()
        self._state = b""
        self._pid = self._newest_pid = 0

    async def __aenter__(self) -> Self:
        try:
            await self._start()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def run(self, command: str, *, timeout_s: float) -> Result:
        """Raises ShellLost if an earlier command left the sandbox unable to start a shell."""
        data = command.replace("\0", "").encode(errors="replace")
        if len(data) > MAX_COMMAND_BYTES:
            return Result(2, f"The command is longer than {MAX_COMMAND_BYTES >> 20} MiB and was not run.")
        while not self._events.empty():
            if (await self._next_event())[0] == "exit":  # a background job killed it
                self._process = None
        if self._process is None:
            await self._start()
        self._busy.set()
        try:
            event, code = await self._send(data, timeout_s)
            killed: Literal["timeout", "flood"] | None = None
            if event in ("timeout", "flood"):
                killed = "flood" if event == "flood" else "timeout"
                event, code = await self._interrupt(), TIMEOUT_CODE
        finally:
            self._busy.clear()
        if event == "exit":
            self._process = None
        return Result(code, self._take_output(), killed, restarted=event == "exit")

    def interrupt(self) -> None:
        """The command that is running has run out of time."""
        self._events.put_nowait(("timeout", 0))

    def _take_output(self) -> str:
        output, self._output = self._output, HeadAndTail(self._max_output_bytes)
        return printable(output.value().decode(errors="replace"))

    async def _start(self) -> None:
        # The script travels in the environment, where `ps` and `pkill -f` do not see it.
        argv = ["/bin/bash", "--norc", "-c", 'eval "$__dy_setup"; eval "$__dy_loop"', "bash"]
        env = {**self._env, "__dy_setup": _SETUP, "__dy_mark": self._nonce}
        state = self._state
        self._events = asyncio.Queue()
        self._process = await self._sandbox.spawn(argv, user=self._user, env=env)
        pump = asyncio.create_task(self._pump(self._process, self._events))
        self._tasks += [pump, asyncio.create_task(self._report_exit(self._process, self._events, pump))]
        event, _ = await self._send(None, _START_S)
        if event == "status" and state:
            event, _ = await self._send(b"{ %s\n} 2>/dev/null; :" % state, _START_S)
        if event != "status":
            self._process.kill()
            self._process = None
            raise ShellLost(self._take_output().strip() or "bash does not answer")

    async def _send(self, data: bytes | None, timeout_s: float) -> tuple[str, int]:
        """Send a command, if any, and wait for what happens next."""
        assert self._process
        try:
            async with Timeout(timeout_s, self._sandbox.core_wait_s):
                if data is not None:
                    with suppress(BrokenPipeError):  # the `exit` event follows
                        await self._process.write(b"%d\n%s" % (len(data), data))
                return await self._next_event()
        except TimeoutError:
            return "timeout", 0

    async def _next_event(self) -> tuple[str, int]:
        event, code = await self._events.get()
        if event == "fault" and self._process:
            await self._process.wait()  # raises it
        return event, code

    async def _interrupt(self) -> str:
        assert self._process
        await self._sandbox.exec(["/bin/bash", "-c", _REAP, "-", str(self._pid), str(self._newest_pid)], timeout_s=30)
        while (event := (await self._send(None, _GRACE_S))[0]) == "flood":
            continue
        if event == "timeout":  # it ignores the signal, or `exec` replaced it
            self._process.kill()
            return "exit"
        return event

    async def _report_exit(
        self, process: Process, events: asyncio.Queue[tuple[str, int]], pump: asyncio.Task[None]
    ) -> None:
        try:
            code = await process.wait()
        except Exception:  # whoever gets this event asks the process again, and so meets the error
            events.put_nowait(("fault", 0))
            return
        await asyncio.wait([pump], timeout=0.1)  # a background job may keep the stream open
        events.put_nowait(("exit", code))

    async def _pump(self, process: Process, events: asyncio.Queue[tuple[str, int]]) -> None:
        """Sort one shell's stream into output and reports. A report is NUL, the nonce, text, NUL."""
        mark, held = b"\0" + self._nonce.encode(), b""
        while data := await process.read():
            held += data
            before = self._output.total
            while (start := held.find(mark)) >= 0 and (end := held.find(b"\0", start + 1)) >= 0:
                self._output.add(held[:start])
                self._report(held[start + len(mark) : end], events)
                held = held[end + 1 :]
            if start < 0 or len(held) > _MAX_REPORT_BYTES:
                start = held.rfind(b"\0", -len(mark))
                if start < 0 or not mark.startswith(held[start:]):
                    start = len(held)
            self._output.add(held[:start])
            held = held[start:]
            if before <= FLOOD_BYTES < self._output.total:
                self._events.put_nowait(("flood", 0))
            if self._output.total > _IDLE_BYTES:
                await self._busy.wait()

    def _report(self, report: bytes, events: asyncio.Queue[tuple[str, int]]) -> None:
        header, _, self._state = report.partition(b"\n")
        numbers = header.split()
        if len(numbers) == 3 and all(word.isdigit() and len(word) < 10 for word in numbers):
            code, self._pid, self._newest_pid = map(int, numbers)
            events.put_nowait(("status", code))
