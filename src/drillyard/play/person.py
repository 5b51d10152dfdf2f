"""A policy that shows each new message on the terminal and reads the reply from the keyboard."""

import asyncio
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from pathlib import Path
from typing import TextIO

from drillyard.core.errors import UsageError
from drillyard.core.protocols import Env, Policy
from drillyard.core.records import Episode, Message, Reply, Task, Text
from drillyard.core.settings import EnvSettings
from drillyard.core.text import printable
from drillyard.rollout.runners import Runner, run_episode

_PATIENCE_S = 7 * 86400


async def play(task: Task, settings: EnvSettings, screen: TextIO) -> Episode:
    if settings.workers:
        raise UsageError("`play` runs its one episode in this process. Leave out `workers`.")
    settings = settings.model_copy(update={"workers": 0})  # only the world's own environment can spell a reply out
    limits = settings.limits.model_copy(update={"reply_timeout_s": _PATIENCE_S})
    with tempfile.TemporaryDirectory(prefix="drillyard-") as pictures:
        person = _Person(screen, Path(pictures))
        async with Runner() as runner:
            runner.check([task], settings)
            episode = await run_episode(task, person, limits, settings=settings, runner=runner)
        if episode.turns:
            person.show(episode.turns[-1].step.observation)
    return episode


class _Person:
    def __init__(self, screen: TextIO, pictures: Path) -> None:
        self._screen = screen
        self._paths = (pictures / f"{number}.png" for number in count(1))
        self._left = False

    @contextmanager
    def episode(self, env: Env, seed: int) -> Iterator[Policy]:
        self._env = env
        yield self

    def show(self, messages: Sequence[Message]) -> None:
        for message in () if self._left else messages:
            print(f"--- {message.role} ---", file=self._screen)
            for part in message.content:
                if isinstance(part, Text):
                    print(printable(part.text), file=self._screen, flush=True)
                else:
                    (path := next(self._paths)).write_bytes(part.png)
                    print(f"[picture: {path}]", file=self._screen, flush=True)

    async def reply(self, prompt: Sequence[Message], *, max_tokens: int, previous: Reply | None) -> Reply:
        self.show(list(takewhile(lambda message: message.role != "assistant", reversed(prompt)))[::-1])
        lines: list[str] = []
        while not self._left:
            print("... " if lines else ">>> ", end="", file=self._screen, flush=True)
            line = await _read_line()
            self._left = not line
            lines.append(line.rstrip("\r\n").removesuffix("\\"))
            if line and not line.rstrip("\r\n").endswith("\\"):
                return Reply(text=self._env.spell_out("\n".join(lines)))
        return Reply(text=self._env.give_up())


async def _read_line() -> str:
    """Empty at the end of the input. The thread is a daemon and unbuffered, so that Ctrl-C need not wait for a line."""
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[bytes] = asyncio.Queue()

    def read() -> None:
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as keys, suppress(RuntimeError):
            loop.call_soon_threadsafe(lines.put_nowait, keys.readline(1 << 20))

    threading.Thread(target=read, daemon=True).start()
    return (await lines.get()).decode("utf-8-sig", "replace")
