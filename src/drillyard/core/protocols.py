"""The interfaces that the episode loop joins: an environment and a policy."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractContextManager, AsyncExitStack
from typing import Protocol, Self, runtime_checkable

from drillyard.core.records import Grade, Message, Reply, Step, Task
from drillyard.core.settings import EnvSettings
from drillyard.core.shared import Shared


class Env(ABC):
    """One episode of one task, used with `async with`. It deals in text and knows nothing of tokens.

    Raise FaultError when something that is not the agent's doing fails, and TaskError when the task is broken.
    """

    opening_brief: Sequence[Message] | None = None
    """`reset` may set this. It stands in for the opening messages once a newer observation has arrived."""
    keeps_time = False
    """Set where a session elsewhere keeps the episode's clock, so that a delay on the way is not the agent's."""

    def __init__(self, task: Task, settings: EnvSettings) -> None:
        """Acquires nothing; `reset` does. `settings.limits.max_turns` is always set."""
        self.task = task
        self.settings = settings
        self.resources = AsyncExitStack()
        self.shared = Shared()
        """What this episode shares with the others of its job. Its runner puts the job's in place of this one."""
        self.resources.push_async_exit(self.shared)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.resources.aclose()

    @abstractmethod
    async def reset(self) -> list[Message]:
        """Set the task up, entering whatever must be closed into `self.resources`, and return the opening messages.

        It may fit the limits in `self.settings` to the task.
        """

    @abstractmethod
    async def step(self, text: str) -> Step:
        """Carry out one reply. It is cancelled if the episode's time runs out, and `grade` follows."""

    @abstractmethod
    async def grade(self) -> Grade:
        """Called once, however the episode stopped."""

    def core_wait_s(self) -> float:
        """How long the agent's programs have waited for a core that others held. The agent is not charged for it."""
        return 0

    def solution(self) -> AsyncIterator[str] | None:
        """The reference solution's replies, or None if there is none. Each is asked for after the step before it."""
        return None

    def give_up(self) -> str:
        """The reply that does nothing, and ends the episode if a reply can."""
        return ""

    def spell_out(self, typed: str) -> str:
        """The reply that a person means by typing this in `play`, where tags and JSON would be a chore."""
        return typed


class Policy(Protocol):
    async def reply(self, prompt: Sequence[Message], *, max_tokens: int, previous: Reply | None) -> Reply:
        """Answer the prompt. `previous` is this episode's last reply. May raise ContextOverflow or FaultError."""


@runtime_checkable
class EpisodePolicy(Protocol):
    """A policy with state of its own for each episode: a random stream, a place in a batch, the reference solution."""

    def episode(self, env: Env, seed: int) -> AbstractContextManager[Policy]: ...


AnyPolicy = Policy | EpisodePolicy
