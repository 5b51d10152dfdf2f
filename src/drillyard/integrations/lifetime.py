"""For adapters that another program creates and never closes: a runner that closes when their event loop ends."""

import asyncio

from drillyard.rollout.runners import Runner

_runners: dict[asyncio.AbstractEventLoop, tuple[Runner, asyncio.Task[None]]] = {}


async def loop_runner() -> Runner:
    """A task holds the runner, since a loop that ends cancels its tasks before it finalises anything else."""
    if (loop := asyncio.get_running_loop()) not in _runners:
        runner = Runner()
        _runners[loop] = runner, loop.create_task(_hold(runner))
        await asyncio.sleep(0)  # a task that is cancelled before it has started closes nothing
    return _runners[loop][0]


async def _hold(runner: Runner) -> None:
    async with runner:
        try:
            await asyncio.Event().wait()
        finally:
            del _runners[asyncio.get_running_loop()]
