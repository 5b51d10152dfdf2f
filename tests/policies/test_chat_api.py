import socket

import pytest
from support import chat_server, completion

from drillyard.core.errors import ContextOverflow, DrillyardError, FaultError
from drillyard.core.records import Image, Message, Text
from drillyard.policies.chat_api import ChatApi

PROMPT = [Message.of("user", "hi")]


async def ask(server, model="scripted", prompt=PROMPT):
    async with ChatApi(model, server.url, backoff_s=0.001) as policy:
        return await policy.reply(prompt, max_tokens=9)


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
        ((400, {"error": "This model's maximum context length is 8"}), "scripted", ContextOverflow, "context", 1),
        ((401, {}), "scripted", DrillyardError, "OPENAI_API_KEY", 1),
        ((404, {}), "other", DrillyardError, "offers scripted, not other. Pass --model scripted", 1),
    ],
)
async def test_lasting_errors_are_told_apart(answer, model, error, words, requests):
    with chat_server(lambda _: answer) as server, pytest.raises(error, match=words) as raised:
        await ask(server, model)
    assert issubclass(raised.type, FaultError) == (error is FaultError) and len(server.requests) == requests


async def test_a_dead_server_is_found_before_any_episode():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(DrillyardError, match="No server answers"):
            await ChatApi("m", f"http://127.0.0.1:{unused.getsockname()[1]}/v1").__aenter__()


async def test_images_go_out_and_separate_reasoning_comes_back():
    answer = 200, {"choices": [{"message": {"content": None, "reasoning_content": "hm"}}]}
    with chat_server(lambda _: answer) as server:
        reply = await ask(server, prompt=[Message(role="user", content=(Text(text="see"), Image(png=b"png")))])
    assert reply.text == "<think>hm</think>"
    assert server.requests[0]["messages"][0]["content"][1]["image_url"]["url"] == "data:image/png;base64,cG5n"
