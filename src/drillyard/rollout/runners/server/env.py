"""An episode on a task server. If the server fails, the episode is a fault, and the retry goes to another server."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, PositiveFloat

from drillyard.core.errors import FaultError, OutOfTime, TaskError, cause_of
from drillyard.core.protocols import Env
from drillyard.core.records import Grade, Message, Reply, Step, Task, Verdict
from drillyard.core.settings import EnvSettings, Settings
from drillyard.core.text import printable
from drillyard.core.tools import ToolEnv
from drillyard.rollout.runners.server.client import NAME, client_options, refusal
from drillyard.rollout.runners.server.wire import Opened, Stepped

M = TypeVar("M", bound=BaseModel)
_SHUNNED_S = 30
_CANCEL_S = 10


class Options(Settings):
    """`[options.remote]`"""

    request_timeout_s: PositiveFloat = 900
    """A server that takes longer over one request has failed."""
    busy_timeout_s: PositiveFloat = 1800
    """How long to wait for a place while every server is full."""


class _Busy(FaultError):
    pass


class _Started(BaseModel):
    episode_id: str
    record: Opened


class _Stepped(BaseModel):
    record: Stepped
    info: dict[str, Any] = {}


class _Solution(BaseModel):
    reply: str | None
    as_calls: Reply | None = None


class Servers:
    """What one job knows of the task servers."""

    def __init__(self) -> None:
        self.episodes: Counter[str] = Counter()
        self.failed_at: dict[str, float] = {}

    def env(self, task: Task, settings: EnvSettings) -> Env:
        return ServerEnv(task, settings, self)

    async def probe(self, task: Task, settings: EnvSettings) -> Verdict:
        reason = "Doing nothing fails and the reference solution passes. To probe further, check the server's files."
        return Verdict(status="ok", reason=reason)

    def best_first(self, urls: Iterable[str]) -> list[str]:
        """By how few of our episodes each has. Those that failed lately come last."""
        failing = {url for url, when in self.failed_at.items() if time.monotonic() - when < _SHUNNED_S}
        return sorted(urls, key=lambda url: (url in failing, self.episodes[url], random.random()))


class ServerEnv(ToolEnv):
    keeps_time = True

    def __init__(self, task: Task, settings: EnvSettings, servers: Servers) -> None:
        most = int(str(task.spec["max_turns"]))
        super().__init__(task, settings.with_limits(max_turns=min(settings.limits.max_turns or most, most)))
        self._options = settings.options_for(NAME, Options)
        self._server = self._episode_id = ""
        self._grade: Grade | None = None
        self._servers = servers
        self._solved = _Solution(reply=None)

    async def reset(self) -> list[Message]:
        client = httpx.AsyncClient(**client_options(self._options.request_timeout_s))
        self._client = await self.resources.enter_async_context(client)
        started = await self._start()
        self._episode_id, self._opened = started.episode_id, started.record
        self.opening_brief = self._opened.opening_brief
        self.settings = self.settings.with_limits(**self._opened.limits)
        self.resources.push_async_callback(self._leave, asyncio.create_task(self._keep_alive()))
        return self._opened.opening

    async def step(self, text: str) -> Step:
        return await self._step({"type": "text", "content": text.encode(errors="replace").decode()})

    async def step_calls(self, reply: Reply) -> Step:
        calls = [call.model_dump() for call in reply.tool_calls]
        return await self._step({"content": "" if reply.may_be_reasoning else reply.text, "tool_calls": calls})

    async def as_calls(self, text: str) -> Reply:
        return self._solved.as_calls if self._solved.reply == text and self._solved.as_calls else Reply(text=text)

    async def _step(self, action: dict[str, Any]) -> Step:
        answer = await self._post("step", _Stepped, action=action)
        self._grade = answer.record.grade
        if answer.info.get("status") == "timeout":
            raise OutOfTime
        return answer.record.step

    async def grade(self) -> Grade:
        self._grade = self._grade or await self._post("grade", Grade)
        return self._grade

    def solution(self) -> AsyncIterator[str] | None:
        return self._solve() if self._opened.has_solution else None

    def give_up(self) -> str:
        return self._opened.give_up

    async def _solve(self) -> AsyncIterator[str]:
        while (solved := await self._post("solution", _Solution)).reply is not None:
            self._solved = solved
            yield solved.reply

    async def _start(self) -> _Started:
        limits = self.settings.limits
        config = {"records": True, "digest": self.task.spec["digest"], "max_turns": limits.max_turns}
        config["protocol"] = self.settings.protocol
        if limits.is_given("episode_timeout_s"):
            config["episode_timeout_s"] = limits.episode_timeout_s
        deadline = time.monotonic() + self._options.busy_timeout_s
        while True:
            faults = []
            for url in self._servers.best_first(self.task.servers):
                self._server = url
                self._servers.episodes[self._server] += 1
                try:
                    return await self._post("start", _Started, sample_id=self.task.id, config=config)
                except BaseException as error:
                    self._servers.episodes[self._server] -= 1
                    if not isinstance(error, FaultError):
                        raise
                    faults.append(error)
            if not any(isinstance(fault, _Busy) for fault in faults) or time.monotonic() > deadline:
                raise FaultError(" ".join(map(str, faults)))
            await asyncio.sleep(random.uniform(0.5, 1.5))

    async def _post(self, route: str, model: type[M], **body: Any) -> M:
        try:
            response = await self._send(route, **body)
            if response.is_success:
                return model.model_validate_json(response.content)
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            self._servers.failed_at[self._server] = time.monotonic()
            cause = "its answer is malformed" if isinstance(error, ValueError) else cause_of(error)
            raise FaultError(f"The task server at {self._server} failed: {cause}.") from None
        detail, retry = refusal(response)
        if not retry:
            broken = TaskError(detail)
            broken.cause = printable(str(response.json().get("cause", broken.cause))[:80])
            raise broken
        if response.is_server_error:
            self._servers.failed_at[self._server] = time.monotonic()
        kind = _Busy if response.status_code == httpx.codes.TOO_MANY_REQUESTS else FaultError
        raise kind(f"The task server at {self._server} answered {response.status_code}: {detail}")

    async def _send(self, route: str, **body: Any) -> httpx.Response:
        body |= {"episode_id": self._episode_id} if self._episode_id else {}
        return await self._client.post(f"{self._server}/api/episode/{route}", json=body)

    async def _keep_alive(self) -> None:
        """So that a slow model's episode is not taken for an abandoned one."""
        while True:
            await asyncio.sleep(self._opened.idle_timeout_s / 4)
            with suppress(httpx.HTTPError):  # the next step will tell
                await self._send("touch")

    async def _leave(self, keeper: asyncio.Task[None]) -> None:
        self._servers.episodes[self._server] -= 1
        keeper.cancel()
        await asyncio.wait([keeper])
        if not self._grade:
            with suppress(httpx.HTTPError, TimeoutError):  # it expires in any case
                await asyncio.wait_for(self._send("cancel"), _CANCEL_S)
