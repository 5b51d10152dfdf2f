"""The default back end: bubblewrap on an overlay whose writable layer is a size-capped tmpfs."""

import asyncio
import base64
import itertools
import os
import termios
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from drillyard.core.errors import FaultError
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox import network
from drillyard.sandbox.inside import linux
from drillyard.sandbox.interface import MAX_OUTPUT_BYTES, Exec, Guard, Image, Process, Sandbox
from drillyard.sandbox.launcher import Ticket, run_on_store
from drillyard.sandbox.pipes import End, HeadAndTail, pipe

_DEADLINE_S = 120  # for our own machinery, on a loaded host
_numbers = itertools.count()


@dataclass
class _Process:
    ticket: Ticket
    input: End
    output: End

    async def write(self, data: bytes) -> None:
        await self.input.write(data)

    async def read(self) -> bytes:
        return await self.output.read()

    async def wait(self) -> int:
        return await self.ticket.wait()

    def kill(self) -> None:
        self.ticket.kill()


class Bubblewrap(Sandbox):
    def __init__(self, image: Image, settings: SandboxSettings) -> None:
        super().__init__(image, settings)
        self._number = next(_numbers)
        self._open: list[End | Ticket] = []
        self._life: Ticket | None = None
        self._lent_env: Mapping[str, str] = {}

    async def __aenter__(self) -> Self:
        try:
            reader, writer = pipe()
            end = self._own(reader)
            self._life = Ticket(self._request("start", disk_mb=self.settings.disk_mb), [writer])
            try:
                async with asyncio.timeout(_DEADLINE_S):
                    said = await end.read()
            except TimeoutError:
                said = f"no answer in {_DEADLINE_S} s".encode()
            end.close()
            if said != b"ready\n":
                if not said:
                    await self._life.wait()
                raise FaultError(f"The sandbox did not start: {said.decode(errors='replace').strip()}")
            if self.settings.network:
                files, self._lent_env = network.lent()
                await self.write_files(files)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            if self._life:
                self._life.kill()
                with suppress(FaultError, TimeoutError):  # the ticket is closed below, which kills as well
                    async with asyncio.timeout(_DEADLINE_S):
                        await self._life.wait()
        finally:
            for item in (*self._open, self._life):
                if item:
                    item.close()
            self._open.clear()

    def _own(self, fd: int) -> End:
        self._open = [item for item in self._open if not (isinstance(item, End) and item.fd < 0)]
        self._open.append(end := End(fd))
        return end

    def _request(self, op: str, **more: object) -> dict[str, Any]:
        return {"op": op, "box": self._number, "layers": self.image.layers, "network": self.settings.network, **more}

    def _entry(
        self, op: str, user: str | None, cwd: str | None, env: Mapping[str, str] | None, guard: Guard | None
    ) -> dict[str, Any]:
        """A request to start a process inside."""
        variables = {**self._lent_env, **self.image.env, **(env or {})}
        view: dict[str, Any] | None = None
        if guard:
            files = {name: [file.mode, base64.b64encode(file.data).decode()] for name, file in guard.files.items()}
            view = {"files": files, "agent_paths": guard.agent_paths, "scratch_mb": self.settings.disk_mb}
            view["reward_folder"] = guard.reward_folder
            variables |= {"PATH": f"/.grader/bin:{variables['PATH']}", "PYTHONNOUSERSITE": "1"}
            variables["PYTHONPATH"] = ":".join(filter(None, ("/.grader/python", variables.get("PYTHONPATH"))))
        where = cwd or self.image.workdir
        return self._request(op, user=user, cwd=where, env=variables, guard=view, processes=self.settings.processes)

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
        request = self._entry("spawn", user, cwd, env, guard) | {"argv": list(argv), "tty": False}
        pipes = pipe(), pipe()
        streams = [(self._own(reader), HeadAndTail(MAX_OUTPUT_BYTES)) for reader, _ in pipes]
        for end, kept in streams:
            end.drain(kept.add)  # this goes on after we return, so that a server left running can still print
        ticket = Ticket(request, [linux.memory_file(stdin), *(writer for _, writer in pipes)])
        try:
            async with asyncio.timeout(timeout_s):
                code, timed_out = await ticket.wait(), False
        except TimeoutError:
            code, timed_out = 137, True
        finally:
            ticket.close()
        for end, kept in streams:
            end.flush(kept.add)
        return Exec(code, streams[0][1].value(), streams[1][1].value(), timed_out)

    async def spawn(
        self, argv: Sequence[str], *, tty: bool = False, user: str | None = None, env: Mapping[str, str] | None = None
    ) -> Process:
        if tty:
            master, terminal = os.openpty()
            termios.tcsetwinsize(terminal, (24, 80))
            ours, theirs = [self._own(master)] * 2, [terminal] * 3
        else:
            (stdin, feeder), (reader, stdout) = os.pipe(), pipe()
            ours, theirs = [self._own(feeder), self._own(reader)], [stdin, stdout, stdout]
        ticket = Ticket(self._entry("spawn", user, None, env, None) | {"argv": list(argv), "tty": tty}, theirs)
        self._open.append(ticket)
        return _Process(ticket, *ours)

    async def pytest(self, test_file: str, guard: Guard, *, timeout_s: float, env: Mapping[str, str]) -> Exec:
        pipes = os.pipe(), pipe()  # the results pipe is not for reopening
        results, output = (self._own(reader) for reader, _ in pipes)
        lines, printed = HeadAndTail(MAX_OUTPUT_BYTES), HeadAndTail(8192)
        output.drain(printed.add)
        request = self._entry("pytest", None, None, env, guard) | {"test_file": test_file}
        ticket = Ticket(request, [writer for _, writer in pipes])
        timed_out = False
        try:
            # The clock starts with the first line, so that waiting for the grader to start is not the agent's time.
            async with asyncio.timeout(_DEADLINE_S) as clock:
                await ticket.wait()
                while data := await results.read():
                    if not lines.total:
                        clock.reschedule(asyncio.get_running_loop().time() + timeout_s)
                    lines.add(data)
                    if data.endswith(b'{"finished": true}\n'):
                        break
        except TimeoutError:
            timed_out = True
        finally:
            ticket.close()
            results.close()
        output.flush(printed.add)
        return Exec(0, lines.value(), printed.value(), timed_out)

    async def save_layer(self, path: str) -> None:
        """Copy what has been written to `path` in the store, less what was lent for the network."""
        lent = [f"{path}{name}" for name in network.REPLACED] if self.settings.network else []
        script = 'cp -a --preserve=xattr /tmp/upper "$0" && { [ -L "$0/etc" ] || rm -f -- "$@"; }'
        await run_on_store(["sh", "-c", script, path, *lent], box=self._number)
