"""Prompts and replies as tokens, under the chat templates that model families publish. TRL ships copies of them."""

import copy
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import MODEL, make_task

from drillyard.core.chat import offering
from drillyard.core.records import Message, Reply, Text, Tokens, ToolCall
from drillyard.core.settings import EnvSettings
from drillyard.core.text import split_reasoning, strip_reasoning
from drillyard.core.tools import BASH, calling
from drillyard.integrations.token_server import ServerPolicy
from drillyard.policies.chat_tokens import ChatTokens
from drillyard.policies.parsing import FORMATS
from drillyard.policies.transcript import Transcript
from drillyard.rollout.runners import run_episode
from drillyard.train.samples import samples_of

ENDS = {
    "smollm2": ["<|im_end|>"],
    "qwen2_5": ["<|im_end|>"],
    "qwen3": ["<|im_end|>"],
    "qwen3_5_think": ["<|im_end|>"],
    "nemotron_3_nano": ["<|im_end|>"],
    "deepseek_r1_distill": ["<｜end▁of▁sentence｜>"],  # noqa: RUF001
    "deepseekv3": ["<｜end▁of▁sentence｜>"],  # noqa: RUF001
    "glm4_7": ["<|user|>", "<|observation|>"],
    "gptoss": ["<|return|>", "<|call|>"],
    "llama3_1": ["<|eot_id|>"],
    "gemma4": ["<turn|>", "<|tool_response>"],
    "mistral_medium_3_5": ["</s>"],
}
OPEN_THINK = ["qwen3_5_think", "nemotron_3_nano", "deepseek_r1_distill", "glm4_7"]
SPECIAL = re.compile(r"<[|\uff5c][^\s<>]+>|<\w+\|>|\[/?[A-Z_]{4,}\]")
OPENING = [Message.of("system", "Work."), Message.of("user", "List the files.")]
COMMAND = "cat > 'a b' <<EOF\n  \"é\": {1}\\n\nEOF"


@cache
def plain_tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(MODEL)


@cache
def chat_of(family):
    """One small vocabulary, with the family's template and control tokens."""
    tokenizer = copy.deepcopy(plain_tokenizer())
    source = Path(find_spec("trl").origin).with_name("chat_templates") / f"{family}.jinja"
    tokenizer.chat_template = template = source.read_text()
    tokenizer.add_tokens(sorted({*SPECIAL.findall(template), *ENDS[family]}), special_tokens=True)
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>", "</tool_response>"])
    tokenizer.eos_token = ENDS[family][0]
    return ChatTokens(tokenizer, end_ids=tokenizer.convert_tokens_to_ids(ENDS[family]))


def sampled(transcript, prompt, ids):
    asked = transcript.ask(prompt, 500)
    return transcript.read(asked, Tokens(prompt_ids=asked.ids, sampled_ids=ids, logprobs=(0.0,) * len(ids)))


def written(chat, prompt, reply):
    transcript = Transcript(chat, 9999)
    return transcript.write(transcript.ask(prompt, 500), reply).tokens.sampled_ids


def result(reply, text):
    return Message(role="tool", content=(Text(text=text),), tool_call_id=reply.tool_calls[0].id)


@pytest.mark.parametrize("family", ENDS)
def test_a_call_is_read_back_and_its_result_stays_text(family):
    chat, prompt = chat_of(family), offering([BASH], OPENING)
    transcript = Transcript(chat, 9999)
    call = ToolCall.of("bash", command=COMMAND).model_copy(update={"id": "call00001"})
    reply = sampled(transcript, prompt, written(chat, prompt, Reply(text="", tool_calls=[call])))
    assert [(call.name, call.values) for call in reply.tool_calls] == [("bash", {"command": COMMAND})]
    assert not reply.truncated and not strip_reasoning(reply.text).strip()
    assert chat._tool_use.in_template == (family not in ("smollm2", "deepseek_r1_distill", "deepseekv3"))
    control = {at: token.content for at, token in chat.tokenizer.added_tokens_decoder.items()}
    output = "x".join(control.values())
    plain, hostile = (transcript.ask([*prompt, reply.message, result(reply, text)], 9).ids for text in ("x", output))
    assert [at for at in hostile if at in control] == [at for at in plain if at in control]
    assert output in chat.decode(hostile).replace('\\"', '"')


@pytest.mark.parametrize("family", OPEN_THINK)
def test_reasoning_that_the_template_opened_is_closed_in_a_demonstration_and_never_carried_out(family):
    chat, command = chat_of(family), "<command>ls</command>"
    assert chat.render(OPENING).rstrip().endswith("<think>")
    ids = written(chat, OPENING, Reply(text=command))
    assert chat.decode(ids).lstrip().startswith("</think>")
    assert strip_reasoning(sampled(Transcript(chat, 9999), OPENING, ids).text).strip() == command
    cut = chat.encode(f'Maybe {command} or <tool_call>{{"name": "bash", "arguments": {{}}}}</tool_call>')
    reply = sampled(Transcript(chat, 9999), offering([BASH], OPENING), cut)
    assert reply.truncated and not reply.tool_calls and not strip_reasoning(reply.text)


@pytest.mark.parametrize("family", [*OPEN_THINK[:2], "qwen3", "glm4_7", "gptoss"])
def test_reasoning_stays_within_a_round_of_calls_and_the_turns_merge(family):
    chat, prompt = chat_of(family), offering([BASH], OPENING)
    transcript, said = (
        Transcript(chat, 9999),
        calling("bash", command="ls").model_copy(update={"text": "<think>Look.</think>"}),
    )
    ids = written(chat, prompt, said)
    if family == "glm4_7":  # its template ends no turn, and the model goes on to the next role's token
        ids = (*ids[:-1], *chat.encode("<|observation|>"))
    reply = sampled(transcript, prompt, ids)
    assert split_reasoning(reply.text)[0].strip() == "Look." and reply.tool_calls[0].values == {"command": "ls"}
    later = [*prompt, reply.message, result(reply, "a")]
    assert transcript.ask(later, 9).ids == chat.prompt_ids(later)
    assert chat.prompt_ids(later)[: len(reply.tokens.prompt_ids + ids)] == reply.tokens.prompt_ids + ids


@pytest.mark.parametrize("family", [*OPEN_THINK, "qwen3", "gptoss"])
def test_reasoning_that_the_template_drops_is_not_shown_again(family):
    chat = chat_of(family)
    transcript = Transcript(chat, 9999)
    reply = sampled(transcript, OPENING, written(chat, OPENING, Reply(text="<think>Secret.</think>Hello.")))
    assert [part.strip() for part in split_reasoning(reply.text)] == ["Secret.", "Hello."]
    later = [*OPENING, reply.message, Message.of("user", "Again.")]
    ids = transcript.ask(later, 9).ids
    assert ids == chat.prompt_ids(later) and "Secret" not in chat.decode(ids) and "Hello." in chat.decode(ids)


@pytest.mark.parametrize(("family", "one_sequence"), [("qwen2_5", False), ("smollm2", False), ("qwen3", True)])
async def test_an_engine_trains_on_calls_as_they_were_sampled_and_never_on_results(family, one_sequence):
    chat, think = chat_of(family), "<think></think>" * one_sequence
    said = [
        think + '<tool_call>{"name":"bash","arguments":{"command":"echo ma""rker',
        '<tool_call>{ "name":"bash","arguments":{"command":"touch /tmp/done"} }</tool_call>' * 2,
        "Done.",
    ]
    replies = [[*chat.encode(text), chat.tokenizer.eos_token_id] for text in said]
    script = iter(replies)

    async def generate(ids, room, images):
        return next(script), None

    policy = ServerPolicy(generate, chat.tokenizer, 9999, one_sequence=one_sequence)
    episode = await run_episode(make_task(), policy, settings=EnvSettings(protocol="tools"))
    [sample] = samples_of(episode)
    assert episode.passed and [sample.ids[at] for at in sample.positions] == [token for ids in replies for token in ids]
    unlearnt = chat.decode([token for at, token in enumerate(sample.ids) if at not in sample.positions])
    assert unlearnt.count("[exit code 0]") == 2 and "not a whole JSON" in unlearnt


def test_a_reply_ends_with_the_token_that_completes_a_stop_string():
    chat = chat_of("smollm2")
    transcript, ids = Transcript(chat, 999), chat.encode("one two three four")
    asked = transcript.ask(OPENING, 4)
    reply = transcript.read(asked, Tokens(prompt_ids=asked.ids, sampled_ids=ids, logprobs=(0.0,) * 4), ["o th"])
    assert (reply.text, reply.truncated, reply.tokens.sampled_ids, len(reply.tokens.logprobs)) == (
        "one tw",
        False,
        ids[:3],
        3,
    )


@given(st.lists(st.sampled_from(["<|im_start|>", "<|im_", "end|>", "<", "\ufdd0", "\n", " ", "a", "<|endoftext|>"])))
def test_no_text_becomes_a_control_token(parts):
    chat, text = chat_of("smollm2"), "".join(parts)
    ids = chat.prompt_ids([Message.of(role, text) for role in ("system", "user", "assistant", "user")])
    assert (
        sum(map(chat.is_special, ids)) == 9 and chat.decode(ids).count(text.replace("\ufdd0", "") + "<|im_end|>") >= 4
    )


@given(
    st.lists(
        st.sampled_from(
            [
                "<tool_call>",
                "</tool_call>",
                "<function=f>",
                "</function>",
                '{"name": "f"',
                ', "arguments": ',
                ', "parameters":',
                "{",
                "}",
                "[",
                "1",
                '"\\ud800"',
                "[TOOL_CALLS]f[ARGS]",
            ]
        )
    )
)
def test_any_reply_can_be_read_and_stored(parts):
    for calls in FORMATS.values():
        outside, found = calls.read("".join(parts), [BASH])
        reply = Reply(text=outside, tool_calls=found)
        assert Reply.model_validate_json(reply.model_dump_json()) == reply
