"""Stands in for an environment of any world that runs on a worker."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from drillyard.core.protocols import Env
from drillyard.core.records import Grade, Message, Reply, Step, Task, Verdict
from drillyard.core.settings import EnvSettings
from drillyard.core.tools import ToolEnv
from drillyard.worlds.registry import open_env, packed


class WorkerPool(Protocol):
    shares_files: bool
    """Whether its workers can read a task's folder."""

    def lease(self, about: str = "") -> AbstractAsyncContextManager[Callable[..., Awaitable[Any]]]:
        """Yields a way to call one worker about one episode, and closes that after. `about` names the task."""


@dataclass(frozen=True)
class OnWorkers:
    pool: Callable[[], WorkerPool]
    """Asked for only when an episode starts."""

    def env(self, task: Task, settings: EnvSettings) -> Env:
        return WorkerEnv(task, open_env(task, settings).settings, self.pool)

    async def probe(self, task: Task, settings: EnvSettings) -> Verdict | None:
        async with (pool := self.pool()).lease(task.digest) as call:
            verdict: Verdict | None = await call("probe", _as_sent(task, pool), _for_worker(settings))
        return verdict


def _as_sent(task: Task, pool: WorkerPool) -> Task:
    return task if pool.shares_files else packed(task)


def _for_worker(settings: EnvSettings) -> EnvSettings:
    return EnvSettings(
        limits=settings.limits, sandbox=settings.sandbox, options=settings.options, protocol=settings.protocol
    )


class WorkerEnv(ToolEnv):
    keeps_time = True

    def __init__(self, task: Task, settings: EnvSettings, pool: Callable[[], WorkerPool]) -> None:
        super().__init__(task, settings)
        self._pool = pool

    async def reset(self) -> list[Message]:
        self._call = await self.resources.enter_async_context((pool := self._pool()).lease(self.task.digest))
        answer = await self._call("reset", _as_sent(self.task, pool), _for_worker(self.settings))
        opening, self.opening_brief, self._solvable, self._give_up, limits, self.tools = answer
        self.settings = self.settings.with_limits(**limits.model_dump())
        return list(opening)

    async def step(self, text: str) -> Step:
        return await self.step_calls(Reply(text=text))

    async def step_calls(self, reply: Reply) -> Step:
        answer: tuple[Step, str] = await self._call("step", reply.model_copy(update={"tokens": None}))
        step, self._give_up = answer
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
