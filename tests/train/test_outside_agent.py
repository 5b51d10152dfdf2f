"""Training on the turns that the gateway recorded."""

from support import make_task

from drillyard import read_episodes
from drillyard.rollout.run_folder import RunFolder
from drillyard.rollout.task_sets import TaskSet
from drillyard.train.samples import samples_of
from drillyard.train.settings import TrainSettings
from drillyard.train.training import train

AGENT = """
import json, os, urllib.request
def ask(*messages):
    body = json.dumps({"messages": [m if isinstance(m, dict) else {"role": "user", "content": m} for m in messages]})
    return json.load(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body.encode()))["choices"][0]["message"]
first = ask("One.")
ask("One.", {**first, "content": first["content"].strip()}, "Two.")
ask("A summary.")
"""


async def test_turns_that_extend_each_other_merge_and_a_rewritten_history_splits(tiny_model, tmp_path):
    agent = {"agent_command": "python3 /agent/a.py", "agent_files": {"a.py": AGENT}}
    sizes = {"steps": 1, "tasks_per_step": 1, "group_size": 2, "limits": {"max_tokens": 5}}
    reward = [lambda episode: episode.turns[0].reply.tokens.sampled_ids[0] / 1e5]
    await train(TaskSet((make_task(),)), TrainSettings(model=tiny_model, reward=reward, **agent, **sizes), tmp_path)
    episodes = list(read_episodes(tmp_path))
    for episode in episodes:
        samples = samples_of(episode)
        assert [sorted(set(sample.turns)) for sample in samples] == [[0, 1], [2]]
        trained = [sample.ids[at] for sample in samples for at in sample.positions]
        assert trained == [token for turn in episode.turns for token in turn.reply.tokens.sampled_ids]
    [metrics] = RunFolder(tmp_path).metrics
    assert len(episodes) == 2 and metrics["grad_norm"] > 0 and metrics["logprob_gap"] < 1e-3
