"""Sandboxes that each run `inside/typist.py`, lent to one Vim at a time.

Starting one costs more than all that Vim does for a typical answer, so it is lent again if it says that it is clean.
Each belongs to an asyncio task, which closes it once it has been idle for a while or its job ends.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from drillyard.core.clock import Timeout
from drillyard.core.errors import FaultError
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox.backends.choose import open_sandbox
from drillyard.sandbox.backends.interface import Process
from drillyard.sandbox.images.base_image import base_image
from drillyard.worlds.vimgolf.challenge import MAX_TEXT_BYTES

_MAX_BYTES = 4 * MAX_TEXT_BYTES
"""Of a file, a buffer or what was drawn. A text that is cut here is too long to score anything."""
_SLACK_S = 120  # for our own machinery, on a loaded host
_IDLE_S = 60


class Typist:
    def __init__(self, settings: SandboxSettings) -> None:
        self.settings = settings
        self.free = False
        self.in_step = True
        """True if every line that the typist was sent has been answered."""
        self._ready: asyncio.Future[Process] = asyncio.get_running_loop().create_future()
        self._core_wait_s: Callable[[], float] = float
        self._expiry: asyncio.TimerHandle | None = None
        self.keeper = asyncio.create_task(self._keep())

    async def _keep(self) -> None:
        try:
            async with open_sandbox(await base_image(self.settings), self.settings) as sandbox:
                typist, vimrc = (
                    (Path(__file__).parent / "inside" / name).read_text() for name in ("typist.py", "vimrc")
                )
                self._core_wait_s = sandbox.core_wait_s
                self._ready.set_result(await sandbox.spawn(["python3", "-ISc", typist, vimrc, str(_MAX_BYTES)]))
                try:
                    await asyncio.Event().wait()
                finally:
                    self.free = False
        except Exception as error:
            if self._ready.done():
                raise
            self._ready.set_exception(error)  # for the borrower

    async def ask(self, fields: Sequence[bytes]) -> bytes:
        """Send a line and read the answer, which lacks its newline if the typist has died or hangs."""
        self.in_step = False
        process, line = await asyncio.shield(self._ready), bytearray()
        with suppress(TimeoutError, BrokenPipeError):
            async with Timeout(2 * self.settings.command_timeout_s + _SLACK_S, self._core_wait_s):
                await process.write(" ".join(field.hex() for field in fields).encode() + b"\n")
                while not line.endswith(b"\n") and len(line) < 8 * _MAX_BYTES and (data := await process.read()):
                    line += data
        self.in_step = line.endswith(b"\n")
        return bytes(line)

    async def kill(self) -> None:
        """Raises FaultError if the sandbox had already failed."""
        self.in_step = False
        self._ready.result().kill()
        await self._ready.result().wait()

    def lend(self) -> None:
        self.free = False
        if self._expiry:
            self._expiry.cancel()

    def shelve(self) -> None:
        self.free = True
        self._expiry = asyncio.get_running_loop().call_later(_IDLE_S, self.retire)

    def retire(self) -> None:
        self.lend()
        if not self.keeper.cancelling():  # a second cancellation would interrupt the closing of its sandbox
            self.keeper.cancel()


class Typists:
    """The typists of one job."""

    def __init__(self) -> None:
        self._living: set[Typist] = set()

    async def aclose(self) -> None:
        for typist in self._living:
            typist.retire()
        await asyncio.gather(*(typist.keeper for typist in self._living), return_exceptions=True)

    def spare(self) -> list[Typist]:
        return [typist for typist in self._living if typist.free]

    @asynccontextmanager
    async def borrow(self, settings: SandboxSettings) -> AsyncIterator[Typist]:
        typist = next((spare for spare in self.spare() if spare.settings == settings), None) or self._start(settings)
        typist.lend()
        try:
            yield typist
            if typist.in_step and await typist.ask([b"end"]) == b"clean\n":
                typist.shelve()
        except FaultError:
            for spare in self.spare():  # whatever ended this one may have ended them all
                spare.retire()
            raise
        finally:
            if not typist.free:
                typist.retire()
                await asyncio.wait([typist.keeper])

    def _start(self, settings: SandboxSettings) -> Typist:
        self._living.add(typist := Typist(settings))
        typist.keeper.add_done_callback(lambda _: self._living.discard(typist))
        return typist
