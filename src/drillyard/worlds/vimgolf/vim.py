"""A real Vim in a sandbox. It is given a challenge's input and nothing else; results are judged out here."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from drillyard.core.errors import FaultError
from drillyard.core.settings import SandboxSettings
from drillyard.core.shared import Shared
from drillyard.worlds.vimgolf.challenge import Challenge
from drillyard.worlds.vimgolf.typists import Typist, Typists

KEY_LIMIT_S = 2.0


@dataclass(frozen=True)
class State:
    """The state of Vim after some keys."""

    saved: bytes
    buffer: bytes
    code: int | None = None
    """Vim's exit status, or None while it runs."""
    stopped: bool = False
    """Vim ran past its time and was interrupted."""
    drawn: bytes = b""
    """What Vim has sent to the terminal since the last state."""

    @property
    def text(self) -> bytes:
        """The player's work: the buffer, or the file once Vim has gone."""
        return self.buffer if self.code is None else self.saved


@dataclass
class Vim:
    typist: Typist
    state: State

    async def press(self, keys: Sequence[bytes]) -> State:
        """Returns once Vim has finished with the last key, has ended or has been stopped."""
        state = _parse(await self.typist.ask([b"keys", *keys]))
        if state is None:  # the keys broke the typist, which must not spare them a grade
            await self.typist.kill()
            state = State(saved=b"", buffer=b"", code=1, stopped=True)
        self.state = state
        return state


@asynccontextmanager
async def open_vim(
    challenge: Challenge, settings: SandboxSettings, shared: Shared, *, key_limit_s: float = KEY_LIMIT_S
) -> AsyncIterator[Vim]:
    """A new Vim, among files that show nothing of any earlier one."""
    async with shared.get(Typists).borrow(settings) as typist:
        fields = (f"in.{challenge.type}", challenge.input, key_limit_s, settings.command_timeout_s)
        line = await typist.ask([str(field).encode() for field in fields])
        state = _parse(line)
        if state is None or state.stopped or state.code is not None:
            said = state.drawn if state else line
            raise FaultError(f"Vim did not start: {said[-300:].decode(errors='replace')}. Run `drillyard doctor`.")
        yield Vim(typist, state)


async def replay(
    challenge: Challenge,
    keys: Sequence[bytes],
    settings: SandboxSettings,
    shared: Shared,
    *,
    key_limit_s: float = KEY_LIMIT_S,
) -> State:
    async with open_vim(challenge, settings, shared, key_limit_s=key_limit_s) as vim:
        return await vim.press(keys)


def _parse(line: bytes) -> State | None:
    try:
        stopped, code, drawn, saved, buffer = (bytes.fromhex(field) for field in line.decode().split(" "))
        return State(saved, buffer, int(code) if code else None, stopped == b"1", drawn)
    except ValueError:
        return None
