"""A fresh episode of a task in which a probe, not a policy, decides what happens."""

import dataclasses
import time
from typing import Self

from drillyard.core.clock import Timeout
from drillyard.core.errors import TaskError
from drillyard.core.records import Probe, Task
from drillyard.core.settings import EnvSettings
from drillyard.core.shared import Shared
from drillyard.sandbox.backends.choose import open_sandbox
from drillyard.sandbox.backends.interface import Exec
from drillyard.sandbox.file import File
from drillyard.sandbox.image import Image
from drillyard.worlds.registry import open_env
from drillyard.worlds.terminal.env import TerminalEnv
from drillyard.worlds.terminal.probes.snapshot import State, listing, snapshot
from drillyard.worlds.terminal.spec import SOLUTION

_MAX_KEPT_CHARS = 20_000


class ProbeEpisode:
    def __init__(self, task: Task, settings: EnvSettings, shared: Shared, log: list[Probe]) -> None:
        """`log` gains a record for each probe that is graded here."""
        env = open_env(task, settings, shared)
        assert isinstance(env, TerminalEnv)
        self.env, self.log, self._settings = env, log, settings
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

    def again(self, task: Task | None = None) -> "ProbeEpisode":
        return ProbeEpisode(task or self.env.task, self._settings, self.env.shared, self.log)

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

    async def solves_in_time(self, usual_s: float, script: str | None = None) -> bool:
        """For a solution that may wait for ever, since something that it needs is gone."""
        try:
            async with Timeout(20 + 5 * usual_s, self.env.core_wait_s):
                await self.solve(script)
        except TimeoutError:
            return False
        return True

    async def run(self, script: str, timeout_s: float = 60) -> Exec:
        """As the agent's user, so that a probe can do only what an agent can."""
        sandbox = self.env.sandbox
        user = self.env.spec.stages[0].agent.user or sandbox.image.user
        return await sandbox.exec(["bash", "-s"], stdin=script.encode(), timeout_s=timeout_s, user=user)

    async def passes(self, name: str, commands: str, *, should_pass: bool = False) -> bool:
        """Grades the sandbox as it is, and records that as a probe."""
        try:
            grade = await self.env.grade()
            passed, output = grade.passed, grade.evidence
        except TaskError as error:  # a wrong result may lead a verifier down a branch that cannot run here
            passed, output = False, str(error)
        commands = commands if len(commands) <= _MAX_KEPT_CHARS else f"[...]\n{commands[-_MAX_KEPT_CHARS:]}"
        self.log.append(Probe(name=name, commands=commands, should_pass=should_pass, passed=passed, output=output))
        return passed

    def excuse(self, name: str, why: str) -> None:
        """The probes of this name showed no fault, whatever their result."""
        for index, probe in enumerate(self.log):
            if probe.name == name:
                self.log[index] = probe.model_copy(update={"name": f"{name} ({why})", "should_pass": probe.passed})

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
