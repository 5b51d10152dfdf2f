"""One open episode, with its limits, its clock and the reason why it stopped. They are written here and nowhere else.

`episode.py` drives a session by pulling replies from a policy. A task server, a trainer's step-wise adapter and an
outside agent's gateway drive one by pushing replies in.
"""

import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from drillyard.core.chat import offering, tools_of
from drillyard.core.clock import Timeout
from drillyard.core.errors import FaultError, OutOfTime, TaskError, UsageError
from drillyard.core.protocols import Env, Policy
from drillyard.core.records import AgentExit, Episode, Fault, Grade, Message, Reply, Step, Stop, Turn
from drillyard.core.settings import Limits
from drillyard.core.text import split_reasoning
from drillyard.core.tools import ToolEnv
from drillyard.rollout.history import shared_length, with_system_prompt
from drillyard.worlds.registry import part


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
        self.agent: AgentExit | None = None
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._tokens = 0
        self._recorded: list[Message] = []
        self._deadline: Timeout | None = None
        self._charged_s = 0.0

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
            self.opening = self._as_shown(await self.env.reset())
        if self.env.opening_brief is not None:
            self.opening_brief = self._as_shown(self.env.opening_brief)
        self.fitted_limits = {key: value for key, value in self.limits if value != getattr(given, key)}
        return self.opening

    async def ask(self, policy: Policy, prompt: Sequence[Message], max_tokens: int | None = None) -> Reply:
        """The policy's reply, within the limits. The time that it takes is not charged to the agent."""
        limits, previous = self.limits, self.turns[-1].reply if self.turns else None
        max_tokens = min(max_tokens or limits.max_tokens, limits.max_tokens)
        try:
            with self.timing("policy"):
                async with Timeout(limits.reply_timeout_s):
                    return await policy.reply(prompt, max_tokens=max_tokens, previous=previous)
        except TimeoutError:
            raise FaultError(f"The model gave no reply in {limits.reply_timeout_s:g} s.") from None

    async def step(self, reply: Reply) -> Step:
        """Carry a reply out. Only the time spent here is charged to the agent."""
        left_s = self.limits.episode_timeout_s - self._charged_s
        self._deadline = deadline = Timeout(math.inf if self.env.keeps_time else left_s, self.env.core_wait_s)
        try:
            with self.timing("step"):
                async with deadline:
                    step = await self._carry_out(reply)
        except TimeoutError as error:
            if not (isinstance(error, OutOfTime) or deadline.expired()):
                raise
            step, self.stop = Step(done=True), "timeout"
        finally:
            self._deadline, self._charged_s = None, self._charged_s + deadline.spent_s
        self._add(reply, step)
        if not self.stop:
            self.stop = "wrecked" if step.wrecked else "done" if step.done else self.limit_reached(len(self.turns))
        return step

    def record(self, prompt: Sequence[Message], reply: Reply) -> None:
        """Note a turn that an outside agent carries out itself. What its prompt adds is what the last turn observed."""
        if self.turns:
            kept, last = shared_length(self._recorded, prompt), self.turns.pop()
            seen = {"observation": tuple(prompt[kept:]), "keeps": kept if kept < len(self._recorded) else None}
            self.turns.append(Turn(reply=last.reply, step=last.step.model_copy(update=seen)))
        else:
            self.opening = list(prompt)
        self._recorded = [*prompt, reply.message]
        calls = "\n".join(f"{call.name} {call.arguments}" for call in reply.tool_calls)
        self._add(reply, Step(action=calls or split_reasoning(reply.text)[1].strip()))

    def limit_reached(self, turns: int) -> Stop | None:
        if self.limits.max_turns and turns >= self.limits.max_turns:
            return "max_turns"
        return "tokens" if self.limits.episode_tokens and self._tokens >= self.limits.episode_tokens else None

    def _add(self, reply: Reply, step: Step) -> None:
        if reply.tokens and self.turns:
            reply = reply.model_copy(update={"tokens": reply.tokens.after(self.turns[-1].reply.tokens)})
        self.turns.append(Turn(reply=reply, step=step))
        self._tokens += (reply.prompt_tokens or 0) + (reply.completion_tokens or 0)

    def _as_shown(self, opening: Sequence[Message]) -> list[Message]:
        env, opening = self.env, with_system_prompt(opening, self._system_prompt)
        if env.settings.protocol == "text":
            return opening
        if not (isinstance(env, ToolEnv) and (env.tools or tools_of(opening))):
            raise UsageError(f"The environment of {env.task.id} offers no tools. Leave out --protocol tools.")
        return offering(env.tools, opening)

    async def _carry_out(self, reply: Reply) -> Step:
        if self.env.settings.protocol == "tools" and isinstance(self.env, ToolEnv):
            return await self.env.step_calls(reply)
        return await self.env.step("" if reply.may_be_reasoning else reply.text)

    def interrupt(self) -> None:
        """A step that is still running has run out of time."""
        if self._deadline:
            self._deadline.allow(0)

    async def grade(self) -> Grade:
        """An episode is graded whatever stopped it."""
        self.stop = self.stop or "done"
        with self.timing("grade"):
            self.outcome = grade = await self.env.grade()
        if (look := part(self.env.task, lambda world: world.suspicions)) and (signs := [*look(self.episode())]):
            self.outcome = grade = grade.model_copy(update={"info": {**grade.info, "suspicious": signs}})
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
            agent=self.agent,
            seconds={phase: round(spent, 4) for phase, spent in self.seconds.items()},
        )

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[phase] += time.perf_counter() - start
