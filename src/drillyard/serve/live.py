"""A session that a client drives. One asyncio task owns it, so no lost request can leave its environment open."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, TypeVar

from fastapi import HTTPException

from drillyard.core.chat import numbered
from drillyard.core.clock import Timeout
from drillyard.core.errors import DrillyardError, FaultError
from drillyard.core.progress import log
from drillyard.core.records import Grade, Reply, Step, ToolCall
from drillyard.rollout.session import Session

T = TypeVar("T")
GONE = "There is no such episode. It has ended, was cancelled or lay idle too long. Start another."


class LiveEpisode:
    def __init__(self, session: Session, idle_timeout_s: float, prefix: str = "") -> None:
        self.id = (prefix + secrets.token_hex(16))[:32]
        self.session = session
        self.paid = 0.0
        """The rewards that clients have been told of."""
        self.solution: AsyncIterator[str] | None = None
        self.wants_records = False
        """In drillyard's own form, in place of observations."""
        self.over = False
        self._idle_timeout_s = idle_timeout_s
        self._inbox: asyncio.Queue[tuple[Callable[[], Awaitable[Any]], asyncio.Future[Any]] | None] = asyncio.Queue()
        self._busy = asyncio.Lock()
        self.owner = asyncio.create_task(self._serve())

    @property
    def grade(self) -> Grade | None:
        return self.session.outcome if isinstance(self.session.outcome, Grade) else None

    @property
    def late_grade(self) -> Grade | None:
        """The grade of an episode that ran out of time."""
        return self.grade if self.session.stop == "timeout" else None

    @property
    def turns(self) -> int:
        return len(self.session.turns)

    async def start(self) -> None:
        await self._submit(self.session.start)
        self.solution = self.session.env.solution()

    async def step(self, text: str, calls: Sequence[ToolCall] = ()) -> tuple[Step, float]:
        """The step, and the reward to tell the client. These rewards add up to the grade's."""
        text = text.encode(errors="replace").decode()  # JSON can carry half a character
        reply = Reply(text=text, tool_calls=numbered(calls, [turn.reply.message for turn in self.session.turns]))

        async def push() -> Step:
            step = await self.session.step(reply)
            if self.session.stop:
                await self._grade()
            return step

        step = await self._submit(push)
        return step, self.pay(step.reward)

    async def finish(self) -> Grade:
        """Grade the episode as it stands. A step that is still running has run out of time."""
        self.session.interrupt()
        async with self._busy:
            pass
        return self.grade or await self._submit(self._grade)

    async def next_solution(self) -> str | None:
        async def ask() -> str | None:
            return await anext(self.solution, None) if self.solution else None

        return await self._submit(ask)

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
            self.owner.cancel()

    async def _submit(self, call: Callable[[], Awaitable[T]]) -> T:
        if self._busy.locked():
            raise HTTPException(409, "The episode is still busy with an earlier request. Wait for its answer.")
        async with self._busy:
            answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
            self._inbox.put_nowait((call, answer))
            either: list[asyncio.Future[Any]] = [answer, self.owner]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise HTTPException(404, GONE)
        return answer.result()

    async def _serve(self) -> None:
        try:
            async with self.session:
                try:
                    while not self.over:
                        await self._serve_one()
                finally:
                    self.over = True
        except Exception:
            log.exception("Could not close an episode of %s.", self.session.env.task.id)

    async def _serve_one(self) -> None:
        try:
            async with Timeout(self._idle_timeout_s):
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
                    log.exception("The environment of %s raised.", self.session.env.task.id)
                    error = FaultError(f"The environment raised {error!r}.")
                answer.set_exception(error)

    async def _grade(self) -> Grade:
        grade = await self.session.grade()
        self.over = True
        return grade
