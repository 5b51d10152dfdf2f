"""The interfaces that the episode loop joins: an environment, the world it belongs to, and a policy."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self, runtime_checkable

from pydantic import JsonValue

from drillyard.core.records import Grade, Message, Reply, Step, Task, Verdict
from drillyard.core.settings import EnvSettings
from drillyard.core.shared import Shared


class Env(ABC):
    """One episode of one task, used with `async with`. It deals in text and knows nothing of tokens.

    Raise FaultError when something that is not the agent's doing fails, and TaskError when the task is broken.
    """

    opening_brief: Sequence[Message] | None = None
    """`reset` may set this. It stands in for the opening messages once a newer observation has arrived."""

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

    def solution(self) -> AsyncIterator[str] | None:
        """The reference solution's replies, or None if there is none. Each is asked for after the step before it."""
        return None

    def give_up(self) -> str:
        """The reply that does nothing, and ends the episode if a reply can."""
        return ""

    def spell_out(self, typed: str) -> str:
        """The reply that a person means by typing this in `play`, where tags and JSON would be a chore."""
        return typed


@dataclass(frozen=True)
class Unreadable:
    """A task that could not be loaded. It is reported and does not stop the others."""

    id: str
    reason: str


@dataclass(frozen=True)
class World:
    """What drillyard needs to know about one environment name. Packages offer theirs under `drillyard.worlds`."""

    env: Callable[[Task, EnvSettings], Env]
    load: Callable[[Path, str | None], Iterable[Task | Unreadable] | None]
    """Given a path and a split name: the tasks there, or None if the path is not in this world's format."""
    max_turns: int = 16
    audit: Callable[[Task, EnvSettings], Awaitable[Verdict | None]] | None = None
    """Like `probes`, which replaces it, but without what the job's episodes share."""
    columns: Callable[[Task], Mapping[str, JsonValue]] | None = None
    """What a task's row in an exported table holds besides the columns that every world has."""
    probes: Callable[[Task, EnvSettings, Shared], Awaitable[Verdict | None]] | None = None
    """Looks for wrong results that pass. `check` calls it once the reference passes and doing nothing fails."""
    pack: Callable[[Task], Task] | None = None
    """Given a task whose `folder` is set: a copy that holds its files, to send to another machine."""
    warnings: Callable[[Task], Iterable[str]] | None = None
    """What `check` tells a task's author without running anything."""
    is_benchmark: Callable[[Task], bool] | None = None
    """Whether the task carries a mark, such as a canary, that asks to keep it out of training."""


class Policy(Protocol):
    async def reply(self, prompt: Sequence[Message], *, max_tokens: int, previous: Reply | None) -> Reply:
        """Answer the prompt. `previous` is this episode's last reply. May raise ContextOverflow or FaultError."""


@runtime_checkable
class EpisodePolicy(Protocol):
    """A policy with state of its own for each episode: a random stream, a place in a batch, the reference solution."""

    def episode(self, env: Env, seed: int) -> AbstractContextManager[Policy]: ...


AnyPolicy = Policy | EpisodePolicy
