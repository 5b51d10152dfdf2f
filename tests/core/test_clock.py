import asyncio
import itertools
import time
from functools import partial

import pytest

from drillyard.core.clock import Timeout


async def test_a_limit_ends_a_wait():
    with pytest.raises(TimeoutError):
        async with Timeout(0.05) as limit:
            await asyncio.sleep(99)
    assert limit.expired() and limit.spent_s >= 0.05


@pytest.mark.parametrize("stall_after_s", [0, 0.2])
async def test_time_in_which_the_loop_is_blocked_is_not_counted(stall_after_s):
    asyncio.get_running_loop().call_later(stall_after_s, time.sleep, 1.2)
    async with Timeout(1) as limit:
        await asyncio.sleep(0.3)
    assert limit.spent_s < 1


@pytest.mark.parametrize("waited_s", [float, partial(next, itertools.count(0, 0.06))], ids=["alone", "crowded"])
async def test_a_loop_that_is_always_late_still_reaches_the_limit(waited_s):
    with pytest.raises(TimeoutError):
        async with Timeout(0.02, waited_s):
            for _ in range(50):
                time.sleep(0.12)
                await asyncio.sleep(0)


async def test_work_that_always_waits_for_a_core_still_reaches_the_limit():
    with pytest.raises(TimeoutError):
        async with Timeout(0.02, waited_s=lambda: 2 * time.monotonic()):
            await asyncio.sleep(30)


async def test_a_limit_can_be_set_anew():
    with pytest.raises(TimeoutError):
        async with Timeout(0.05) as limit:
            limit.allow(99)
            await asyncio.sleep(0.1)
            limit.allow(0)
            was_extended = True
            await asyncio.sleep(99)
    assert was_extended
