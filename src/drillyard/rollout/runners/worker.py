"""Holds environments for a job in another process, as a Ray actor or on this host. Its sandboxes end with it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, cast

from drillyard.core.errors import DrillyardError, OutOfTime
from drillyard.core.records import Reply, Task, Verdict
from drillyard.core.settings import EnvSettings
from drillyard.core.tools import ToolEnv
from drillyard.rollout.runners import Runner
from drillyard.rollout.runners.here import Here
from drillyard.rollout.session import Session


@dataclass
class _OpenEpisode:
    session: Session
    """It keeps the episode's clock, so that a delay on the way here is not the agent's."""
    solution: AsyncIterator[str] | None = None


class Worker:
    def __init__(self, callers_version: str) -> None:
        self._callers_version, self._version = callers_version, version("drillyard")
        self._runner = Runner()
        self._here = Here(self._runner.shared)
        self._episodes: dict[str, _OpenEpisode] = {}
        self._running: dict[str, asyncio.Task[Any]] = {}

    async def call(self, episode: str, method: str, *args: Any) -> Any:
        """A call first cancels the episode's last one, which its caller has given up on. Our errors are returned."""
        if self._version != self._callers_version:
            return DrillyardError(
                f"A node has drillyard {self._version}. Install {self._callers_version} on every node."
            )
        if earlier := self._running.get(episode):
            earlier.cancel()
            await asyncio.wait([earlier])
        running = self._running[episode] = asyncio.create_task(getattr(self, f"_{method}")(episode, *args))
        await asyncio.wait([running])
        if self._running.get(episode) is running:
            del self._running[episode]
        try:
            return None if running.cancelled() else running.result()
        except (DrillyardError, OutOfTime) as error:
            return error

    async def _reset(self, episode: str, task: Task, settings: EnvSettings) -> Any:
        env = self._here.env(task, settings)
        opened = self._episodes[episode] = _OpenEpisode(Session(env))
        opening = await env.reset()
        opened.solution = env.solution()
        tools = env.tools if isinstance(env, ToolEnv) else ()
        return opening, env.opening_brief, opened.solution is not None, env.give_up(), env.settings.limits, tools

    async def _step(self, episode: str, reply: Reply) -> Any:
        session = self._episodes[episode].session
        step = await session.step(reply)
        if session.stop == "timeout":
            raise OutOfTime
        return step, session.env.give_up()

    async def _as_calls(self, episode: str, text: str) -> Any:
        return await cast(ToolEnv, self._episodes[episode].session.env).as_calls(text)

    async def _solve(self, episode: str) -> str | None:
        solution = self._episodes[episode].solution
        return await anext(solution, None) if solution else None

    async def _grade(self, episode: str) -> Any:
        return await self._episodes[episode].session.env.grade()

    async def _close(self, episode: str) -> None:
        if opened := self._episodes.pop(episode, None):
            await opened.session.__aexit__(None, None, None)

    async def _probe(self, episode: str, task: Task, settings: EnvSettings) -> Verdict | None:
        return await self._here.probe(task, settings)

    async def _run(self, episode: str, job: Callable[..., Awaitable[Any]], *args: Any) -> Any:
        return await job(self._runner, *args)

    async def _end(self, episode: str) -> None:
        await self._runner.__aexit__()
