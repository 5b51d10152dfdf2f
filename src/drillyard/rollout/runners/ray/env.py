"""Stands in for an environment of any world that runs on a worker."""

from collections.abc import AsyncIterator

from drillyard.core.protocols import Env
from drillyard.core.records import Grade, Message, Reply, Step, Task, Verdict
from drillyard.core.settings import EnvSettings
from drillyard.core.tools import ToolEnv
from drillyard.rollout.runners.ray.pool import Pool
from drillyard.worlds.registry import open_env, packed


class Clusters:
    """One job's workers, on each cluster that its settings name."""

    def __init__(self) -> None:
        self._pools: dict[str | None, Pool] = {}

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()

    def pool(self, settings: EnvSettings) -> Pool:
        if settings.ray not in self._pools:
            self._pools[settings.ray] = Pool(str(settings.ray))
        return self._pools[settings.ray]

    def env(self, task: Task, settings: EnvSettings) -> Env:
        return RayEnv(task, open_env(task, settings).settings, self)

    async def probe(self, task: Task, settings: EnvSettings) -> Verdict | None:
        async with self.pool(settings).lease() as call:
            verdict: Verdict | None = await call("probe", packed(task), _for_worker(settings))
        return verdict


def _for_worker(settings: EnvSettings) -> EnvSettings:
    return EnvSettings(
        limits=settings.limits, sandbox=settings.sandbox, options=settings.options, protocol=settings.protocol
    )


class RayEnv(ToolEnv):
    def __init__(self, task: Task, settings: EnvSettings, clusters: Clusters) -> None:
        super().__init__(task, settings)
        self._clusters = clusters

    async def reset(self) -> list[Message]:
        self._call = await self.resources.enter_async_context(self._clusters.pool(self.settings).lease())
        answer = await self._call("reset", packed(self.task), _for_worker(self.settings))
        opening, self.opening_brief, self._solvable, self._give_up, limits, self.tools = answer
        self.settings = self.settings.with_limits(**limits.model_dump())
        return list(opening)

    async def step(self, text: str) -> Step:
        answer: tuple[Step, str] = await self._call("step", text)
        step, self._give_up = answer
        return step

    async def step_calls(self, reply: Reply) -> Step:
        step: Step = await self._call("step_calls", reply.model_copy(update={"tokens": None}))
        return step

    async def as_calls(self, text: str) -> Reply:
        reply: Reply = await self._call("as_calls", text)
        return reply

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
