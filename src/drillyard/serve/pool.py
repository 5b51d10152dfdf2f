"""The live episodes of one process of a server, and whether another could start."""

import asyncio
import time
from collections.abc import Sequence

from fastapi import HTTPException

from drillyard.core.errors import DrillyardError, TaskError
from drillyard.core.records import Grade, Task
from drillyard.rollout.runners import Runner
from drillyard.serve.ledger import Ledger
from drillyard.serve.live import GONE, LiveEpisode
from drillyard.serve.settings import ServeSettings

_MAX_LATE_GRADES = 1024
_CLOSING = "The server is shutting down."
_FRESH_S, _PROBE_WAIT_S = 2, 30


class Pool:
    def __init__(self, settings: ServeSettings, ledger: Ledger | None = None, prefix: str = "") -> None:
        """The ids of its episodes start with `prefix`."""
        self.settings, self.ledger, self._prefix = settings, ledger or Ledger(settings), prefix
        self.runner = Runner()
        self._episodes: dict[str, LiveEpisode] = {}
        self._late_grades: dict[str, Grade] = {}
        self.closing = False

    def get(self, episode_id: str) -> LiveEpisode:
        if (episode := self._episodes.get(episode_id)) is None or episode.over:
            raise HTTPException(404, GONE)
        return episode

    async def start(
        self, task: Task, max_turns: int | None = None, timeout_s: float | None = None, protocol: str | None = None
    ) -> LiveEpisode:
        """A client may lower the server's limits. Its time replaces the task's own, as it would on its machine."""
        settings, limits = self.settings, self.settings.limits
        settings = settings.model_copy(update={"protocol": protocol}) if protocol else settings
        if timeout_s:
            most_s = limits.episode_timeout_s if limits.is_given("episode_timeout_s") else settings.sandbox.max_time_s
            settings = settings.with_limits(episode_timeout_s=min(timeout_s, most_s))
        session = self.runner.session(task, settings)
        if max_turns and max_turns < (session.limits.max_turns or 0):
            session = self.runner.session(task, settings.with_limits(max_turns=max_turns))
        await self._take_place()
        episode = LiveEpisode(session, self.settings.idle_timeout_s, self._prefix)
        self._episodes[episode.id] = episode
        episode.owner.add_done_callback(lambda _: self._forget(episode.id))
        await episode.start()
        return episode

    async def grade(self, episode_id: str) -> Grade:
        """A client whose clock ran out together with ours has hung up on its step, and may still ask for the grade."""
        live = self._episodes.get(episode_id)
        late = live.late_grade if live else self._late_grades.get(episode_id)
        return late or await self.get(episode_id).finish()

    async def close(self) -> None:
        self.closing = True
        await end(*self._episodes.values())
        await self.runner.__aexit__()

    async def _take_place(self) -> None:
        if not await self.ledger.take_place():
            full = f"All {self.settings.max_episodes} places are taken. Try again, or raise --max-episodes."
            raise HTTPException(429, full, {"Retry-After": "1"})
        if self.closing:
            self.ledger.free_place()
            raise HTTPException(503, _CLOSING)

    def _forget(self, episode_id: str) -> None:
        if grade := self._episodes.pop(episode_id).late_grade:
            self._late_grades[episode_id] = grade
            if len(self._late_grades) > _MAX_LATE_GRADES:
                del self._late_grades[next(iter(self._late_grades))]
        self.ledger.free_place()


async def end(*episodes: LiveEpisode) -> None:
    """Returns once their environments have closed."""
    for episode in episodes:
        episode.cancel()
    if episodes:
        await asyncio.wait([episode.owner for episode in episodes])


class Health:
    """Finds out whether an episode can start by starting one. Callers share a probe, and for a moment its result."""

    def __init__(self, pool: Pool, tasks: Sequence[Task]) -> None:
        self._pool, self._tasks = pool, tasks
        self._next_task = 0
        self._probe: asyncio.Task[str | None] | None = None
        self._probed_at = 0.0

    async def obstacle(self) -> str | None:
        """Why no episode can start now, or None if one can."""
        if self._pool.closing:
            return _CLOSING
        is_full = await self._pool.ledger.places_taken() >= self._pool.settings.max_episodes
        if not self._probe or self._probe.done():
            if is_full:
                return "Every place is taken."
            if not self._probe or time.monotonic() - self._probed_at > _FRESH_S:
                self._probe = asyncio.create_task(self._try_an_episode())
        probe = self._probe
        await asyncio.wait([probe], timeout=_PROBE_WAIT_S)
        return probe.result() if probe.done() else "A trial episode is still starting. Its image may be building."

    async def _try_an_episode(self) -> str | None:
        reason = None
        try:
            for _ in self._tasks:
                try:
                    episode = await self._pool.start(self._tasks[self._next_task])
                except TaskError as error:  # one broken task says nothing about the rest
                    reason, self._next_task = f"No task starts. {error}", (self._next_task + 1) % len(self._tasks)
                else:
                    await end(episode)
                    return None
        except DrillyardError as error:
            reason = str(error)
        except HTTPException as error:
            reason = error.detail
        finally:
            self._probed_at = time.monotonic()
        return reason
