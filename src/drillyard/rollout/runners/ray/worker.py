"""The actor that holds environments on a node. It ends with the job that made it, and its sandboxes with it."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, cast

from drillyard.core.errors import DrillyardError
from drillyard.core.protocols import Env
from drillyard.core.records import Reply, Task, Verdict
from drillyard.core.settings import EnvSettings
from drillyard.core.shared import Shared
from drillyard.core.tools import ToolEnv
from drillyard.rollout.runners.here import Here


@dataclass
class _OpenEpisode:
    env: Env
    solution: AsyncIterator[str] | None = None


class Worker:
    def __init__(self, callers_version: str) -> None:
        self._callers_version, self._version = callers_version, version("drillyard")
        self._here = Here(Shared())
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
        except DrillyardError as error:
            return error

    async def _reset(self, episode: str, task: Task, settings: EnvSettings) -> Any:
        env = self._here.env(task, settings)
        opened = self._episodes[episode] = _OpenEpisode(env)
        opening = await env.reset()
        opened.solution = env.solution()
        tools = env.tools if isinstance(env, ToolEnv) else ()
        return opening, env.opening_brief, opened.solution is not None, env.give_up(), env.settings.limits, tools

    async def _step(self, episode: str, text: str) -> Any:
        env = self._episodes[episode].env
        return await env.step(text), env.give_up()

    async def _step_calls(self, episode: str, reply: Reply) -> Any:
        return await cast(ToolEnv, self._episodes[episode].env).step_calls(reply)

    async def _as_calls(self, episode: str, text: str) -> Any:
        return await cast(ToolEnv, self._episodes[episode].env).as_calls(text)

    async def _solve(self, episode: str) -> str | None:
        solution = self._episodes[episode].solution
        return await anext(solution, None) if solution else None

    async def _grade(self, episode: str) -> Any:
        return await self._episodes[episode].env.grade()

    async def _close(self, episode: str) -> None:
        if opened := self._episodes.pop(episode, None):
            await opened.env.__aexit__(None, None, None)

    async def _probe(self, episode: str, task: Task, settings: EnvSettings) -> Verdict | None:
        return await self._here.probe(task, settings)

    async def _end(self, episode: str) -> None:
        await self._here.shared.__aexit__()
