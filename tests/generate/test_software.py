from random import Random

import pytest
from support import check_task, play

from drillyard.core.settings import CheckSettings
from drillyard.worlds.terminal.generator import software
from drillyard.worlds.terminal.generator.inside.schedule import doubtful

SETUPS = software._SETUPS


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "sqlite" else pytest.mark.slow) for name in SETUPS]
)
async def test_each_set_up_is_proven(name):
    verdict = await check_task(
        software.make_task(f"broken-{name}-{1 if name in ('cron', 'package') else 2}", 0), CheckSettings(repeats=1)
    )
    assert verdict.status == "ok", verdict


@pytest.mark.parametrize(
    ("table", "moments"),
    [
        ("PATH=/bin\n# 0 0 * * * old\n16 04 * * Mon-thu,5 me job", []),
        ("16 4 * * 1,2,4,5 me job", ["2027-01-06 4 16 1"]),
        ("16 4 * * * me job", ["2027-01-02 4 16 0", "2027-01-03 4 16 0"]),
        ("16 4 * jan-nov 1-5 me job", ["2027-12-01 4 16 1"]),
        ("16 4 * * 1-5 me job\n@weekly me job", ["2027-01-03 0 0 0"]),
        ("16 4-23/12 * * 1-5 me job", ["2027-01-01 16 16 0"]),
    ],
)
def test_cron_is_tried_where_its_table_departs_from_the_schedule(table, moments):
    assert doubtful(table, 4, 16) == moments


@pytest.mark.slow
@pytest.mark.parametrize("name", ["make", "git"])
async def test_each_fault_shows_in_the_behaviour(name):
    for fault in SETUPS[name](Random(0), "/work").faults:
        assert "It is not so" in (await play(software.make_task(f"broken-{name}-1", 0, fault.name))).grade.evidence, (
            fault.name
        )
