"""Whatever it is given, a parser of ours returns or raises its own error, so that one bad input harms only itself."""

from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from drillyard.core.errors import DrillyardError
from drillyard.core.files import parse_json, parse_toml
from drillyard.core.records import ToolCall
from drillyard.core.text import printable, split_reasoning, strip_reasoning
from drillyard.rollout.gateway import wire
from drillyard.sandbox.compose import compose_file
from drillyard.sandbox.file import File
from drillyard.sandbox.grading import rewards
from drillyard.sandbox.guard import asked_names
from drillyard.sandbox.image import Image
from drillyard.sandbox.images import definition, dockerfile
from drillyard.worlds.agentbench import protocol as agentbench
from drillyard.worlds.android import actions
from drillyard.worlds.terminal import config, terminal_bench
from drillyard.worlds.terminal import protocol as terminal
from drillyard.worlds.vimgolf import keys
from drillyard.worlds.vimgolf import protocol as vim


def data(text):
    return text.encode(errors="replace")


# Each with what else it may raise, and the text that leads into its depths.
PARSERS = {
    "terminal reply": (terminal.parse, (), "<command>"),
    "agentbench reply": (agentbench.TextProtocol(long_answers=True).parse, (), "Act: answer("),
    "agentbench call": (agentbench.ToolProtocol().parse, (), '<tool_call>{"name": "bash_action", "arguments": '),
    "phone reply": (actions.parse, (actions.Invalid,), 'Action: {"action_type": '),
    "vim reply": (lambda text: (vim.answer_of(text), vim.termexec_of(text)), (), "<termexec>"),
    "vim keys": (lambda text: (keys.from_notation(text), keys.from_terminal(text)), (ValueError,), "<C-"),
    "reasoning": (lambda text: (split_reasoning(text), strip_reasoning(text), printable(text)), (), "<think>"),
    "tool call": (lambda text: ToolCall.model_construct(name="bash", arguments=text).values, (), '{"command": '),
    "gateway request": (lambda text: wire.read_request(data(text)), (ValueError,), '{"messages": [{"content": '),
    "json": (lambda text: parse_json(text, Path("file")), (), ""),
    "toml": (parse_toml, (ValueError,), "a = {"),
    "task.toml": (lambda text: config.parse_config(data(text)), (), "[metadata]\na = "),
    "task.yaml": (lambda text: terminal_bench.parse_yaml({"f": File(data(text))}, "f", TypeAdapter(dict)), (), "a: "),
    "compose": (lambda text: compose_file.parse(data(text).decode(), {}), (), "services:\n  a:\n    image: "),
    "env file": (lambda text: compose_file.parse_env_file(".env", data(text).decode(), {}), (), "A="),
    "dockerfile": (lambda text: dockerfile.parse_dockerfile(data(text).decode(), {}, Image(())), (), "FROM a\nENV a="),
    "definition": (lambda text: definition.parse_definition(text, {}, Image(())), (), "Bootstrap: docker\nFrom: a\n%"),
    "reward": (lambda text: rewards.read_rewards("reward.json", text), (ValueError,), '{"reward": '),
    "results": (lambda text: (rewards.read_summary(text), rewards.read_ctrf(text)), (), '{"results": '),
    "instruction": (asked_names, (), "install "),
}
PIECES = [
    *"[]{}()<>\"'`\\$:=,.-#%&*!|@ \t\n\r\0\x1b\ud800é1a",
    *(
        "${",
        "${a:-",
        '{"a":',
        "a.",
        "- ",
        "? ",
        "\n  ",
        "<think>",
        "</think>",
        "```",
        "<<E\n",
        "1e999",
        "null",
        "&a ",
        "*a",
    ),
]


def parse(name, text):
    parser, allowed, start = PARSERS[name]
    for whole in (text, start + text):
        with suppress(DrillyardError, *allowed):
            parser(whole)


@pytest.mark.parametrize("name", PARSERS)
@settings(max_examples=40)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text(name, text):
    parse(name, text)


@pytest.mark.parametrize("name", PARSERS)
def test_deep_nesting_and_long_runs(name):
    for opening, closing in (("[", "]"), ('{"a":', "}"), ("(", ")"), ("${a:-", "}"), ("a.", ""), ("- ", ""), ("9", "")):
        parse(name, opening * 5000 + "1" + closing * 5000)
