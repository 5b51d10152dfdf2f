import copy
import errno
import json
import pickle
import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli, write_task

from drillyard import Episode, Grade, Image, Reply, Step, Task, Tokens, read_episodes
from drillyard.core.files import Journal, write_atomic
from drillyard.core.records import Turn
from drillyard.rollout.episode_lines import episode_of, stored

TASK = Task(id="t", env="made-up", spec={})
IDS = st.lists(st.integers(0, 2), max_size=6).map(tuple)
IMAGES = st.lists(st.sampled_from([Image(png=b"\xff"), Image(png=b"b")]), max_size=3).map(tuple)


def episode(all_tokens):
    turns = [Turn(reply=Reply(text="", tokens=tokens), step=Step()) for tokens in all_tokens]
    return Episode(task=TASK, turns=turns, stop="done", outcome=Grade(passed=True, reward=1))


def through_a_file(episode):
    return episode_of(json.loads(json.dumps({"episode": stored(episode)})), TASK)


@given(st.lists(st.none() | st.builds(Tokens, prompt_ids=IDS, sampled_ids=IDS, logprobs=st.just(()), images=IMAGES)))
def test_any_turns_come_back_as_they_were(all_tokens):
    again = through_a_file(before := episode(all_tokens))
    assert again == before == through_a_file(again) == pickle.loads(pickle.dumps(again)) == copy.deepcopy(again)
    assert again.model_dump_json() == before.model_dump_json()
    for turn, tokens in zip(again.turns, all_tokens, strict=True):
        assert not tokens or type(turn.reply.tokens.prompt_ids) is tuple
        assert not tokens or (turn.reply.tokens.prompt_ids, turn.reply.prompt_tokens) == (tokens.prompt_ids, len(tokens.prompt_ids))  # fmt: skip


@pytest.mark.parametrize("kept", [30, 5], ids=["whole replies", "dropped reasoning"])
def test_disk_and_memory_grow_linearly_in_turns(kept):
    def sizes(turns):
        prompts = [tuple(n % 200 for n in range(turn * (50 + kept) + 50)) for turn in range(turns + 1)]
        sampled = [after[len(before) :][:kept] + (0,) * (30 - kept) for before, after in pairwise(prompts)]
        line = json.dumps(
            {
                "episode": stored(
                    episode(
                        Tokens(prompt_ids=p, sampled_ids=s, logprobs=()) for p, s in zip(prompts, sampled, strict=False)
                    )
                )
            }
        )
        tracemalloc.start()
        held = episode_of(json.loads(line), TASK)
        memory = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert held.turns[-1].reply.tokens.prompt_ids == prompts[-2]
        return len(line), memory

    assert all(long < 5 * short for short, long in zip(sizes(50), sizes(200), strict=True))


def test_a_torn_line_of_tasks_loses_no_episode(tmp_path):
    command = ["eval", write_task(tmp_path / "task"), "--model", "oracle", "--out-dir", tmp_path / "run", "--json"]
    cli(*command)
    episodes, tasks = (tmp_path / "run/episodes.jsonl").read_bytes(), tmp_path / "run/tasks.jsonl"
    tasks.write_bytes(tasks.read_bytes()[:-30])
    assert list(read_episodes(tmp_path / "run")) == []
    assert cli(*command).json["passed"] == 1 and (tmp_path / "run/episodes.jsonl").read_bytes() == episodes


def test_a_full_disk_is_named(tmp_path, monkeypatch):
    (tmp_path / "full.jsonl").symlink_to("/dev/full")
    journal = Journal(tmp_path / "full.jsonl")
    journal._mended = True
    with pytest.raises(OSError, match=r"No space left.*full\.jsonl"):
        journal.append({})
    monkeypatch.setattr("os.getpid", lambda: 1)
    (tmp_path / ".report.json.1.partial").symlink_to("/dev/full")
    with pytest.raises(OSError, match=r"/report\.json") as caught:
        write_atomic(tmp_path / "report.json", "{}")
    assert caught.value.errno == errno.ENOSPC and not list(tmp_path.glob(".*"))
