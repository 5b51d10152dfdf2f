import json

import pytest
from support import MODEL, cli

from drillyard.core.errors import UsageError
from drillyard.core.generation import GenerateSettings
from drillyard.policies.scripted import Script
from drillyard.rollout.runners import run_episode
from drillyard.rollout.task_sets import load_tasks
from drillyard.worlds.vimgolf.formats import write
from drillyard.worlds.vimgolf.generator import GENERATOR


def supply(count, **settings):
    return list(map(GENERATOR.supply(GenerateSettings(**settings)), range(count)))


def test_every_family_makes_challenges_that_are_proven(tmp_path):
    report = cli(
        "generate", "vimgolf", "--num-tasks", 27, "--family", "*", "--seed", 3, "--out-dir", tmp_path, "--json"
    ).json
    assert (report["generated"], report["rejected"]) == (27, 0)
    tasks = load_tasks(tmp_path).tasks
    assert list(tasks) == sorted(supply(27, seed=3, families=["*"]), key=lambda task: task.id)
    assert len({task.labels["family"] for task in tasks}) == 27
    assert {task.labels["difficulty"] for task in tasks} == {"easy", "medium", "hard"}


def test_medium_and_hard_challenges_are_composed_and_their_keys_differ():
    tasks = supply(100, difficulties=["medium", "hard"])
    assert len({task.spec["solution"] for task in tasks}) > 97
    assert len({task.labels["composition"] for task in tasks}) > 90


def test_the_supply_is_varied_and_graded():
    assert len({task.digest for seed in (0, 1) for task in supply(300, seed=seed)}) == 600
    lengths = [sum(len(t.spec["solution"]) for t in supply(60, difficulties=[level])) for level in ("easy", "medium", "hard")]  # fmt: skip
    assert lengths == sorted(lengths)


@pytest.mark.parametrize("asked", [{"families": ["sort"]}, {"difficulties": ["ez"]}, {"families": ["sort-lines"], "difficulties": ["hard"]}])  # fmt: skip
def test_a_choice_that_selects_nothing_is_refused(asked):
    with pytest.raises(UsageError):
        supply(1, **asked)


@pytest.mark.slow
async def test_easy_challenges_have_short_prompts_and_solutions():
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    for task in supply(100, difficulties=["easy"]):
        chat = [
            {"role": message.role, "content": message.text} for message in (await run_episode(task, Script())).opening
        ]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        assert len(tokenizer.encode(prompt)) < 120 and len(tokenizer.encode(task.spec["solution"])) <= 12


@pytest.mark.slow
@pytest.mark.parametrize("env", ["vimgolf-single-turn", "vimgolf-multi-turn", "vimgolf-gym"])
def test_train_runs(env, tiny_model, tmp_path):
    from drillyard import train_model

    for task in supply(2, difficulties=["easy"]):
        write(task, tmp_path / "tasks")
    tasks, limits = load_tasks(tmp_path / "tasks", env=env).tasks, {"max_turns": 2, "max_tokens": 8}
    sizes = {"steps": 1, "tasks_per_step": 2, "group_size": 2, "limits": limits}
    assert train_model(tasks, out_dir=tmp_path / "run", model=tiny_model, **sizes)["steps"] == 1
    (line,) = map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines())
    assert line["reward_mean"] == 0
