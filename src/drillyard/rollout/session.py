"""One open episode, with its limits, its clock and the reason why it stopped. They are written here and nowhere else.

`episode.py` drives a session by pulling replies from a policy. A task server and a trainer's step-wise adapter drive
one by pushing replies in.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from drillyard.core.errors import FaultError, OutOfTime, TaskError
from drillyard.core.protocols import Env
from drillyard.core.records import Episode, Fault, Grade, Message, Reply, Step, Stop, Turn
from drillyard.core.settings import Limits
from drillyard.rollout.history import with_system_prompt


class Session:
    """Used with `async with`: call `start`, then `step` until `stop` is set, then `grade`."""

    def __init__(
        self, env: Env, system_prompt: str | None = None, shape: Callable[[Episode], Awaitable[Grade]] | None = None
    ) -> None:
        """`shape` is given the graded episode, and returns the grade to keep."""
        self.env, self._system_prompt, self._shape = env, system_prompt, shape
        self.opening: list[Message] = []
        self.opening_brief: list[Message] | None = None
        self.turns: list[Turn] = []
        self.stop: Stop | None = None
        """Set once the episode takes no more replies. A driver sets it to "context" when the policy has no room."""
        self.outcome: Grade | Fault | None = None
        self.fitted_limits: dict[str, Any] = {}
        """The limits that the environment changed to fit its task."""
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._deadline: asyncio.Timeout | None = None

    async def __aenter__(self) -> Self:
        await self.env.__aenter__()
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.env.__aexit__(*details)

    @property
    def limits(self) -> Limits:
        return self.env.settings.limits

    async def start(self) -> list[Message]:
        given = self.limits
        with self.timing("reset"):
            self.opening = with_system_prompt(await self.env.reset(), self._system_prompt)
        if self.env.opening_brief is not None:
            self.opening_brief = with_system_prompt(self.env.opening_brief, self._system_prompt)
        self.fitted_limits = {key: value for key, value in self.limits if value != getattr(given, key)}
        return self.opening

    async def step(self, reply: Reply) -> Step:
        """Carry a reply out. Only the time spent here is charged to the agent."""
        left_s = self.limits.episode_timeout_s - self._seconds["step"]
        try:
            with self.timing("step"):
                async with asyncio.timeout(left_s) as self._deadline:
                    step = await self.env.step(reply.text)
        except TimeoutError as error:
            if not (isinstance(error, OutOfTime) or (self._deadline and self._deadline.expired())):
                raise
            step, self.stop = Step(done=True), "timeout"
        finally:
            self._deadline = None
        self.turns.append(Turn(reply=reply, step=step))
        if not self.stop and (step.wrecked or step.done or len(self.turns) == self.limits.max_turns):
            self.stop = "wrecked" if step.wrecked else "done" if step.done else "max_turns"
        return step

    def interrupt(self) -> None:
        """A step that is still running has run out of time."""
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(0)

    async def grade(self) -> Grade:
        """An episode is graded whatever stopped it."""
        self.stop = self.stop or "done"
        with self.timing("grade"):
            self.outcome = grade = await self.env.grade()
        if self._shape:
            graded, self.outcome = self.episode(), None
            self.outcome = grade = await self._shape(graded)
        return grade

    def fail(self, error: FaultError | TaskError) -> None:
        """End the episode with no reward, for a failure that is not the agent's."""
        cause = error.cause if isinstance(error, TaskError) else None
        self.stop, self.outcome = "fault", Fault(error=str(error), retry=isinstance(error, FaultError), cause=cause)

    def episode(self) -> Episode:
        """The record of an episode that has been graded, or has failed."""
        assert self.stop and self.outcome
        return Episode(
            task=self.env.task,
            opening=tuple(self.opening),
            turns=tuple(self.turns),
            stop=self.stop,
            outcome=self.outcome,
            seconds={phase: round(spent, 4) for phase, spent in self._seconds.items()},
        )

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._seconds[phase] += time.perf_counter() - start
