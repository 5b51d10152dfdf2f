from collections import Counter

from drillyard.core.generation import composition_of
from drillyard.train.curriculum import Curriculum
from drillyard.train.settings import TrainSettings
from drillyard.worlds.android.generator import make_task
from drillyard.worlds.terminal.generator.family import make_task as make_terminal_task

SETTINGS = TrainSettings(model="m", curriculum=True)


def training(family, count=4):
    return [task for seed in range(count) if (task := make_task(family, seed)).labels["split"] == "train"]


async def depths(curriculum, runner, steps, outcomes):
    """The depths drawn in each step, for a model whose groups end as `outcomes(depth)` says."""
    drawn = []
    for step in range(1, steps + 1):
        drawn.append([])
        for task in await curriculum.draw(step, 4, runner):
            assert task.labels["split"] == "train"
            drawn[-1].append(depth := int(task.labels["family"][-1]))
            curriculum.record(task, True, outcomes(depth))
    return drawn


def mixed_at(depth):
    return lambda drawn: {True} if drawn < depth else {False} if drawn > depth else {True, False}


async def test_the_curriculum_climbs_to_the_depth_where_rewards_are_mixed(runner):
    drawn = await depths(Curriculum(training("errands_1"), SETTINGS), runner, 10, mixed_at(3))
    late = Counter(depth for step in drawn[6:] for depth in step)
    assert set(drawn[0]) == {1} and late[3] > late.total() / 2 and not late[4]


async def test_it_climbs_down_too_and_a_resumed_run_draws_the_same(runner):
    first, resumed = (Curriculum(training("errands_2"), SETTINGS) for _ in range(2))
    assert 1 in (await depths(first, runner, 4, mixed_at(1)))[-1]
    resumed.yields |= first.yields
    assert await first.draw(5, 3, runner) == await resumed.draw(5, 3, runner)


async def test_no_fresh_task_has_a_held_out_composition(runner):
    stored, held_out = training("errands_1"), [make_task("errands_1", seed) for seed in range(10, 40)]
    curriculum = Curriculum(stored, SETTINGS.model_copy(update={"fresh_share": 1}), held_out)
    drawn = await curriculum.draw(1, 12, runner)
    assert any(task not in stored for task in drawn)
    assert set(map(composition_of, drawn)) & set(map(composition_of, held_out)) <= set(map(composition_of, stored))


async def test_a_fresh_task_is_proven_without_the_runs_agent_and_reward(runner):
    own = {"fresh_share": 1, "agent_command": "true", "reward": [lambda episode: 1 / 0]}
    stored = [make_terminal_task("make-file", 0)]
    [drawn] = await Curriculum(stored, TrainSettings(model="m", curriculum=True, **own)).draw(1, 1, runner)
    assert drawn not in stored
