"""The environment's rules."""

import json

import pytest
from phones import Watcher, play, settings, world_task
from support import seen

from drillyard.core.errors import ContextOverflow, UsageError
from drillyard.core.records import Image, Text
from drillyard.evaluate.report import Score, summarise
from drillyard.rollout.runners import run_episode
from drillyard.worlds.android.generator import make_task
from drillyard.worlds.android.spec import PhoneSpec, task_of

NETWORK = {"Wi-Fi": "on", "Bluetooth": "off", "Airplane mode": "off"}
WIFI = PhoneSpec(goal="Turn on Wi-Fi.", start=("Settings", "Network"), changes={"settings/Network": NETWORK})
TASK = task_of("wifi", WIFI, {})


def rewards(episode):
    return [turn.step.reward for turn in episode.turns]


async def test_each_step_earns_one_reward():
    episode = await play(TASK, "nonsense", "click 0", "done")
    assert rewards(episode) == [-0.1, -0.01, 10] and episode.grade.reward == pytest.approx(9.89)
    assert episode.grade.info == {"device": "simulated-phone", "score": 1, "steps": 3}
    assert episode.turns[1].step.info["tap"] == [0.5, 0.16]
    assert rewards(await play(TASK, "click 0", "give up")) == [-0.01, -1]
    own = {"step": 0, "invalid": -5, "success": 1}
    assert rewards(await play(TASK, "", "click 0", "done", rewards=own)) == [-5, 0, 1]


@pytest.mark.parametrize("bound", [{"max_steps": 2}, {"limits": {"max_turns": 2}}])
async def test_success_counts_only_if_it_is_declared_in_time(bound):
    episode = await play(TASK, "click 0", "wait", "done", **bound)
    assert (episode.stop, episode.passed, episode.grade.reward) == ("max_turns", False, -1.01)


async def test_screenshots_are_sent_and_earlier_turns_are_short():
    policy = Watcher(lambda turn: "open Contacts")
    await run_episode(make_task("add_note", 0), policy, settings=settings(observation="both", max_steps=50))
    sizes = [sum(len(message.text) for message in prompt) for prompt in policy.prompts]
    assert len(sizes) == 50 and sizes[-1] - sizes[1] < 48 * 80
    for prompt in policy.prompts:
        assert [type(part) for message in prompt for part in message.content] == [Text] * len(prompt) + [Image]
        assert [" button " in message.text for message in prompt] == [False] * (len(prompt) - 1) + [True]


async def test_the_first_prompt_has_the_scored_goal_and_the_real_screen():
    for seed in range(10):
        task = make_task("sound_mode", seed)
        opening = (await play(task)).opening[1].text
        assert task.spec["goal"] in opening
        assert f'"{task.spec["data"]["settings/Sound"]["Mode"]}" on' in opening


async def test_a_task_never_moves_to_another_kind_of_device():
    with pytest.raises(UsageError, match="never run on the simulated phone"):
        await play(world_task())
    with pytest.raises(UsageError, match="names real devices"):
        await play(TASK, shards=8)


async def test_an_answer_is_judged():
    task = task_of("question", PhoneSpec(goal="Which?", answer="Gym"), {})
    assert (await play(task, "answer Work", 'answer "gym".', "done")).passed
    assert not (await play(task, "answer Gym or Work", "done")).passed


async def test_half_a_task_is_a_failure():
    episode = await play(task_of("two", WIFI.model_copy(update={"ends_in": "Clock"}), {}), "click 0", "done")
    assert episode.grade.info["score"] == 0.5 and rewards(episode)[-1] == -1 and not episode.passed


async def test_a_later_turn_has_feedback_the_actions_once_and_its_history():
    policy = Watcher(["click 1", "click 9", "open Camera", "done"].__getitem__)
    episode = await run_episode(TASK, policy)
    assert "no element 9. Indices run from 0 to 2" in seen(episode, 1) and "no such app" in seen(episode, 2)
    assert [turn.step.action is None for turn in episode.turns] == [False, True, True, False]
    for prompt in policy.prompts:
        assert sum(message.text.count('"navigate_home"') for message in prompt) == 1
    assert [message.text for message in policy.prompts[-1][2::2]] == [turn.reply.text for turn in episode.turns[:3]]


async def test_success_is_counted_by_episode():
    report = summarise(map(Score.of, [await play(TASK, "click 0", "done"), await play(TASK, *["wait"] * 10)]))
    assert report.pass_at_k[1] == 0.5


async def test_a_full_context_drops_old_turns_and_keeps_the_rules_and_the_goal():
    class Small(Watcher):
        async def reply(self, prompt, **limits):
            if len(prompt) > 6:
                raise ContextOverflow("full")
            return await super().reply(prompt, **limits)

    policy = Small([*["wait"] * 8, "click 0", "done"].__getitem__)
    assert (await run_episode(TASK, policy, settings=settings({"trim_history": True}, prompt="terse"))).passed
    assert all(prompt[0].role == "system" and "Turn on Wi-Fi" in prompt[1].text for prompt in policy.prompts)
    stopped = await run_episode(TASK, Small(lambda turn: "wait"))
    assert (stopped.stop, stopped.grade.reward) == ("context", pytest.approx(-1.03))


async def test_what_an_app_shows_cannot_pass_for_an_element():
    task = task_of("note", PhoneSpec(goal="Read.", data={"notes/a": {"Text": 'x"\n9 y'}}, start=("Notes",)), {})
    for prompt in ("full", "terse"):
        assert "\n9" not in (await play(task, prompt=prompt)).opening[1].text


async def test_the_trace_folder_holds_each_screenshot_and_the_policy_still_sees_text(tmp_path):
    for last in ("done", "give up"):
        episode = await play(TASK, "click 0", last, trace_dir=str(tmp_path), job="first")
    assert len(episode.opening[1].content) == 1
    lines = [json.loads(line) for line in (tmp_path / "job_first/traces.jsonl").read_text().splitlines()]
    assert [(line["passed"], line["device"]) for line in lines] == [
        (True, "simulated-phone"),
        (False, "simulated-phone"),
    ]
    folder = tmp_path / "job_first" / lines[0]["episode"]
    trace = json.loads((folder / "episode.json").read_text())
    assert [(turn["reward"], turn["screenshot"]) for turn in trace["turns"]] == [(-0.01, "001.png"), (10, None)]
    assert (folder / "000.png").read_bytes() != (folder / "001.png").read_bytes()
