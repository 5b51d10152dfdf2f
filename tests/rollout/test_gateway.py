"""Outside agents, as real programs in real sandboxes."""

import asyncio
import json
import socket
from types import SimpleNamespace

import openai
import pytest
from support import calls, chat_server, cli, completion, make_task, write_task

from drillyard.core.errors import ContextOverflow, FaultError, RefusedPrompt, UsageError
from drillyard.core.records import Reply, ToolCall
from drillyard.core.settings import CheckSettings, EnvSettings, validate
from drillyard.policies.scripted import Oracle, Script
from drillyard.rollout.gateway import http
from drillyard.rollout.gateway.recorder import Gateway
from drillyard.rollout.history import prompt_of
from drillyard.rollout.runners import run_episode

LIBRARY = """
import json, os, subprocess, sys, time, urllib.request, urllib.error
def post(body, path="/chat/completions"):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    try:
        return json.load(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + path, data))["choices"][0]["message"]
    except urllib.error.HTTPError as error:
        print("refused", error.code, json.load(error)["error"]["code"], flush=True)
def ask(*messages, **more):
    return post({"messages": [m if isinstance(m, dict) else {"role": "user", "content": m} for m in messages], **more})
"""
LOOP = """
messages, tools = [open(os.environ["DRILLYARD_INSTRUCTION"]).read()], [{"type": "function", "function": {"name": "bash"}}]
while (reply := ask(*messages, tools=tools)) and reply.get("tool_calls"):
    messages.append(reply)
    for call in reply["tool_calls"]:
        output = subprocess.getoutput(json.loads(call["function"]["arguments"])["command"])
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
"""
TOUCH = "open('/tmp/done', 'w')\n"


async def run(code, policy, task=None, runner=None, **settings):
    agent = {"agent_command": "python3 /agent/a.py", "agent_files": {"a.py": LIBRARY + code}}
    return await run_episode(task or make_task(), policy, settings=EnvSettings(**agent, **settings), runner=runner)


class Answers:
    """Replies with each text, raises each error, and takes `delay_s` over either."""

    def __init__(self, *answers, delay_s=0):
        self.answers, self.delay_s, self.asked = iter(answers), delay_s, []

    async def reply(self, prompt, *, max_tokens, previous):
        self.asked.append((prompt, max_tokens))
        await asyncio.sleep(self.delay_s)
        if isinstance(answer := next(self.answers), Exception):
            raise answer
        return answer if isinstance(answer, Reply) else Reply(text=answer)


async def test_each_request_is_a_turn():
    episode = await run(LOOP, Script("<command>echo hello</command>", "<command>touch /tmp/done</command>"))
    assert (episode.passed, episode.stop, episode.agent.code, len(episode.turns)) == (True, "done", 0, 3)
    assert [message.text for message in episode.opening] == ["Create /tmp/done."] and episode.opening[0].tools
    assert [message.text for message in episode.turns[0].step.observation] == ["hello"]
    assert all(turn.step.keeps is None for turn in episode.turns)


async def test_every_prompt_can_be_rebuilt_after_the_agent_rewrote_its_history():
    policy = Answers("1", "2", "3", "4")
    episode = await run("r = ask('a'); ask('a', r, 'b'); r = ask('a', 'summary'); ask('other', max_tokens=7)", policy)
    assert [turn.step.keeps for turn in episode.turns] == [None, 1, 0, None]
    assert [prompt_of(episode.opening, None, episode.turns[:n]) for n in range(4)] == [p for p, _ in policy.asked]
    assert [most for _, most in policy.asked] == [2048, 2048, 2048, 7]


@pytest.mark.parametrize(
    ("code", "stop", "exit_code"),
    [
        ("raise SystemExit(3)", "done", 3),
        ("time.sleep(600)", "timeout", None),
        ("while True: ask('a')", "max_turns", None),
        ("while ask('a'): pass", "max_turns", 0),
        ("ask('a'); ask('a')", "done", 0),
    ],
)
async def test_an_agent_is_graded_on_what_it_left(code, stop, exit_code):
    limits = {"max_turns": 2, "episode_timeout_s": 1 if stop == "timeout" else 60}
    episode = await run(TOUCH + code, Answers("1", "2"), limits=limits)
    assert (episode.passed, episode.stop, episode.agent.code) == (True, stop, exit_code)
    assert len(episode.turns) == 2 * ("ask" in code)


async def test_waiting_for_the_model_is_not_the_agents_time():
    episode = await run("ask('a')\n" + TOUCH, Answers("1", delay_s=3.1), limits={"episode_timeout_s": 3})
    assert (episode.passed, episode.stop) == (True, "done") and episode.seconds["step"] < 3 < episode.seconds["policy"]


@pytest.mark.parametrize("error", [FaultError("The server is dead."), RefusedPrompt("The server says no.")])
async def test_a_failure_of_the_model_is_a_fault_whatever_the_agent_does(error):
    episode = await run(TOUCH + "ask('a')", Answers(error))
    assert (episode.stop, episode.outcome.error) == ("fault", str(error))


@pytest.mark.parametrize(("answer", "stop"), [(FaultError("The server is dead."), "fault"), ("Late.", "done")])
async def test_a_request_that_the_agent_gave_up_on_is_waited_for(answer, stop):
    code = "import socket; socket.setdefaulttimeout(0.2); ask('a')"
    episode = await run(code, Answers(answer, delay_s=1.5))
    assert (episode.stop, episode.agent.code, episode.turns) == (stop, 1, ())


async def test_an_agent_may_shorten_a_prompt_that_does_not_fit():
    full = ContextOverflow("Too long.")
    recovers, gives_up = (
        await run("ask('a'); ask('b')", Answers(full, "1")),
        await run("ask('a'); ask('b')", Answers("1", full)),
    )
    assert (recovers.stop, gives_up.stop) == ("done", "context") and gives_up.grade
    assert "refused 400 context_length_exceeded" in recovers.agent.output


async def test_a_malformed_request_is_refused_and_is_no_turn():
    code = r"""
for body in (b"{", b"[" * 100000, b'["\\ud800' + b"[" * 100000, {}, {"messages": [1]}, {"messages": [{"role": "king"}]}, {"messages": [{"content": "a"}]}):
    post(body)
ask("a", n=2)
ask("a", tools=[{"type": "web_search"}])
ask({"role": "user", "content": [{"type": "image_url", "image_url": {"url": "file:///image.png"}}]})
post({}, "/embeddings")
post(b" " * (33 << 20))
ask("half a pair: \udc80")
"""
    episode = await run(code, Answers("1"))
    assert [line.split()[1] for line in episode.agent.output.splitlines()] == ["400"] * 10 + ["404", "413"]
    assert [message.text for message in episode.opening] == ["half a pair: ?"]


async def test_the_agent_reaches_neither_the_model_server_nor_the_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-real-key")
    with chat_server(lambda _: "hello") as server:
        code = f"print(dict(os.environ), flush=True)\nurllib.request.urlopen('{server.url}/models')"
        episode = await run(code, Script())
    assert "'OPENAI_API_KEY': 'dummy-" in episode.agent.output and "Connection refused" in episode.agent.output
    assert "the-real-key" not in episode.model_dump_json()


async def test_the_agent_is_installed_once_for_all_tasks_and_hides_none_of_their_files(runner):
    setup = "head -c 9 /dev/urandom | base64 >/opt/stamp; echo agent >/opt/mine"
    tasks = [make_task(setup=f"RUN echo task{n} >/opt/mine") for n in range(2)]
    episodes = [
        await run("os.system('cat /opt/stamp /opt/mine')", Script(), task, runner, agent_setup=setup) for task in tasks
    ]
    (stamp, first), (same, second) = (episode.agent.output.split() for episode in episodes)
    assert (same, first, second) == (stamp, "task0", "task1")
    failed = await run("", Script(), agent_setup="echo no such package; false")
    assert "does not install" in failed.outcome.error and "no such package" in failed.outcome.error


async def test_the_agent_is_run_for_each_step_of_a_task():
    files = {"instruction.md": None, "tests/test_final_state.py": None, "solution/solve.sh": None}
    for name in "ab":
        files[f"steps/{name}/instruction.md"] = f"Create /tmp/{name}."
        files[f"steps/{name}/solution/solve.sh"] = f"touch /tmp/{name}"
        files[f"steps/{name}/tests/test.sh"] = f"[ -e /tmp/{name} ] && r=1; echo ${{r-0}} >/logs/verifier/reward.txt"
    episode = await run(LOOP, Oracle(), make_task(toml='[[steps]]\nname="a"\n[[steps]]\nname="b"', more=files))
    assert episode.passed and [message.text for message in episode.turns[1].step.observation] == ["Create /tmp/b."]


async def test_the_openai_package_reads_a_stream(runner):
    reply = Reply(
        text="<think>hm</think>So.",
        reasoning_key="reasoning_content",
        tool_calls=[ToolCall(id="a", name="f", arguments="{}")],
    )
    gateway = Gateway(runner.session(make_task(), EnvSettings()), Answers(reply), "the-model")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        async with http.serving(listener, gateway.answer), openai.AsyncOpenAI(base_url=url, api_key="a") as client:
            assert [model.id async for model in client.models.list()] == ["the-model"]
            options = {
                "model": "m",
                "messages": [{"role": "user", "content": "hi"}],
                "stream_options": {"include_usage": True},
            }
            async with client.chat.completions.stream(**options) as stream:
                whole = await stream.get_final_completion()
    [choice] = whole.choices
    assert (choice.message.content, choice.message.reasoning_content, choice.finish_reason) == (
        "So.",
        "hm",
        "tool_calls",
    )
    assert (choice.message.tool_calls[0].id, choice.message.tool_calls[0].function.arguments) == (
        "a",
        "{}",
    ) and whole.usage


async def test_on_the_hosts_network_only_the_episodes_key_opens_the_gateway(runner):
    gateway = Gateway(runner.session(make_task(), EnvSettings(sandbox={"network": True})), Answers(), "m")
    for key, status in (("another", 401), (gateway.key, 200)):
        request = SimpleNamespace(method="GET", path="/v1/models", headers={b"authorization": f"Bearer {key}".encode()})
        assert (await gateway.answer(request)).status == status


@pytest.mark.parametrize(
    ("model", "given"),
    [
        (EnvSettings, {"agent_setup": "true"}),
        (EnvSettings, {"agent_command": "true", "system_prompt": "Hello."}),
        (EnvSettings, {"agent_command": "true", "protocol": "tools"}),
        (EnvSettings, {"agent_command": "true", "agent_files": {"../etc/passwd": ""}}),
        (CheckSettings, {"agent_command": "true"}),
    ],
)
def test_a_setting_that_nothing_would_read_is_wrong_usage(model, given):
    with pytest.raises(UsageError):
        validate(model, given)


@pytest.mark.parametrize("outside", [False, True])
def test_a_run_of_calls_is_shaped_resumed_regraded_and_exported(tmp_path, outside):
    (tmp_path / "a.py").write_text(LIBRARY + LOOP)
    task, out = write_task(tmp_path / "task"), tmp_path / "run"
    how = (
        ["--agent-command", "python3 /agent/a.py", "--agent-file", tmp_path / "a.py"]
        if outside
        else ["--protocol", "tools"]
    )
    touch = calls(("bash", {"command": "touch /tmp/done"}))
    with chat_server(lambda body: completion("Done.") if body["messages"][-1]["role"] == "tool" else touch) as server:
        command = [
            "eval",
            task,
            "--model",
            "scripted",
            "--base-url",
            server.url,
            "--reward",
            "turns",
            "--out-dir",
            out,
            "--json",
        ]
        report = cli(*command, *how).json
        assert cli(*command, *how).json == report and len(server.requests) == 2
        assert "Repeat its settings" in cli(*command, code=1).stderr
    assert report["passed"] == 1 and report["mean_reward"] < 1
    again = cli("regrade", out, "--out-dir", tmp_path / "again", "--json").json
    assert (again["passed"], again["mean_reward"], again["diverged"]) == (1, report["mean_reward"], [])
    cli("export", out, "--format", "sft", "--out-dir", tmp_path / "sft")
    [row] = map(json.loads, (tmp_path / "sft/train.jsonl").read_text().splitlines())
    assert [message["role"] for message in row["messages"]][-4:] == ["user", "assistant", "tool", "assistant"]
    assert row["messages"][-3]["tool_calls"][0]["function"]["arguments"] == {"command": "touch /tmp/done"}
    assert row["tools"] == server.requests[0]["tools"]
