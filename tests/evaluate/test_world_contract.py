import pytest

from drillyard import DrillyardError, Grade, Step, Task, check_world
from drillyard.core.generation import GenerateSettings
from drillyard.worlds.registry import generating
from drillyard.worlds.vimgolf.env import SingleTurnEnv


def task_of(kind, env):
    made = generating(kind)[1].supply(GenerateSettings(difficulties=("easy",)))(0)
    return Task(id=made.id, env=env, spec=made.spec)


@pytest.mark.parametrize(
    ("kind", "env"),
    [("terminal", "terminal"), ("phone", "android")]
    + [("vimgolf", f"vimgolf-{name}") for name in ("single-turn", "multi-turn", "gym")],
)
def test_our_worlds_keep_the_contract(kind, env):
    assert check_world(task_of(kind, env), limits={"max_turns": 8}) is None


async def generous(self):
    return Grade(passed=True, reward=1)


async def brittle(self, text):
    return Step(done=True, action=text.encode("ascii").decode())


async def deaf(self, text):
    return Step(done=True)


@pytest.mark.parametrize(
    ("name", "method", "words"),
    [
        ("grade", generous, "doing nothing must fail"),
        ("step", brittle, "raised UnicodeEncodeError"),
        ("step", deaf, "must pass"),
    ],
)
def test_a_broken_rule_is_named(monkeypatch, name, method, words):
    monkeypatch.setattr(SingleTurnEnv, name, method)
    with pytest.raises(DrillyardError, match=words):
        check_world(task_of("vimgolf", "vimgolf-single-turn"))
