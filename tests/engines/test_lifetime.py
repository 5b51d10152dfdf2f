import asyncio
from contextlib import asynccontextmanager

from drillyard.integrations.lifetime import loop_runner


def test_what_a_loop_shares_is_closed_cleanly_when_it_ends(caplog):
    closed = []

    @asynccontextmanager
    async def policy(number):
        try:
            yield
        finally:
            await asyncio.sleep(0)
            closed.append(number)

    async def job():
        runner = await loop_runner()
        for number in range(3):
            await runner.shared.resources.enter_async_context(policy(number))
        assert runner is await loop_runner()
        return runner

    assert asyncio.run(job()) is not asyncio.run(job())
    assert closed == [2, 1, 0] * 2 and not caplog.text
