from itertools import product

import pytest
from support import make_task

from drillyard.core.settings import CheckSettings
from drillyard.evaluate.checking import check
from drillyard.evaluate.constants import constant_policies
from drillyard.rollout.task_sets import TaskSet
from drillyard.worlds.android import generator as phone
from drillyard.worlds.android.actions import Action, Invalid
from drillyard.worlds.android.phone.device import SimulatedPhone
from drillyard.worlds.android.spec import spec_of
from drillyard.worlds.vimgolf.challenge import GYM, SINGLE_TURN, Challenge


async def test_check_notes_a_family_that_one_tap_solves_and_leaves_its_tasks_ok():
    tasks = [phone.make_task("favourite_shown", seed) for seed in range(40)]
    alike = tuple(task for task in tasks if task.spec["solution"][0]["on"] == "Favourite")[:6]
    report = await check(TaskSet(alike), CheckSettings(repeats=1))
    [found] = report.constant_policies
    assert (found.family, found.policy, len(found.passed), found.tried) == ("favourite_shown", "click 0, done", 6, 6)
    assert report.notes == {found.note: found.passed} and {one.status for one in report.tasks.values()} == {"ok"}
    for sound in (alike[:5], tuple(tasks[:12])):
        assert not (await check(TaskSet(sound), CheckSettings(repeats=1))).constant_policies


@pytest.mark.parametrize("env", [SINGLE_TURN, GYM])
async def test_challenges_that_all_lose_their_first_letter_are_found(env, runner):
    tasks = [Challenge(input=f"x{n}", target=f"{n}").to_task(f"golf-{n}", env, {}) for n in range(6)]
    assert [found.policy for found in await constant_policies(tasks, CheckSettings(), runner)] == ["xZZ"]


async def test_terminal_tasks_that_any_deletion_passes_are_found(runner):
    tests = "import os\ndef test_gone():\n    assert not os.path.exists('/app/old')\n"
    tasks = [make_task(f"task-{n}", tests=tests, setup="WORKDIR /app\nRUN touch old") for n in range(6)]
    [found] = await constant_policies(tasks, CheckSettings(), runner)
    assert found.family == "terminal" and found.policy.endswith("-delete")


@pytest.mark.parametrize("family", [name for name, level in phone.families().items() if level == "easy"])
async def test_no_fixed_taps_solve_most_of_an_easy_phone_template(family):
    """The other templates start at the home screen, and take more than two taps."""
    specs = [spec_of(phone.make_task(family, seed).spec) for seed in range(40)]

    async def passes(spec, taps):
        await (device := SimulatedPhone(spec)).start()
        try:
            for index in taps:
                await device.act(Action(action_type="click", index=index).aimed_at(await device.observe(pixels=False)))
        except Invalid:
            return False
        return (await device.score()).value == 1

    policies = [*product(range(6)), *product(range(4), repeat=2)]
    assert 0 < max([sum([await passes(spec, taps) for spec in specs]) for taps in policies]) <= 20
