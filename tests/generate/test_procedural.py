import hashlib
import json

import pytest
from support import check_task, cli, play

from drillyard.core.errors import UsageError
from drillyard.core.generation import GenerateSettings
from drillyard.core.settings import CheckSettings
from drillyard.rollout.task_sets import load_tasks
from drillyard.worlds.registry import generating, problem_of
from drillyard.worlds.terminal import reference
from drillyard.worlds.terminal.generator.family import all_families, make_task
from drillyard.worlds.terminal.spec import Spec

QUICK = (
    "copy-file",
    "csv-totals",
    "git-revert",
    "sqlite-import",
    "stale-lock",
    "ticket-queue",
)  # the rest are slow tests
MEASURED = ("copy-file", "delete-file", "make-file", "make-folder", "rename-file", "write-word")


@pytest.mark.parametrize(
    "family", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in all_families()]
)
async def test_each_family_is_proven(family):
    verdict = await check_task(make_task(family, 0), CheckSettings(repeats=1))
    assert verdict.status == "ok", verdict


@pytest.mark.parametrize("family", all_families())
def test_each_family_varies_and_is_solved_a_step_a_turn(family):
    tasks = [make_task(family, seed) for seed in range(8)]
    assert len(set(map(problem_of, tasks))) == 8
    for spec in map(Spec.from_task, tasks):
        steps = reference.commands(spec, max_turns=15)
        assert len(steps) == spec.text("solution/solve.sh").count("# step\n")
        assert len(steps) >= 10 or all_families()[family].category != "composed"


def test_the_families_that_carry_learning_figures_stay_as_they_were():
    specs = [Spec.from_task(make_task(name, seed)) for name in MEASURED for seed in range(20)]
    texts = [{path: spec.text(path) for path in spec.files if not path.startswith("tests/")} for spec in specs]
    assert hashlib.sha256(json.dumps(texts, sort_keys=True).encode()).hexdigest()[:16] == "eb90850d4a1ec6ec"


@pytest.mark.parametrize("damage", ["echo more >> NOTES.txt", "echo more | tee -a $(find . -name STATUS)"])
async def test_collateral_damage_fails(damage):
    task = make_task("switch-symlink", 0)
    steps = reference.commands(Spec.from_task(task), 16)
    assert (await play(task, *steps)).passed and not (await play(task, *steps, damage)).passed


def test_tasks_are_chosen_by_family_and_difficulty():
    supply = generating("terminal")[1].supply(GenerateSettings(difficulties=["hard"]))
    assert {supply(index).labels["difficulty"] for index in range(10)} == {"hard"}
    with pytest.raises(UsageError, match="None of these families is hard"):
        generating("terminal")[1].supply(GenerateSettings(difficulties=["hard"], families=["copy-file"]))
    with pytest.raises(UsageError, match="Did you mean 'medium'"):
        generating("terminal")[1].supply(GenerateSettings(difficulties=["medum"]))


def test_the_same_seed_gives_the_same_tasks_however_the_run_is_split(tmp_path):
    for folder, counts in (("whole", [4]), ("split", [2, 4])):
        for count in counts:
            flags = ["--num-tasks", count, "--seed", 3, "--difficulty", "easy", "--out-dir", tmp_path / folder]
            done = cli("generate", "terminal", *flags, "--json")
            assert (done.json["generated"], done.json["rejected"]) == (count, 0)
    assert load_tasks(tmp_path / "whole") == load_tasks(tmp_path / "split")
    assert len(load_tasks(tmp_path / "whole").tasks) == 4
