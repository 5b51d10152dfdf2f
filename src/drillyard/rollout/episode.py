"""The only agent loop. An episode is graded whatever stopped it, unless a failure of ours made it a Fault."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from drillyard.core.errors import ContextOverflow, FaultError, TaskError
from drillyard.core.protocols import AnyPolicy, Env, EpisodePolicy, Policy
from drillyard.core.records import Episode, Fault, Grade, Message, Reply, Step, Stop, Task, Turn
from drillyard.core.settings import EnvSettings, Limits
from drillyard.envs.cluster.env import place_env
from drillyard.rollout.history import prompt_of


class Harness(ABC):
    """Mixed into settings under which an outside program sets episodes up and grades them, around `run_in`."""

    @abstractmethod
    async def run_episode(self, task: Task, policy: AnyPolicy, seed: int) -> Episode: ...


async def run_episode(
    task: Task, policy: AnyPolicy, limits: Limits | None = None, *, settings: EnvSettings | None = None, seed: int = 0
) -> Episode:
    """Run one episode. `limits`, if given, replaces those in `settings`."""
    settings = settings or EnvSettings()
    settings = settings.model_copy(update={"limits": limits}) if limits else settings
    if isinstance(settings, Harness):
        return await settings.run_episode(task, policy, seed)
    return await run_in(place_env(task, settings), policy, seed, [])


async def run_in(env: Env, policy: AnyPolicy, seed: int, turns: list[Turn]) -> Episode:
    """Open `env`, play it and close it. `turns` fills as they end, so a caller that is cancelled still has them."""
    clock = _Clock()
    opening: list[Message] = []
    outcome: Grade | Fault
    try:
        async with env:
            with ExitStack() as seat:
                actor = seat.enter_context(policy.episode(env, seed)) if isinstance(policy, EpisodePolicy) else policy
                with clock.phase("reset"):
                    opening = await env.reset()
                stop = await _play(env, actor, opening, turns, clock)
            with clock.phase("grade"):
                outcome = await env.grade()
    except (FaultError, TaskError) as error:
        cause = error.cause if isinstance(error, TaskError) else None
        stop, outcome = "fault", Fault(error=str(error), retry=isinstance(error, FaultError), cause=cause)
    seconds = {name: round(value, 4) for name, value in clock.seconds.items()}
    return Episode(
        task=env.task, opening=tuple(opening), turns=tuple(turns), stop=stop, outcome=outcome, seconds=seconds
    )


async def _play(env: Env, policy: Policy, opening: list[Message], turns: list[Turn], clock: "_Clock") -> Stop:
    limits = env.settings.limits
    for _ in range(limits.max_turns or 0):
        try:
            with clock.phase("policy"):
                reply = await _ask(env, policy, opening, turns)
        except ContextOverflow:
            return "context"
        try:
            with clock.phase("step"):
                async with asyncio.timeout(limits.episode_timeout_s - clock.seconds["step"]) as budget:
                    step = await env.step(reply.text)
        except TimeoutError:
            if not budget.expired():
                raise
            turns.append(Turn(reply=reply, step=Step(done=True)))
            return "timeout"
        turns.append(Turn(reply=reply, step=step))
        if step.done or step.wrecked:
            return "wrecked" if step.wrecked else "done"
    return "max_turns"


async def _ask(env: Env, policy: Policy, opening: Sequence[Message], turns: Sequence[Turn]) -> Reply:
    """History is trimmed before the policy replies, so what is trained on is what it saw. The opening always stays."""
    limits = env.settings.limits
    shown = turns[-limits.history_turns :] if limits.history_turns else turns
    while True:
        prompt = prompt_of(opening, env.opening_brief, shown, keep_reasoning=limits.keep_reasoning)
        try:
            async with asyncio.timeout(limits.reply_timeout_s):
                previous = turns[-1].reply if turns else None
                return await policy.reply(prompt, max_tokens=limits.max_tokens, previous=previous)
        except TimeoutError:
            raise FaultError(f"The model gave no reply in {limits.reply_timeout_s:g} s.") from None
        except ContextOverflow as error:
            if not turns:
                raise TaskError(f"The task alone does not fit the model's context. {error}") from None
            if not limits.trim_history or len(shown) == 1:
                raise
            shown = shown[1:]


class _Clock:
    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[name] += time.perf_counter() - start
