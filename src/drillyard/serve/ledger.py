"""All that the processes of a server share: a cap on episodes with a queue before it, and OpenTinker's counts."""

import asyncio
from collections import Counter, defaultdict
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, cast

from drillyard.core.records import Grade
from drillyard.rollout.runners.calls import Caller, answer_calls
from drillyard.serve.settings import ServeSettings
from drillyard.serve.statistics import Job, Tally

MAX_WAITING = 4096
MAX_JOBS = 1024
"""Beyond this, the oldest job's statistics are dropped."""


class Ledger:
    """A method that gives an answer is async, since a worker has to wait for it."""

    def __init__(self, settings: ServeSettings) -> None:
        self._places, self._queue_timeout_s = asyncio.Semaphore(settings.max_episodes), settings.queue_timeout_s
        self._taken = self._waiting = 0
        self._turns: Counter[int] = Counter()
        self._jobs: defaultdict[int, dict[str, Job]] = defaultdict(dict)

    async def take_place(self) -> bool:
        if self._waiting >= MAX_WAITING:
            return False
        self._waiting += 1
        try:
            async with asyncio.timeout(self._queue_timeout_s):
                await self._places.acquire()
        except TimeoutError:
            return False
        finally:
            self._waiting -= 1
        self._taken += 1
        return True

    def free_place(self) -> None:
        """An episode has its place until its environment has closed."""
        self._taken -= 1
        self._places.release()

    async def catch_up(self) -> None:
        """A worker's calls are taken in order. So once this returns, every worker sees what the earlier ones did."""

    async def places_taken(self) -> int:
        return self._taken

    async def next_in_turn(self, port: int) -> int:
        self._turns[port] += 1
        return self._turns[port] - 1

    def count(self, port: int, job_id: str, turns: int, grade: Grade | None, final_reward: float) -> None:
        jobs = self._jobs[port]
        job = jobs.setdefault(job_id, Job())
        for tally in (job.step, job.cumulative):
            tally.add(turns, grade, final_reward)
        if len(jobs) > MAX_JOBS:
            del jobs[next(iter(jobs))]

    async def jobs(self, port: int) -> list[str]:
        return list(self._jobs[port])

    async def job(self, port: int, job_id: str) -> Job:
        return self._jobs[port].get(job_id, Job())

    async def reset_step(self, port: int, job_id: str) -> None:
        self._jobs[port].get(job_id, Job()).step = Tally()

    async def forget(self, port: int, job_id: str) -> None:
        self._jobs[port].pop(job_id, None)


class _Elsewhere:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def __getattr__(self, name: str) -> Any:
        return partial(self._caller.call if iscoroutinefunction(getattr(Ledger, name)) else self._caller.tell, name)


def ledger_behind(caller: Caller) -> Ledger:
    """For a worker. `keep_for_worker` answers it."""
    return cast(Ledger, _Elsewhere(caller))


async def keep_for_worker(ledger: Ledger, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """However the worker ends, its places are free again."""
    held, has_ended = 0, False

    def free_if_ended() -> None:
        nonlocal held
        while has_ended and held:
            held -= 1
            ledger.free_place()

    async def call(name: str, *args: Any) -> Any:
        nonlocal held
        if name == "free_place":
            if has_ended:
                return None
            held -= 1
        answer = getattr(ledger, name)(*args)
        answer = answer and await answer
        if name == "take_place":
            held += answer
            free_if_ended()
        return answer

    await answer_calls(call, reader, writer)
    has_ended = True
    free_if_ended()
