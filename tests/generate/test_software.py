from random import Random

import pytest
from support import check_task, play

from drillyard.core.settings import CheckSettings
from drillyard.worlds.terminal.generator import software

SETUPS = software._SETUPS


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "sqlite" else pytest.mark.slow) for name in SETUPS]
)
async def test_each_set_up_is_proven(name):
    verdict = await check_task(
        software.make_task(f"broken-{name}-{1 if name in ('cron', 'package') else 2}", 0), CheckSettings(repeats=1)
    )
    assert verdict.status == "ok", verdict


@pytest.mark.slow
@pytest.mark.parametrize("name", ["make", "git"])
async def test_each_fault_shows_in_the_behaviour(name):
    for fault in SETUPS[name](Random(0), "/work").faults:
        assert "It is not so" in (await play(software.make_task(f"broken-{name}-1", 0, fault.name))).grade.evidence, (
            fault.name
        )
