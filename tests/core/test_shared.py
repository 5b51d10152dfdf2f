import asyncio

import pytest

from drillyard.core.errors import FaultError, TaskError
from drillyard.core.shared import Shared


class Pool:
    closed = False

    async def aclose(self):
        self.closed = True


async def test_each_job_has_its_own_instance_and_closes_it():
    async with Shared() as one, Shared() as other:
        pool = one.get(Pool)
        assert pool is one.get(Pool) and pool is not other.get(Pool) and not pool.closed
    assert pool.closed


@pytest.mark.parametrize(("error", "calls"), [(None, 1), (TaskError("broken"), 1), (FaultError("down"), 3)])
async def test_a_result_or_a_broken_task_is_made_once_and_a_fault_is_tried_again(error, calls):
    made = []

    async def make():
        made.append(await asyncio.sleep(0))
        if error:
            raise error
        return 7

    shared = Shared()
    results = await asyncio.gather(*(shared.once("key", make) for _ in range(3)), return_exceptions=True)
    assert results == [error or 7] * 3 and len(made) == calls
