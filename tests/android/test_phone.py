import asyncio
import io
import json
import subprocess
import sys
from random import Random

import PIL.Image
import pytest
from phones import play, settings
from support import check_task, cli, seen

import drillyard
from drillyard.core.errors import UsageError
from drillyard.core.generation import GenerateSettings
from drillyard.policies.scripted import Oracle
from drillyard.rollout.runners import run_episode
from drillyard.rollout.task_sets import load_tasks
from drillyard.worlds.android.actions import Action
from drillyard.worlds.android.generator import ERRANDS, TEMPLATES, UNSEEN, make_task
from drillyard.worlds.android.phone.device import SimulatedPhone
from drillyard.worlds.android.spec import SPLITS, PhoneSpec, spec_of, task_of
from drillyard.worlds.registry import generating


def own_task(**fields):
    return task_of("own", PhoneSpec(goal="Do it.", **fields), {})


@pytest.mark.parametrize("family", [*TEMPLATES, *ERRANDS])
async def test_the_solver_passes_while_nop_and_a_bare_claim_fail(family):
    tasks = [make_task(family, seed) for seed in range(20)]
    assert len({task.digest for task in tasks}) == 20
    for task in tasks:
        solved = await run_episode(task, Oracle())
        assert solved.passed, (task.id, solved.outcome)
        assert all(turn.step.action for turn in solved.turns)
        assert (await play(task)).grade.reward == (await play(task, "done")).grade.reward == -1


@pytest.mark.parametrize("family", TEMPLATES)
async def test_every_check_notices_a_side_effect(family):
    task = make_task(family, 0)
    replies = [turn.reply.text for turn in (await run_episode(task, Oracle())).turns]
    spare = 1 if "Location" in task.spec["goal"] else 0
    episode = await play(task, *replies[:-1], "open Settings", "click 2", f"click {spare}", "done")
    assert not episode.passed and "settings/Privacy" in episode.grade.evidence


@pytest.mark.parametrize("seed", range(5))
async def test_leaving_out_any_one_errand_fails(seed):
    task = make_task("errands_3", seed)
    moves = task.spec["solution"]
    starts = [at for at, move in enumerate(moves) if move["do"] == "open"][::2]
    assert len(starts) == 3
    for start, end in zip(starts, [*starts[1:], len(moves)], strict=True):
        short = task.with_spec({**task.spec, "solution": moves[:start] + moves[end:]})
        assert not (await run_episode(short, Oracle())).passed


def test_the_world_keeps_the_contract():
    assert len(TEMPLATES) >= 30
    drillyard.check_world(make_task("share_note", 0))


async def test_a_monkey_never_breaks_the_phone():
    titles = set()
    for seed in range(30):
        rng, device = Random(seed), SimulatedPhone(spec_of(make_task("open_app", seed).spec))
        await device.start()
        for step in range(200):
            screen = await device.observe(pixels=step % 100 == 99)
            titles.add(screen.title)
            kind = rng.choice(
                [*["click"] * 8, "input_text", "input_text", "long_press", "double_tap", "scroll", "navigate_back"]
            )
            text = rng.choice(["7:05", "a/b", "é漢" * 300, " ", "Ada", "123"])
            where = {"index": rng.randrange(len(screen.elements))} if screen.elements else {"x": 9, "y": 50}
            await device.act(Action(action_type=kind, text=text, direction="down", **where).aimed_at(screen))
    assert {"Delete?", "Edit contact", "Move to", "New alarm", "New message"} <= titles


async def test_lists_scroll_and_back_keeps_the_place():
    task = own_task(data={f"notes/n{number:02}": {"Text": "x"} for number in range(12)}, start=("Notes",))
    episode = await play(task, "scroll down", "click 8", "back", "scroll up", "back")
    assert "n11" not in episode.opening[1].text and '"More below"' in episode.opening[1].text
    assert '0 button "n03"' in seen(episode, 0) and '"More above"' in seen(episode, 0)
    assert "Screen: n11" in seen(episode, 1)
    assert '0 button "n03"' in seen(episode, 2) and '0 button "n00"' in seen(episode, 3)
    assert "Screen: Home" in seen(episode, 4)


async def test_a_form_refuses_bad_input_and_a_tap_outside_closes_a_dialog():
    task = own_task(start=("Clock", "Add alarm"), changes={"alarms/07:05": {"Enabled": "on", "Label": ""}})
    episode = await play(task, "type 0 25", "type 0 :00", "click 3", "replace 0 7:05", "click 3", "done")
    assert '"Time" = "25:00"' in seen(episode, 1) and "Enter a valid time" in seen(episode, 2)
    assert episode.passed
    assert "Screen: Clock" in seen(await play(task, "click 5 100"))


async def test_the_solver_works_from_points_and_screens_are_repeatable():
    task, pixels = make_task("move_file", 3), settings(observation="screenshot")
    first, second = await asyncio.gather(*(run_episode(task, Oracle(), settings=pixels) for _ in range(2)))
    pictures = [turn.step.observation[0].content[1].png for turn in first.turns[:-1]]
    assert first.passed and first.turns == second.turns and "button" not in seen(first)
    assert len(set(pictures)) == len(pictures) and PIL.Image.open(io.BytesIO(pictures[0])).size == (360, 800)
    assert "Give 'x' and 'y'" in seen(await play(task, "click 0", observation="screenshot"))


async def test_check_flags_a_task_that_starts_solved_or_asks_for_what_no_screen_shows():
    assert (await check_task(own_task(ends_in="Home", solution=()), settings())).status == "weak"
    hidden = own_task(answer="7", solution=[{"do": "read", "text": "7"}, {"do": "answer", "text": "7"}])
    assert (await check_task(hidden, settings())).reason == "The reference solution fails."


def test_splits_and_names_are_honoured(tmp_path):
    folder, named = tmp_path / "tâches à faire", [f"--family={name}" for name in TEMPLATES]
    assert (
        cli("generate", "phone", "--num-tasks", 2 * len(TEMPLATES), *named, "--out-dir", folder, "--json").json[
            "rejected"
        ]
        == 0
    )
    train, near, far = ({task.labels["family"] for task in load_tasks(folder, split=s).tasks} for s in SPLITS)
    assert far == set(UNSEEN) and not far & (train | near) and near & train
    report = cli("eval", folder, "--split", SPLITS[2], "--model", "oracle", "--json").json
    assert report["by"]["device"] == {"simulated-phone": {"tasks": 2 * len(UNSEEN), "pass_rate": 1}}
    with pytest.raises(UsageError, match="Did you mean 'train'"):
        load_tasks(folder, split="trian")
    with pytest.raises(UsageError, match="Did you mean 'add_contact'"):
        generating("phone")[1].supply(GenerateSettings(families=("add_contct",)))


def test_task_files_as_people_save_them(tmp_path):
    task = make_task("add_note", 0)
    generating("phone")[1].write(task, tmp_path)
    (file,) = tmp_path.glob("*.json")
    file.write_bytes(file.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / f"._{file.name}").write_bytes(b"\0\xff")
    bad = {"a": "[]", "b": "{", "c": '{"format": 2}', "d": json.dumps({"device": "adb", "goal": "x"}), "e": "{}"}
    for name, text in bad.items():
        (tmp_path / f"{name}.android.json").write_text(text)
    found = load_tasks(tmp_path)
    assert found.tasks == (task,)
    hints = ["one JSON object", "line 1", "Upgrade", "`checks` or an `answer`", "'device'"]
    assert all(hint in item.reason for hint, item in zip(hints, found.unreadable, strict=True))


def test_the_world_does_not_need_linux():
    modules = "drillyard.worlds.android.leasing, drillyard.worlds.android.emulators, drillyard.worlds.android.generator"
    code = f"import sys, {modules}; assert 'drillyard.sandbox' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
