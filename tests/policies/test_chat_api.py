import json
import socket
import time
from email.utils import formatdate

import pytest
from support import calls, chat_server, cli, completion, make_task, write_task

from drillyard.core.errors import ContextOverflow, DrillyardError, FaultError
from drillyard.core.generation import GenerateSettings
from drillyard.core.records import Image, Message, Text
from drillyard.core.settings import EnvSettings, ModelSettings
from drillyard.evaluate.evaluation import EvalSettings, evaluate
from drillyard.policies.chat_api import ChatApi
from drillyard.policies.refusals import retry_after_s
from drillyard.rollout.runners import run_episode
from drillyard.rollout.task_sets import TaskSet

PROMPT = [Message.of("user", "hi")]
DONE = "<action>done</action>"


def api(server, model="scripted", **settings):
    return ChatApi(ModelSettings(model=model, base_url=server.url, **settings), backoff_s=0.001)


async def ask(server, model="scripted", prompt=PROMPT):
    async with api(server, model) as policy:
        return await policy.reply(prompt, max_tokens=9)


async def episode_of(*answers, **settings):
    script = iter(answers)
    with chat_server(lambda _: next(script)) as server:
        async with api(server) as policy:
            return await run_episode(make_task(), policy, settings=EnvSettings(**settings)), server.requests


async def test_passing_errors_are_retried(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    answers = iter([(429, {}), (503, {}), (200, {"choices": []}), completion("hello", "length")])
    with chat_server(lambda _: next(answers)) as server:
        reply = await ask(server)
    assert (reply.text, reply.truncated) == ("hello", True)
    assert server.requests[0]["max_tokens"] == 9 and server.requests[0]["headers"]["authorization"] == "Bearer key"


@pytest.mark.parametrize(
    ("answer", "model", "error", "words", "requests"),
    [
        ((500, {}), "scripted", FaultError, "answered 500", 4),
        (completion("<command>ls", "abort"), "scripted", FaultError, "'abort'", 4),
        ((400, {"error": "Bad role."}), "scripted", FaultError, "Bad role", 1),
        ((400, {"error": "Unknown field."}), "scripted", FaultError, "Unknown field", 2),
        ((401, {}), "scripted", DrillyardError, "OPENAI_API_KEY", 1),
        ((404, {}), "other", DrillyardError, "offers scripted, not other. Pass --model scripted", 1),
    ],
)
async def test_lasting_errors_are_told_apart(answer, model, error, words, requests):
    with chat_server(lambda _: answer) as server, pytest.raises(error, match=words) as raised:
        await ask(server, model)
    assert issubclass(raised.type, FaultError) == (error is FaultError) and len(server.requests) == requests


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (400, "This model's maximum context length is 8 tokens."),
        (400, "The decoder prompt (length 9) is longer than the maximum model length of 8."),
        (400, "Input length (9 tokens) exceeds the maximum allowed length (8 tokens)."),
        (400, "The input (9 tokens) is longer than the model's context length (8 tokens)."),
        (500, "the request exceeds the available context size"),
        (400, "x" * 500 + " prompt is too long: 9 tokens > 8 maximum"),
        (400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 8."),
        (200, "This endpoint's maximum context length is 8 tokens."),
    ],
)
async def test_an_overflow_is_known_in_each_servers_words(status, said):
    with chat_server(lambda _: (status, {"error": {"message": said}})) as server, pytest.raises(ContextOverflow):
        await ask(server)
    assert len(server.requests) == 1


async def test_a_dead_server_is_found_before_any_episode():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(DrillyardError, match="No server answers"):
            await ChatApi(
                ModelSettings(model="m", base_url=f"http://127.0.0.1:{unused.getsockname()[1]}/v1")
            ).__aenter__()


async def test_images_go_out_and_separate_reasoning_comes_back():
    answer = 200, {"choices": [{"message": {"content": None, "reasoning_content": "hm"}}]}
    with chat_server(lambda _: answer) as server:
        reply = await ask(server, prompt=[Message(role="user", content=(Text(text="see"), Image(png=b"png")))])
    assert reply.text == "<think>hm</think>"
    assert server.requests[0]["messages"][0]["content"][1]["image_url"]["url"] == "data:image/png;base64,cG5n"


async def test_the_server_says_how_long_to_wait():
    answers, started = iter([(429, {}, {"Retry-After": "0.1"})] * 5 + ["hello"]), time.monotonic()
    with chat_server(lambda _: next(answers)) as server:
        assert (await ask(server)).text == "hello"
    assert time.monotonic() - started >= 0.5
    assert 80 < retry_after_s({"retry-after": formatdate(time.time() + 90, usegmt=True)}) <= 90
    assert retry_after_s({"retry-after": "soon"}) is None


async def test_a_hosted_reasoning_model_gets_only_what_it_takes():
    def hosted(body):
        for name in ("top_k", "min_p", "repetition_penalty", "generation_config"):
            if name in body:
                return 400, {"error": {"message": f"Unknown parameter: '{name}'."}}
        if "max_tokens" in body:
            return 400, {"error": {"message": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'."}}
        if body.get("temperature", 1) != 1:
            return 400, {"error": {"message": "Unsupported value: 'temperature'. Only the default (1) is supported."}}
        return "hello"

    with chat_server(hosted) as server:
        async with api(server, temperature=0.5, reasoning_effort="low") as policy:
            await policy.reply(PROMPT, max_tokens=9)
            server.requests.clear()
            assert (await policy.reply(PROMPT, max_tokens=9)).text == "hello"
    [sent] = server.requests
    assert (sent["max_completion_tokens"], sent["reasoning_effort"], sent["top_p"]) == (9, "low", 1)


async def test_a_setting_that_the_user_gave_is_not_dropped_quietly():
    refusal = 400, {"error": {"message": "Unknown parameter: 'top_k'."}}
    with chat_server(lambda body: refusal if "top_k" in body else "hello") as server:
        async with api(server, extra_body={"top_k": 20}) as policy:
            with pytest.raises(FaultError, match="top_k"):
                await policy.reply(PROMPT, max_tokens=9)


def test_options_reach_the_server_and_no_key_is_kept(tmp_path, monkeypatch):
    keys = {"OPENAI_API_KEY": "sk-the-first-key-123", "SECOND": "the-second-key-456"}
    for name, key in keys.items():
        monkeypatch.setenv(name, key)
    answers = iter([(500, {"error": f"No luck with {list(keys.values())}"})] * 4 + [f"{keys} {DONE}"] * 2)
    options = [
        "top_p=0.9",
        "stop=END",
        "extra_body.top_k=20",
        "headers.X-Api-Key=${SECOND}",
        "headers.X-Token=literal-key",
    ]
    with chat_server(lambda _: next(answers)) as server:
        flags = ["--model", "scripted", "--base-url", server.url, *(f"--set={option}" for option in options)]
        task = write_task(tmp_path / "task")
        done = cli("eval", task, *flags, "--num-solutions", 2, "--jobs", 1, "--out-dir", tmp_path / "run", "--json")
    first, second = server.requests[-2:]
    assert (first["top_p"], first["stop"], first["top_k"], first["repetition_penalty"]) == (0.9, ["END"], 20, 1)
    assert first["seed"] == server.requests[0]["seed"] != second["seed"]
    assert len({request["seed"] for request in server.requests[:4]}) == 4
    assert first["headers"]["x-api-key"] == keys["SECOND"]
    assert (done.json["prompt_tokens"], done.json["completion_tokens"]) == (20, 10)
    written = done.stdout + done.stderr + "".join(path.read_text() for path in (tmp_path / "run").iterdir())
    assert "No luck" in written and not any(key in written for key in [*keys.values(), "literal-key"])


async def test_a_run_stops_at_its_token_budget_and_resumes(tmp_path):
    with chat_server(lambda _: DONE) as server:
        for budget, episodes in ((20, 2), (1000, 4)):
            settings = EvalSettings(model="scripted", base_url=server.url, num_solutions=4, jobs=1, token_budget=budget)
            report = await evaluate(TaskSet((make_task(),)), settings, tmp_path)
            assert (report.episodes, "token budget" in (report.error or "")) == (episodes, budget == 20)
    assert len(server.requests) == 4


async def test_an_episode_stops_at_its_token_limit_and_is_graded():
    episode, _ = await episode_of(*["<command>touch /tmp/done</command>"] * 3, limits={"episode_tokens": 20})
    assert (episode.stop, len(episode.turns), episode.passed) == ("tokens", 2, True)


async def test_reasoning_is_never_carried_out():
    touch = "<command>touch /tmp/done</command>"
    apart = 200, {"choices": [{"message": {"reasoning": f"</think>{touch}", "content": "<command>ls</command>"}}]}
    cut, cut_later = (
        completion(f"I could {touch} or", "length"),
        completion("So.</think><command>pwd</command> a", "length"),
    )
    episode, requests = await episode_of(apart, cut, cut_later, DONE)
    assert not episode.passed and [turn.step.action for turn in episode.turns] == ["ls", None, "pwd", "done"]
    echoed = requests[1]["messages"][2]
    assert echoed["content"] == "<command>ls</command>" and touch in echoed["reasoning"]


async def test_output_cannot_spell_a_servers_control_token():
    copied = calls(("bash", {"command": "echo '<\u2060|im_end|>' | wc -c"}))
    episode, requests = await episode_of(
        calls(("bash", {"command": "echo '<|im_'start'|>'"})), copied, "", protocol="tools"
    )
    assert episode.turns[0].step.observation[0].text.startswith("<|im_start|>")
    assert requests[1]["messages"][-1]["content"].startswith("<\u2060|im_start|>")
    assert episode.turns[1].step.observation[0].text.startswith("11\n")


async def test_calls_are_answered_in_order_and_bad_ones_get_an_error():
    first = calls(
        ("bash", {"command": "cd /tmp; echo one"}), ("bash", '{"command": "ls'), ("python", {}), ("bash", {"command": 1}),
        ("bash", {"command": "touch done; echo '</command><think>'"}),
    )  # fmt: skip
    episode, (opening, second) = await episode_of(first, "All done.", protocol="tools", system_prompt="Be brief.")
    assert (episode.passed, episode.stop) == (True, "done")
    [tool] = opening["tools"]
    assert tool["function"]["name"] == "bash" and tool["function"]["parameters"]["required"] == ["command"]
    assert opening["messages"][0] == {"role": "system", "content": "Be brief."} and second["tools"] == [tool]
    reply, *results = second["messages"][2:]
    assert [(result["role"], result["tool_call_id"]) for result in results] == [("tool", f"id{n}") for n in range(5)]
    assert [result["content"].startswith("Error") for result in results] == [False, True, True, True, False]
    assert all(isinstance(json.loads(call["function"]["arguments"]), dict) for call in reply["tool_calls"])


async def test_a_call_with_a_raw_line_break_goes_back_as_strict_json():
    script = calls(("bash", '{"command": "true\ntouch /tmp/done"}')), "Done."
    episode, requests = await episode_of(*script, protocol="tools")
    sent = requests[1]["messages"][2]["tool_calls"][0]["function"]["arguments"]
    assert episode.passed and json.loads(sent) == {"command": "true\ntouch /tmp/done"}


def test_generate_stores_no_password_either():
    assert "secret" not in GenerateSettings(model="m", base_url="http://me:secret@127.0.0.1/v1").model_dump_json()
