"""Runs many things at once, each at its own pace, and episodes with bounded retries."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from drillyard.core.progress import log
from drillyard.core.protocols import AnyPolicy
from drillyard.core.records import Episode, Fault, Task
from drillyard.core.settings import EnvSettings
from drillyard.rollout.episode import run_episode

T = TypeVar("T")


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[None]], *, jobs: int) -> None:
    """At most `jobs` at a time, drawing from `items` as places free up. The first error cancels the rest."""
    source = iter(items)

    async def worker() -> None:
        for item in source:
            await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(jobs):
                group.create_task(worker())
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__


async def run_with_retries(task: Task, policy: AnyPolicy, settings: EnvSettings, seed: int = 0) -> Episode:
    """The first graded episode, or the last fault."""
    retries = settings.limits.retries
    while True:
        episode = await run_episode(task, policy, settings=settings, seed=seed)
        if not (isinstance(episode.outcome, Fault) and episode.outcome.retry and retries):
            return episode
        log.warning("%s: trying again after a fault: %s", task.id, episode.outcome.error)
        retries -= 1
