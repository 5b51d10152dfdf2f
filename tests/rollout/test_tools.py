"""`--protocol tools` in each world."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import make_task

from drillyard.core.generation import GenerateSettings
from drillyard.core.records import Image, Reply, Task, ToolCall
from drillyard.core.settings import EnvSettings
from drillyard.core.tools import calling
from drillyard.policies.scripted import Oracle, Script
from drillyard.rollout.history import prompt_of
from drillyard.rollout.runners import run_episode
from drillyard.worlds.agentbench.problem import Problem
from drillyard.worlds.registry import generating
from drillyard.worlds.vimgolf import keys

TOOLS = EnvSettings(protocol="tools")


def task_of(kind, env):
    made = generating(kind)[1].supply(GenerateSettings(difficulties=("easy",)))(0)
    return Task(id=made.id, env=env, spec=made.spec)


def together(*replies):
    return Reply(text="", tool_calls=[call for reply in replies for call in reply.tool_calls])


@pytest.mark.parametrize(
    ("kind", "env"),
    [("terminal", "terminal"), ("phone", "android")]
    + [("vimgolf", f"vimgolf-{name}") for name in ("single-turn", "multi-turn", "gym")],
)
async def test_the_reference_passes_through_calls_and_silence_fails(kind, env, runner):
    task = task_of(kind, env)
    solved, idle = [await run_episode(task, policy, settings=TOOLS, runner=runner) for policy in (Oracle(), Script())]
    assert solved.passed and solved.opening[0].tools and solved.turns[0].reply.tool_calls
    assert (idle.passed, idle.stop, len(idle.turns)) == (False, "done", 1)


async def test_a_question_is_answered_by_the_reply_that_has_no_call(runner):
    example = {"language": "bash", "code": "echo 42"}
    problem = Problem(description="What is six times seven?", example=example, match={"answer": "42"})
    task = Task(id="question", env="agentbench-os", spec=problem.model_dump(mode="json"))
    for policy, passes in ((Oracle(), True), (Script(Reply(text="<think>41?</think>42")), True), (Script(), False)):
        assert (await run_episode(task, policy, settings=TOOLS, runner=runner)).passed == passes


async def test_one_reply_cannot_make_more_attempts_than_the_turns_allow():
    task = task_of("vimgolf", "vimgolf-multi-turn")
    tries = together(*[calling("submit", keys="ZZ")] * 2, calling("submit", keys=task.spec["solution"]))
    passed = [(await run_episode(task, Script(tries), settings=TOOLS.with_limits(max_turns=n))).passed for n in (2, 3)]
    assert passed == [False, True]


async def test_a_phone_charges_for_a_torn_call_and_shows_only_the_newest_screen():
    torn = Reply(text="", tool_calls=[ToolCall(name="click", arguments='{"index')])
    settings = EnvSettings(protocol="tools", options={"android": {"observation": "both"}})
    episode = await run_episode(task_of("phone", "android"), Script(together(torn, calling("wait"))), settings=settings)
    first, second, picture = episode.turns[0].step.observation
    assert episode.turns[0].step.reward == pytest.approx(-0.11) and "not a whole JSON" in first.text
    assert (first.role, second.role, picture.role) == ("tool", "tool", "user") and isinstance(picture.content[0], Image)
    assert "Steps left" in second.text and "Steps left" not in first.text
    assert [m.tool_call_id for m in prompt_of(episode.opening, None, episode.turns)[3:5]] == ["call00001", "call00002"]


async def test_a_reply_cut_before_its_call_ends_the_episode_as_bad_format():
    episode = await run_episode(make_task(), Script(Reply(text="<think>I could", truncated=True)), settings=TOOLS)
    assert (episode.stop, episode.turns[0].step.action) == ("done", None)


@given(st.text(st.sampled_from("<>Esclt\x1b[A\r\né\\x0")))
def test_keys_survive_being_written_in_vims_notation(typed):
    pressed = keys.from_terminal(typed)
    assert keys.from_notation(keys.to_notation(pressed)) == pressed


@pytest.mark.parametrize("arguments", ['{"a": "b', "[]", "null", r'{"a": "\ud800"}', '{"a":' * 400 + "1" + "}" * 400])
def test_arguments_that_nothing_could_store_or_show_count_as_torn(arguments):
    assert ToolCall(name="bash", arguments=arguments).values is None
