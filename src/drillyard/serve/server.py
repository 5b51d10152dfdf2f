"""Puts the routes on one or two ports, in this process or in workers. Shutting down closes every environment."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from drillyard.core.errors import UsageError
from drillyard.core.records import Frozen
from drillyard.rollout.runners.server.wire import TOKEN_VARIABLE
from drillyard.rollout.task_sets import TaskSet
from drillyard.serve.app import make_app
from drillyard.serve.catalog import Catalog
from drillyard.serve.gate import is_loopback
from drillyard.serve.listening import answering, listening
from drillyard.serve.pool import Pool
from drillyard.serve.settings import ServeSettings
from drillyard.serve.workers import on_workers


@dataclass(frozen=True)
class Split:
    name: str | None
    tasks: TaskSet


class Addresses(Frozen):
    url: str
    eval_url: str | None = None


@asynccontextmanager
async def serving(
    main: Split, evaluation: Split | None, settings: ServeSettings, token: str | None = None
) -> AsyncIterator[Addresses]:
    if not (token or is_loopback(settings.host)):
        raise UsageError(f"Whoever reaches {settings.host!r} could run commands here. Set {TOKEN_VARIABLE} or --token.")
    pool, catalogs = Pool(settings), _catalogs(main, evaluation, settings)
    tasks = [task for catalog in catalogs for task in catalog.tasks]
    pool.runner.check(tasks, settings)
    workers = pool.runner.whole_episode_workers({task.env for task in tasks}, settings)
    async with AsyncExitStack() as stack:
        ports = (settings.port, settings.eval_port or 0)[: len(catalogs)]
        listeners = [stack.enter_context(listening(settings.host, port, workers or 1)) for port in ports]
        if workers:
            await stack.enter_async_context(on_workers(catalogs, listeners, settings, token))
        else:
            apps = [make_app(catalog, pool, token, port) for port, catalog in enumerate(catalogs)]
            await stack.enter_async_context(answering(apps, [only for (only,) in listeners], pool))
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        urls = [f"http://{host}:{first.getsockname()[1]}" for first, *_ in listeners]
        yield Addresses(url=urls[0], eval_url=urls[-1] if evaluation else None)


async def serve(
    main: Split,
    evaluation: Split | None,
    settings: ServeSettings,
    token: str | None,
    announce: Callable[[Addresses], None],
) -> None:
    """Until SIGINT or SIGTERM."""
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    async with serving(main, evaluation, settings, token) as addresses:
        announce(addresses)
        await stop.wait()


def _catalogs(main: Split, evaluation: Split | None, settings: ServeSettings) -> list[Catalog]:
    """One for each port. Where there are two splits, `train` and `eval` name them too."""
    tasks = main.tasks.readable()
    name = main.name or tasks[0].env
    if not evaluation:
        if settings.eval_port is not None:
            raise UsageError("--eval-port needs tasks to serve. Pass --eval-split or --eval-tasks.")
        return [Catalog(name, {main.name or "": tasks}, settings)]
    first = dict.fromkeys((main.name or "train", "train"), tasks)
    second = dict.fromkeys((evaluation.name or "eval", "eval"), evaluation.tasks.readable())
    if settings.eval_port is not None:
        return [Catalog(name, first, settings), Catalog(evaluation.name or "eval", second, settings)]
    if both := first.keys() & second.keys():
        raise UsageError(f"Both splits would be called {min(both)!r}. Rename one, or pass --eval-port.")
    return [Catalog(name, first | second, settings)]
