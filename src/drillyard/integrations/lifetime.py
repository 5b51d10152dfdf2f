"""For adapters that another program creates and never closes: a runner that closes when their event loop ends."""

import asyncio
from collections.abc import AsyncIterator

from drillyard.rollout.runners import Runner

_runners: dict[asyncio.AbstractEventLoop, tuple[Runner, AsyncIterator[Runner]]] = {}


async def loop_runner() -> Runner:
    """An event loop finalises the asynchronous generators that it has started, which closes the runner."""
    if (loop := asyncio.get_running_loop()) not in _runners:
        holder = _hold(loop)
        _runners[loop] = await anext(holder), holder
    return _runners[loop][0]


async def _hold(loop: asyncio.AbstractEventLoop) -> AsyncIterator[Runner]:
    try:
        async with Runner() as runner:
            yield runner
    finally:
        del _runners[loop]
