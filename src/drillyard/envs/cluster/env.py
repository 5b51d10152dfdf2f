"""Stands in for an environment of any world that runs on a worker."""

from collections.abc import AsyncIterator

from drillyard.core.protocols import Env
from drillyard.core.records import Grade, Message, Step, Task, Verdict
from drillyard.core.settings import EnvSettings
from drillyard.envs.cluster.pool import pool
from drillyard.envs.registry import open_env, packed, world


def place_env(task: Task, settings: EnvSettings) -> Env:
    """Like `open_env`, but on the cluster if the settings name one."""
    env = open_env(task, settings)
    return ClusterEnv(task, env.settings) if settings.ray else env


def _for_worker(settings: EnvSettings) -> EnvSettings:
    return EnvSettings(limits=settings.limits, sandbox=settings.sandbox, options=settings.options)


class ClusterEnv(Env):
    async def reset(self) -> list[Message]:
        self._call = await self.resources.enter_async_context(pool(str(self.settings.ray)).place())
        answer = await self._call("reset", packed(self.task), _for_worker(self.settings))
        opening, self.opening_brief, self._solvable, self._give_up, limits = answer
        self.settings = self.settings.with_limits(**limits.model_dump())
        return list(opening)

    async def step(self, text: str) -> Step:
        answer: tuple[Step, str] = await self._call("step", text)
        step, self._give_up = answer
        return step

    async def grade(self) -> Grade:
        grade: Grade = await self._call("grade")
        return grade

    def solution(self) -> AsyncIterator[str] | None:
        return self._solve() if self._solvable else None

    def give_up(self) -> str:
        return str(self._give_up)

    async def _solve(self) -> AsyncIterator[str]:
        while (text := await self._call("solve")) is not None:
            yield text


async def audit(task: Task, settings: EnvSettings) -> Verdict | None:
    """The world's further probes for `check`, on the cluster if the settings name one."""
    probes = world(task.env).audit
    if not (probes and settings.ray):
        return await probes(task, settings) if probes else None
    async with pool(settings.ray).place() as call:
        verdict: Verdict | None = await call("audit", packed(task), _for_worker(settings))
    return verdict
