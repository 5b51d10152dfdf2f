"""A world of another package, written with public names alone. tests/install installs it for real."""

import os

import pytest
from support import EXAMPLES, cli

import drillyard
from drillyard.worlds import registry


@pytest.fixture
def installed(tmp_path):
    (info := tmp_path / "guessing-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: guessing\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[drillyard.worlds]\nguessing = guessing_world:WORLD\n")
    paths = f"{tmp_path}:{EXAMPLES / 'guessing-world'}:{os.environ.get('PYTHONPATH', '')}"
    return {"env": {**os.environ, "PYTHONPATH": paths}, "cwd": tmp_path}


def test_it_is_generated_exported_and_probed(installed, tmp_path):
    assert (
        cli("generate", "guessing", "--num-tasks", 3, "--out-dir", "made", "--json", **installed).json["generated"] == 3
    )
    assert cli("export", "made", "--format", "secrets", "--out-dir", "out", "--json", **installed).json["exported"] == 3
    (tmp_path / "out/more.secrets").write_text("50\nfifty\n")
    report = cli("check", "out", "--json", code=1, **installed).json
    assert len(report["tasks"]) == 5 and report["causes"] == {"weak tests": 1, "unreadable": 1}


class Greeter(drillyard.Env):
    async def reset(self):
        self.sandbox = await drillyard.open_sandbox(
            self, "FROM drillyard/base\nCOPY name /", {"name": drillyard.File(b"Ada")}
        )
        return [drillyard.Message.of("user", "Copy /name to /copy.")]

    async def step(self, text):
        await self.sandbox.exec(["sh", "-c", text], timeout_s=30)
        return drillyard.Step(done=True)

    async def grade(self):
        passed = not (await self.sandbox.exec(["cmp", "/name", "/copy"], timeout_s=30)).code
        return drillyard.Grade(passed=passed, reward=float(passed))

    async def solution(self):
        yield "cp /name /copy"


def test_it_gets_a_sandbox(monkeypatch):
    monkeypatch.setattr(registry, "world", lambda name: drillyard.World(Greeter, lambda path, split: None))
    report = drillyard.evaluate_model([drillyard.Task(id="t", env="greeter", spec={})], model="oracle", num_solutions=2)
    assert report["passed"] == 2


def test_two_evaluations_in_one_process_share_nothing(monkeypatch):
    seen = []

    class Sharing(Greeter):
        async def reset(self):
            seen.append(self.shared.get(list))
            return await super().reset()

    monkeypatch.setattr(registry, "world", lambda name: drillyard.World(Sharing, lambda path, split: None))
    for _ in range(2):
        drillyard.evaluate_model([drillyard.Task(id="t", env="greeter", spec={})], model="nop", num_solutions=2)
    assert seen[0] is seen[1] and seen[2] is seen[3] and seen[0] is not seen[2]
