import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drillyard.worlds.agentbench.judge import may_write
from drillyard.worlds.agentbench.problem import ProblemScript
from drillyard.worlds.agentbench.protocol import Action, TextProtocol, ToolProtocol, observation

TEXT, TOOLS = TextProtocol(long_answers=False), ToolProtocol()
CALL = {"id": "1", "function": {"name": "answer_action", "arguments": '{"value": 4, "unit": "files"}'}}


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ("Act: BASH\n```bash\na\n```\n```sh\nb\n```\n```bash\nc\n```", Action("bash", "a\n\nc")),
        ("Act: bash\r\n```bash\r\nls\r\n```", Action("bash", "ls")),
        ("Act: answer(1)\nAct: Answer (f(2)) ok\nAct: dance\nAct: answer 3", Action("answer", "f(2)")),
        ("Act: finish", Action("finish", "None")),
        ("<think>Act: finish</think>nothing", None),
        ("act: finish", None),
        ("Act: answer(a\nb)", None),
    ],
)
def test_text_replies(reply, action):
    assert TEXT.parse(reply) == action


def test_an_answer_may_span_lines_unless_scoring_is_upstream():
    assert TextProtocol(long_answers=True).parse("Act: answer(a\nb)") == Action("answer", "a\nb")


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        (json.dumps({"role": "assistant", "tool_calls": [CALL, {}]}), Action("answer", "4")),
        (f"So.<tool_call>{json.dumps(CALL)}</tool_call><tool_call>x", Action("answer", "4")),
        ('{"name": "finish_action", "arguments": {"thought": "7"}}', Action("finish", "7")),
        ('{"name": "bash_action", "arguments": {}}', None),
        ('{"name": "bash_action", "arguments": {"script": 1}}', None),
        ('{"name": "other", "arguments": {"a": "b"}}', None),
        pytest.param("[" * 100_000, None, id="deep"),
    ],
)
def test_tool_calls(reply, action):
    assert TOOLS.parse(reply) == action


@given(st.sampled_from(["bash", "answer"]), st.text())
def test_any_call_that_is_written_is_read_back(kind, text):
    assert TOOLS.parse(TOOLS.write(Action(kind, text))) == Action(kind, text)


@given(st.lists(st.sampled_from(["Act:", " ", "\n", "answer", "bash", "(", ")", "```", "İ", "{", "[", '"name"', ":"])))
def test_an_action_holds_only_text_of_its_reply(pieces):
    reply = "".join(pieces)
    assert TOOLS.parse(reply) is None
    if (action := TextProtocol(long_answers=True).parse(reply)) and action.kind == "answer":
        assert f"({action.text})" in reply


def test_output_is_cut_only_past_800_characters():
    assert observation("#" * 800).text.count("#") == 800
    assert observation("#" * 801).text.count("#") == 780 and "cut" in observation("#" * 801).text
    assert observation("").text == "The shell printed nothing."


@pytest.mark.parametrize(
    "code", ["ls > a", "x=$(sed -i s/a/b/ f)", "a | tee b", "find . -delete", "./run.sh", "sort -o a a"]
)
def test_examples_that_write_are_known(code):
    assert may_write(ProblemScript(code=code))


@pytest.mark.parametrize("code", ["ps -e | wc -l", "# make a > b\nawk '$1 > 2' /a/b 2>/dev/null", "du -sh /usr 2>&1"])
def test_examples_that_only_read_run_in_place(code):
    assert not may_write(ProblemScript(code=code))
