import pytest
from support import cli

from drillyard.core.settings import EnvSettings
from drillyard.envs.registry import load_tasks
from drillyard.evaluate.checking import check_task
from drillyard.generate.terminal.family import all_families, make_task


@pytest.mark.parametrize("family", all_families())
async def test_each_family_is_proven_and_varied(family):
    verdict = await check_task(make_task(family, 0), EnvSettings())
    assert verdict.status == "ok", verdict
    assert len({make_task(family, seed).digest for seed in range(20)}) == 20


def test_the_same_seed_gives_the_same_tasks_however_the_run_is_split(tmp_path):
    for folder, counts in (("whole", [5]), ("split", [2, 5])):
        for count in counts:
            done = cli(
                "generate", "terminal", "--num-tasks", count, "--seed", 3, "--out-dir", tmp_path / folder, "--json"
            )
            assert (done.json["generated"], done.json["rejected"]) == (count, 0)
    assert load_tasks(tmp_path / "whole") == load_tasks(tmp_path / "split")
    assert len(load_tasks(tmp_path / "whole").tasks) == 5
