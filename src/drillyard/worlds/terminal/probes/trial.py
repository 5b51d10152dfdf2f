"""A fresh episode of a task in which a probe, not a policy, decides what happens."""

import dataclasses
import posixpath
import re
import time
from dataclasses import dataclass
from typing import Literal, Self

from drillyard.core.records import Task
from drillyard.core.settings import EnvSettings
from drillyard.core.shared import Shared
from drillyard.sandbox.backends.choose import open_sandbox
from drillyard.sandbox.file import File
from drillyard.sandbox.image import Image
from drillyard.worlds.registry import open_env
from drillyard.worlds.terminal.env import TerminalEnv
from drillyard.worlds.terminal.probes.snapshot import State, listing, snapshot
from drillyard.worlds.terminal.spec import SOLUTION

Harm = Literal["emptied", "garbled", "removed"]
_KEPT = "/dev/shm/.drillyard-kept"
# Garbling keeps a file's size, lines and punctuation. Neither it nor emptying changes the mode, owner or time.
_HARMS = {
    "emptied": f'cp -p "$0" {_KEPT} && : > "$0" && exec touch -r {_KEPT} "$0"',
    "garbled": f'cp -p "$0" {_KEPT} && tr a-zA-Z0-9 b-zaB-ZA1-90 < {_KEPT} > "$0" && exec touch -r {_KEPT} "$0"',
    "removed": f'cp -p "$0" {_KEPT} && exec rm "$0"',
}


class ProbeEpisode:
    def __init__(self, task: Task, settings: EnvSettings, shared: Shared) -> None:
        env = open_env(task, settings, shared)
        assert isinstance(env, TerminalEnv)
        self.env = env
        self.solve_s = 0.0

    async def __aenter__(self) -> Self:
        try:
            await self.env.reset()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.env.__aexit__()

    def again(self) -> "ProbeEpisode":
        return ProbeEpisode(self.env.task, self.env.settings, self.env.shared)

    async def solve(self, script: str | None = None) -> str:
        """Run the reference solution, or `script` in its place, and return what it printed."""
        if script is not None:
            files = {**self.env.spec.files, SOLUTION: File(script.encode(), 0o755)}
            self.env.spec = dataclasses.replace(self.env.spec, files=files)
        replies, start = self.env.solution(), time.monotonic()
        assert replies is not None
        steps = [await self.env.step(reply) async for reply in replies]
        self.solve_s = time.monotonic() - start
        return "\n".join(message.text for step in steps for message in step.observation)

    async def passes(self) -> bool:
        return (await self.env.grade()).passed

    async def snapshot(self, earlier: State | None = None) -> State:
        """The first one reads the files that the task adds to its base image."""
        if earlier is None:
            base = Image(self.env.sandbox.image.layers[:1])
            self._base = earlier = await self.env.shared.once((listing, base.layers), lambda: self._list(base))
        return await snapshot(self.env.sandbox, earlier)

    async def _list(self, image: Image) -> State:
        async with open_sandbox(image, self.env.settings.sandbox) as bare:
            return await listing(bare)

    def is_from_base(self, path: str) -> bool:
        return path in self._base

    async def harm(self, path: str, how: Harm) -> bool:
        """Damages a file, and returns whether that was possible."""
        return not (await self.env.sandbox.exec(["sh", "-c", _HARMS[how], path], timeout_s=60, cwd="/")).code

    async def mend(self, path: str) -> None:
        """Undo the last harm."""
        await self.env.sandbox.exec(["cp", "-p", _KEPT, path], timeout_s=60, cwd="/")


@dataclass(frozen=True)
class ReferenceRun:
    """One run of the reference solution."""

    trial: ProbeEpisode
    before: State
    after: State
    printed: str

    @property
    def instruction(self) -> str:
        return self.trial.env.spec.instruction

    def is_named(self, path: str) -> bool:
        """Whether the instruction speaks of it, which tells a result from a by-product."""
        return bool(re.search(rf"(?<![\w.-]){re.escape(posixpath.basename(path))}(?![\w-]|\.\w)", self.instruction))

    def written(self) -> list[str]:
        """The files whose content the solution changed, those that the instruction names first."""
        paths = [
            path
            for path, entry in self.after.items()
            if entry.size and "/.git/" not in path and entry.data != b"\n"
            if path not in self.before or self.before[path].content != entry.content
        ]
        return sorted(paths, key=lambda path: (not self.is_named(path), path))
