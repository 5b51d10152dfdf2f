"""Wrong solutions that generated tasks once paid, and right ones that they refused."""

import tomllib
from functools import cache
from pathlib import Path

import pytest

from drillyard.core.settings import EnvSettings
from drillyard.policies.scripted import Script
from drillyard.worlds.terminal import protocol
from drillyard.worlds.terminal.generator import GENERATOR
from drillyard.worlds.terminal.spec import SOLUTION, Spec

CASES = tomllib.loads(Path(__file__).with_name("rewards.toml").read_text())["case"]
QUICK = ("fix-python-bug", "git-merge-conflict", "make-executable", "start-worker")  # the rest are slow tests


@cache
def task_of(id):
    family, _, seed = id.rpartition("-")
    return GENERATOR.make(family, int(seed, 16))


def param(case):
    family = case["task"].rpartition("-")[0]
    return pytest.param(case, id=f"{family}: {case['does']}", marks=() if family in QUICK else pytest.mark.slow)


@pytest.mark.parametrize("case", [param(case) for case in CASES if case.get("was_misjudged", "review" not in case)])
async def test_a_solution_gets_its_right_score(case, runner):
    task = task_of(case["task"])
    script = case["script"].replace("REF", f"{{\n{Spec.from_task(task).text(SOLUTION)}\ncd /work; }}")
    episode = await runner.run(task, Script(protocol.command_reply(f"(\n{script}\n)")), EnvSettings())
    printed = episode.turns[0].step.observation[0].text
    assert episode.grade.reward == case["score"], f"{episode.grade.evidence}\n{printed[-600:]}"
