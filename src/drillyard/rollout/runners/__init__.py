"""Where episodes run: in this process, in workers on this host, on a Ray cluster or on task servers."""

import os
import sys
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from drillyard.core.errors import FaultError, UsageError
from drillyard.core.progress import log
from drillyard.core.protocols import AnyPolicy, Env
from drillyard.core.records import Episode, Fault, Task, Verdict
from drillyard.core.settings import EnvSettings, Limits, ModelSettings
from drillyard.core.shared import Shared
from drillyard.policies.choose import is_local, open_policy
from drillyard.rollout.episode import play
from drillyard.rollout.options import check_options
from drillyard.rollout.rewards import Rewards
from drillyard.rollout.runners.here import Here
from drillyard.rollout.runners.worker_env import OnWorkers
from drillyard.rollout.session import Session
from drillyard.worlds.registry import known_worlds, world

if TYPE_CHECKING:
    from drillyard.rollout.runners.processes import Processes

T = TypeVar("T")
_CORES_PER_WORKER = 3


class Place(Protocol):
    def env(self, task: Task, settings: EnvSettings) -> Env:
        """The task's environment, or one that stands for it here. It acquires nothing until it is reset."""

    async def probe(self, task: Task, settings: EnvSettings) -> Verdict | None:
        """What the world's own probes find, for `check`."""


class Runner:
    """Runs a job's episodes, and owns all that they share. Used with `async with`, on one event loop.

    A task from a server runs there. Any other runs on the Ray cluster that the settings name, or else on
    this host.
    """

    def __init__(self) -> None:
        self.shared = Shared()
        self._workers: Processes | None = None
        self._portable_policy: AnyPolicy | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.shared.__aexit__()

    def place(self, task: Task, settings: EnvSettings) -> Place:
        if task.servers:
            from drillyard.rollout.runners.server.env import Servers

            return self.shared.get(Servers)
        if settings.ray:
            from drillyard.rollout.runners.ray.pool import Clusters

            return OnWorkers(partial(self.shared.get(Clusters).pool, settings.ray))
        if (workers := self._workers) and _is_portable(task.env):
            return OnWorkers(lambda: workers)
        return Here(self.shared)

    def use_workers(self, envs: Iterable[str], settings: EnvSettings) -> None:
        """Let as many processes as the settings ask for share the work of these environments."""
        count = _usable_cores() // _CORES_PER_WORKER if settings.workers is None else settings.workers
        if settings.ray or settings.agent_command or not any(map(_is_portable, envs)):
            if settings.workers:
                raise UsageError("Ray, an outside agent and these tasks' worlds use no --workers. Leave it out.")
        elif settings.workers or count > 1:
            from drillyard.rollout.runners.processes import Processes

            self._workers = workers = self.shared.get(Processes)
            workers.count = count

    async def spread(self, env: str, job: Callable[..., Awaitable[T]], *args: object) -> T:
        """`job(runner, *args)`, on a worker if `env` has some. All of these and the result must then be picklable."""
        if not (self._workers and _is_portable(env)):
            return await job(self, *args)
        result: T = await self._workers.run("", job, *args)
        return result

    def whole_episode_workers(self, envs: Iterable[str], settings: EnvSettings) -> int:
        """How many workers may run all of such an episode. A reward function may keep state, so it has one copy."""
        return self._workers.count if self._workers and not settings.reward and all(map(_is_portable, envs)) else 0

    async def open_policy(self, settings: ModelSettings, *, must_answer: bool = True) -> AnyPolicy:
        """The job's policy. If a worker can open it too, from each episode's settings, the worker plays all of that."""
        policy = await self.shared.resources.enter_async_context(open_policy(settings, must_answer=must_answer))
        self._portable_policy = None if is_local(settings) else policy
        return policy

    def session(self, task: Task, settings: EnvSettings) -> Session:
        shape = partial(self.shared.get(Rewards).shape, functions=settings.reward) if settings.reward else None
        return Session(self.place(task, settings).env(task, settings), settings.system_prompt, shape)

    def check(self, tasks: Iterable[Task], settings: EnvSettings) -> None:
        """Raises UsageError for a setting that is wrong, or that nothing would read. Call it before any episode."""
        check_options(envs := {task.env for task in tasks}, settings)
        self.use_workers(envs, settings)
        for function in settings.reward:
            self.shared.get(Rewards).load(function)

    async def attempt(self, task: Task, policy: AnyPolicy, settings: EnvSettings, seed: int = 0) -> Episode:
        """One episode. A runner for an outside harness, which sets up and grades by itself, replaces this."""
        if not (self._workers and policy is self._portable_policy and self.whole_episode_workers([task.env], settings)):
            return await play(self.session(task, settings), policy, seed)
        try:
            episode: Episode = await self._workers.run(task.digest, _attempt_on_worker, task, settings, seed)
        except FaultError as error:
            return Episode(task=task, stop="fault", outcome=Fault(error=str(error)))
        return episode

    async def run(self, task: Task, policy: AnyPolicy, settings: EnvSettings, seed: int = 0) -> Episode:
        """The first graded episode, or the last fault once the retries are used up."""
        retries = settings.limits.retries
        while True:
            episode = await self.attempt(task, policy, settings, seed)
            if not (isinstance(episode.outcome, Fault) and episode.outcome.retry and retries):
                return episode
            log.warning("%s: trying again after a fault: %s", task.id, episode.outcome.error)
            retries -= 1


async def _attempt_on_worker(runner: Runner, task: Task, settings: Any, seed: int) -> Episode:
    policy = await runner.shared.once(ModelSettings, lambda: runner.open_policy(settings, must_answer=False))
    return await runner.attempt(task, policy, settings, seed)


def _is_portable(env: str) -> bool:
    return env in known_worlds() and world(env).portable


def _usable_cores() -> int:
    """0 where there are no sandboxes to keep workers busy."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else 0


async def run_episode(
    task: Task,
    policy: AnyPolicy,
    limits: Limits | None = None,
    *,
    settings: EnvSettings | None = None,
    seed: int = 0,
    runner: Runner | None = None,
) -> Episode:
    """Run one episode. `limits` replaces those in `settings`. Episodes with one `runner` share their set-up."""
    settings = settings or EnvSettings()
    settings = settings.model_copy(update={"limits": limits}) if limits else settings
    async with Runner() as own:
        return await (runner or own).attempt(task, policy, settings, seed)
