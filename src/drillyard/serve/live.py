"""An episode that a client drives. One asyncio task owns its environment, so no lost request can leave that open."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

from fastapi import HTTPException

from drillyard.core.errors import DrillyardError, FaultError
from drillyard.core.progress import log
from drillyard.core.protocols import Env
from drillyard.core.records import Grade, Message, Step, Stop

T = TypeVar("T")
GONE = "There is no such episode. It has ended, was cancelled or lay idle too long. Start another."


class LiveEpisode:
    def __init__(self, env: Env, idle_timeout_s: float) -> None:
        self.id = secrets.token_hex(16)
        self.env = env
        self.turns = 0
        self.paid = 0.0
        """The rewards that clients have been told of."""
        self.stop: Stop | None = None
        self.grade: Grade | None = None
        self.solution: AsyncIterator[str] | None = None
        self.records = False
        """Whether its client wants drillyard's own records."""
        self.own_limits: dict[str, Any] = {}
        """Those that the environment changed when it was reset."""
        self.over = False
        self._idle_timeout_s, self._left_s = idle_timeout_s, 0.0
        self._inbox: asyncio.Queue[tuple[Callable[[], Awaitable[Any]], asyncio.Future[Any]] | None] = asyncio.Queue()
        self._turn = asyncio.Lock()
        self._budget: asyncio.Timeout | None = None
        self.life = asyncio.create_task(self._live())

    async def reset(self) -> list[Message]:
        given = self.env.settings.limits
        opening = await self._ask(self.env.reset)
        self._left_s = self.env.settings.limits.episode_timeout_s
        self.own_limits = {key: value for key, value in self.env.settings.limits if value != getattr(given, key)}
        self.solution = self.env.solution()
        return opening

    async def step(self, text: str) -> tuple[Step, float]:
        """Also the reward to tell of. These add up to the grade's, which is set once the episode is over."""
        step = await self._ask(lambda: self._step(text))
        return step, self.pay(step.reward)

    async def finish(self) -> Grade:
        """Grade the episode as it stands. A step that is still running has run out of time."""
        if self._budget and not self._budget.expired():
            self._budget.reschedule(0)
        async with self._turn:
            pass
        return self.grade or await self._ask(self._grade)

    async def next_solution(self) -> str | None:
        async def ask() -> str | None:
            return await anext(self.solution, None) if self.solution else None

        return await self._ask(ask)

    def pay(self, reward: float = 0) -> float:
        reward = self.grade.reward - self.paid if self.grade else reward
        self.paid += reward
        return reward

    def touch(self) -> None:
        if self._inbox.empty():
            self._inbox.put_nowait(None)

    def cancel(self) -> None:
        if not self.over:  # or else it is closing already, which must not be interrupted
            self.over = True
            self.life.cancel()

    async def _ask(self, call: Callable[[], Awaitable[T]]) -> T:
        if self._turn.locked():
            raise HTTPException(409, "The episode is still busy with an earlier request. Wait for its answer.")
        async with self._turn:
            answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
            self._inbox.put_nowait((call, answer))
            either: list[asyncio.Future[Any]] = [answer, self.life]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise HTTPException(404, GONE)
        return answer.result()

    async def _live(self) -> None:
        try:
            async with self.env:
                try:
                    while not self.over:
                        await self._serve_one()
                finally:
                    self.over = True
        except Exception:
            log.exception("Could not close an episode of %s.", self.env.task.id)

    async def _serve_one(self) -> None:
        try:
            async with asyncio.timeout(self._idle_timeout_s):
                request = await self._inbox.get()
        except TimeoutError:
            self.over = True
            return
        if request:
            call, answer = request
            try:
                answer.set_result(await call())
            except Exception as error:
                self.over = True
                if not isinstance(error, DrillyardError):  # a world's bug must not take the other episodes with it
                    log.exception("The environment of %s raised.", self.env.task.id)
                    error = FaultError(f"The environment raised {error!r}.")
                answer.set_exception(error)

    async def _step(self, text: str) -> Step:
        clock = asyncio.get_running_loop().time
        start = clock()
        try:
            async with asyncio.timeout(self._left_s) as self._budget:
                step = await self.env.step(text.encode(errors="replace").decode())  # JSON can carry half a character
        except TimeoutError:
            if not (self._budget and self._budget.expired()):
                raise
            step, self.stop = Step(done=True), "timeout"
        finally:
            self._budget = None
        self._left_s -= clock() - start
        self.turns += 1
        if step.done or step.wrecked or self.turns == self.env.settings.limits.max_turns:
            self.stop = self.stop or ("wrecked" if step.wrecked else "done" if step.done else "max_turns")
            await self._grade()
        return step

    async def _grade(self) -> Grade:
        self.grade = await self.env.grade()
        self.over = True
        return self.grade
