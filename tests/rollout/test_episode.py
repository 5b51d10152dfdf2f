import asyncio

from support import make_task, play, seen

from drillyard.core.errors import ContextOverflow, FaultError
from drillyard.core.records import Episode, Fault, Reply
from drillyard.core.settings import EnvSettings, Limits
from drillyard.policies.scripted import Script
from drillyard.rollout.many import for_each
from drillyard.rollout.runners import run_episode

SOLVE = "<command>touch /tmp/done</command>"


class Answering:
    """A policy made of a function of the prompt."""

    def __init__(self, answer):
        self.answer, self.prompts = answer, []

    async def reply(self, prompt, *, max_tokens, previous):
        self.prompts.append(prompt)
        return Reply(text=self.answer(prompt))


def overflow_after(messages):
    def answer(prompt):
        if len(prompt) > messages:
            raise ContextOverflow
        return SOLVE

    return Answering(answer)


async def test_sixteen_turns_by_default_and_a_grade_after_them():
    episode = await run_episode(make_task(), Script(*[SOLVE] * 20))
    assert (len(episode.turns), episode.stop, episode.passed) == (16, "max_turns", True)
    assert Episode.model_validate_json(episode.model_dump_json()) == episode


async def test_a_solved_task_still_passes_after_the_context_overflows():
    episode = await run_episode(make_task(), overflow_after(2))
    assert (episode.stop, episode.passed) == ("context", True)


async def test_trimming_keeps_the_opening_and_the_newest_turns():
    policy = overflow_after(4)
    episode = await run_episode(make_task(), policy, Limits(max_turns=4, trim_history=True))
    assert episode.stop == "max_turns"
    assert [message.role for message in policy.prompts[-1]] == ["system", "user", "assistant", "user"]


async def test_an_episode_out_of_time_is_graded():
    episode = await play(make_task(), "touch /tmp/done; sleep 100", limits={"episode_timeout_s": 2})
    assert (episode.stop, episode.passed) == ("timeout", True)


async def test_waiting_for_the_model_is_not_charged_to_the_agent():
    class Slow:
        async def reply(self, prompt, *, max_tokens, previous):
            await asyncio.sleep(1.2)
            return Reply(text=SOLVE)

    episode = await run_episode(make_task(), Slow(), Limits(max_turns=2, episode_timeout_s=1))
    assert episode.stop == "max_turns" and episode.seconds["policy"] > 2


async def test_a_reply_in_no_format_costs_a_turn_and_gets_a_reminder():
    episode = await run_episode(make_task(), Script("touch /tmp/done"))
    assert "Nothing was run" in seen(episode) and not episode.passed


async def test_an_agent_that_kills_its_shell_for_good_is_graded():
    episode = await play(make_task(), "touch /tmp/done; rm /bin/bash; kill -9 $$", "true")
    assert (episode.stop, episode.passed) == ("wrecked", True)


async def test_a_fault_is_retried_a_bounded_number_of_times_and_has_no_reward(runner):
    def fail(_):
        raise FaultError("the server died")

    policy = Answering(fail)
    episode = await runner.run(make_task(), policy, EnvSettings(limits=Limits(retries=2)))
    assert episode.outcome == Fault(error="the server died") and len(policy.prompts) == 3


async def test_one_hung_episode_does_not_hold_up_the_others():
    ended = []

    async def run(number):
        command = "sleep 100" if number == 0 else "true"
        ended.append((await play(make_task(), command, limits={"episode_timeout_s": 6})).stop)

    await for_each(range(16), run, jobs=4)
    assert ended == ["done"] * 15 + ["timeout"]
