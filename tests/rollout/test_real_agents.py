"""Agents that are installed from the package index by `--agent-setup`, as docs/agents.md shows them."""

import pytest
from support import EXAMPLES, calls, chat_server, cli, write_task

pytestmark = pytest.mark.slow
SETUP = "pip install --target /opt/uv uv && /opt/uv/bin/uv venv /opt/agent && /opt/uv/bin/uv pip install --no-cache --python /opt/agent mini-swe-agent==2.4.6"
MINI = """MSWEA_CONFIGURED=1 MSWEA_COST_TRACKING=ignore_errors LITELLM_LOCAL_MODEL_COST_MAP=True \
/opt/agent/bin/mini --yolo --exit-immediately --model "openai/$DRILLYARD_MODEL" --task "$(cat $DRILLYARD_INSTRUCTION)" """
TOUCH = calls(("bash", {"command": "touch /tmp/done"}))


@pytest.mark.parametrize(
    ("agent", "last"),
    [
        ([MINI], calls(("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"}))),
        (["/opt/agent/bin/python /agent/agent.py", "--agent-file", EXAMPLES / "agent.py"], "Done."),
    ],
    ids=["mini-swe-agent", "ten lines"],
)
def test_an_unchanged_agent_solves_a_task(tmp_path, agent, last):
    from drillyard import read_episodes

    with chat_server(lambda body: last if body["messages"][-1]["role"] == "tool" else TOUCH) as server:
        model = ["--model", "scripted", "--base-url", server.url, "--out-dir", tmp_path / "run"]
        cli("eval", write_task(tmp_path / "task"), *model, "--agent-setup", SETUP, "--agent-command", *agent)
    [episode] = read_episodes(tmp_path / "run")
    assert (episode.passed, episode.stop, episode.agent.code, len(episode.turns)) == (True, "done", 0, 2), episode.agent
    assert episode.turns[0].step.keeps is None and episode.turns[0].step.observation[0].tool_call_id == "id0"
