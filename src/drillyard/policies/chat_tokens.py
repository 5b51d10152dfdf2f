"""A model's chat template and tokenizer. Only the template can write a control token; a message's text stays text."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jinja2

from drillyard.core.chat import images_in, offering, tools_of
from drillyard.core.errors import DrillyardError, RefusedPrompt
from drillyard.core.progress import log
from drillyard.core.records import Image, Message, Text, Tool, ToolCall
from drillyard.core.text import split_reasoning
from drillyard.policies import chat_shapes
from drillyard.policies.parsing import FORMATS, CallFormat, left_open, with_think_tags
from drillyard.policies.vision import Vision

_BREAK = "\ufdd0"
"""Stands within text that spells a control token, where `encode_rendered` starts a new piece. It is no character."""
_MARK = "\u2063"
_QUESTION = Message.of("user", "?")
_THINK_TAGS_AT_END = re.compile(r"(<think>\s*)?(</think>\s*)?\Z")
_TEMPLATE_ERRORS = (jinja2.TemplateError, TypeError, ValueError, LookupError)


@dataclass(frozen=True)
class _ToolUse:
    calls: CallFormat
    in_template: bool = True
    """False for a template that knows no tools, whose model is told of them in plain text."""
    arguments_as_text: bool = False


class ChatTokens:
    def __init__(
        self,
        tokenizer: Any,
        vision: Vision | None = None,
        *,
        end_ids: Iterable[int] = (),
        variables: Mapping[str, Any] | None = None,
    ) -> None:
        """`end_ids` are those at which the sampler stops. `variables` go to the template, as `enable_thinking` does."""
        self._template = vision.processor if vision and vision.processor.chat_template else tokenizer
        if not self._template.chat_template:
            raise DrillyardError(f"{tokenizer.name_or_path} has no chat template. Pass a chat or instruct model.")
        self.tokenizer, self.vision, self._variables = tokenizer, vision, dict(variables or {})
        self._pieces: dict[int, str] = {}
        added = {at: token for at, token in tokenizer.added_tokens_decoder.items() if token.content.strip()[1:]}
        self._special_ids = {at for at, token in added.items() if token.special} | set(tokenizer.all_special_ids)
        self._special = tuple(
            self.piece(at) for at in self._special_ids | ({vision.placeholder_id} if vision else set())
        )
        source = f"{self._template.chat_template}<think></think><tool_call></tool_call><tool_response></tool_response>"
        self._control = (*self._special, *(token.content for token in added.values() if token.content in source))
        self._first_characters = re.compile("|".join({re.escape(token[0]) for token in self._control if token}) or "$^")
        self.end_ids = frozenset(end_ids) or self._own_end_ids()
        self._end = re.compile("|".join(re.escape(self.piece(token)) for token in self.end_ids))

    def render(self, prompt: Sequence[Message]) -> str:
        """The text after which the model replies, for `encode_rendered`."""
        text = self._render(prompt, reply_follows=True)
        if self.vision and (images := images_in(prompt)):
            return self.decode(self.vision.expand(text, images))
        return text

    def encode_rendered(self, text: str, *, follows: bool = False) -> tuple[int, ...]:
        """`follows` is for text that continues other text, to which SentencePiece must not add a space."""
        first, *later = text.split(_BREAK)
        ids = list(self._encode_following(first) if follows else self.encode(first))
        for piece in later:
            ids += self._encode_following(piece)
        return tuple(ids)

    def prompt_ids(self, prompt: Sequence[Message]) -> tuple[int, ...]:
        return self.encode_rendered(self.render(prompt))

    def reply_ids(self, reply: Message, after: str, tools: Sequence[Tool] = ()) -> tuple[int, ...]:
        """The ids by which the model would say this and end its turn, `after` a rendered prompt."""
        said = self._said(reply, tools, self._tool_use if tools or reply.tool_calls else None, after)
        end = self.end_of_turn(said)
        ids = self.encode_rendered(said[: end.start() if end else None], follows=True)
        ends = (token for token in self.end_ids if self.piece(token) == (end[0] if end else self.tokenizer.eos_token))
        return (*ids, next(ends, min(self.end_ids)))

    def end_of_turn(self, rendered: str, start: int = 0) -> re.Match[str] | None:
        return self._end.search(rendered, start)

    def holds(self, rendered: str, text: str) -> bool:
        return text in rendered.replace(_BREAK, "")

    def is_special(self, token: int) -> bool:
        return token in self._special_ids

    @property
    def calls(self) -> CallFormat:
        return self._tool_use.calls

    def encode(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False))

    def piece(self, token: int) -> str:
        if token not in self._pieces:
            self._pieces[token] = self.decode([token])
        return self._pieces[token]

    def _encode_following(self, text: str) -> tuple[int, ...]:
        newline, ids = self.encode("\n"), self.encode(f"\n{text}")
        return ids[len(newline) :] if ids[: len(newline)] == newline else self.encode(text)

    def _own_end_ids(self) -> frozenset[int]:
        after = self._render([_QUESTION, Message.of("assistant", _MARK)], reply_follows=False).rpartition(_MARK)[2]
        ends = [self.tokenizer.eos_token_id, *[token for token in self.encode(after) if self.is_special(token)][:1]]
        return frozenset(token for token in ends if token is not None)

    @cached_property
    def _has_reasoning_field(self) -> bool:
        chat = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "!", "reasoning_content": _MARK}]
        try:
            return _MARK in self._apply([chat[0], {**chat[1], "thinking": _MARK}], (), False)
        except _TEMPLATE_ERRORS:
            return False

    @cached_property
    def _tool_use(self) -> _ToolUse:
        """The first format that reads back a call which the template wrote, and the tokenizer's own before ours."""
        properties = {"line": {"type": "string", "description": "What to run."}}
        parameters = {"type": "object", "properties": properties, "required": ["line"]}
        tool: Any = {"type": "function", "function": {"name": "run", "description": _MARK, "parameters": parameters}}
        call = ToolCall.of("run", line='echo "a b" >c').model_copy(update={"id": "call00001"})
        reply = Message(role="assistant", content=(), tool_calls=(call,))
        own = (getattr(self.tokenizer, "response_template", None) or {}).get("fields", {}).get("tool_calls")
        for as_text in (False, True):
            with suppress(RefusedPrompt):
                use = _ToolUse(FORMATS["hermes"], arguments_as_text=as_text)
                asked = self._render(offering([tool], [_QUESTION]), reply_follows=True, use=use)
                said = self._said(reply, [tool], use, asked)
                said = said[: end.start() if (end := self.end_of_turn(said)) else None]
                for calls in ([CallFormat(own)] if own else []) + list(FORMATS.values()):
                    with suppress(re.error):
                        found = [(one.name, one.values) for one in calls.read(said, [tool])[1]]
                        if found == [(call.name, call.values)] and (_MARK in asked or "\\u2063" in asked):
                            return _ToolUse(calls, arguments_as_text=as_text)
        log.warning(
            "The chat template of %s writes no tool call that can be read back, so the tools are described in the "
            "system message and called in <tool_call> tags. A server would not prompt this model in that way.",
            self.tokenizer.name_or_path,
        )
        return _ToolUse(FORMATS["hermes"], in_template=False)

    def _said(self, reply: Message, tools: Sequence[Tool], use: _ToolUse | None, after: str) -> str:
        """How the template writes a reply, from where the model takes over. Reasoning that `after` opens is closed."""
        frame = offering(tools, [_QUESTION])
        asked = self._render(frame, reply_follows=True, use=use)
        whole = self._render([*frame, reply], reply_follows=False, use=use)
        reasoning = self._as_text(split_reasoning(reply.text)[0])
        if whole.startswith(asked) and bool(left_open(asked)) == bool(left_open(after)):
            said = whole[len(asked) :]
            is_closed = "</think>" in with_think_tags(left_open(after) + said)
            if is_closed or not (reasoning or left_open(after)):
                return said
        header = _THINK_TAGS_AT_END.sub("", asked.removesuffix(left_open(asked)), 1)
        shared = next((at for at, letter in enumerate(header) if whole[at : at + 1] != letter), len(header))
        said = split_reasoning(whole[shared:])[1].lstrip("\n")
        if left_open(after):
            return f"{(reasoning or '').strip()}\n</think>\n\n{said}"
        may_reason = reasoning and not after.rstrip().endswith("</think>")  # the template dropped it from the history
        return f"<think>{reasoning}</think>{said}" if may_reason else said

    def _render(self, messages: Sequence[Message], *, reply_follows: bool, use: _ToolUse | None = None) -> str:
        tools: Any = self._as_text(list(tools_of(messages)))
        if not use and (tools or any(message.tool_calls or message.role == "tool" for message in messages)):
            use = self._tool_use
        chat = [self._as_chat(message, use) for message in messages]
        if use and not use.in_template:
            chat, tools = chat_shapes.tools_in_text(chat, tools), ()
        problem = None
        for reshape in chat_shapes.IN_ORDER:
            try:
                return self._apply(chat := reshape(chat), tools, reply_follows)
            except _TEMPLATE_ERRORS as error:
                problem = problem or error
        raise RefusedPrompt(f"The model's chat template refuses these messages: {problem}")

    def _apply(self, chat: Sequence[Mapping[str, Any]], tools: Sequence[Tool], reply_follows: bool) -> str:
        if self.vision:
            chat = [{**message, "content": chat_shapes.as_parts(message["content"])} for message in chat]
        options = {**self._variables, **({"tools": list(tools)} if tools else {})}
        return str(
            self._template.apply_chat_template(chat, tokenize=False, add_generation_prompt=reply_follows, **options)
        )

    def _as_chat(self, message: Message, use: _ToolUse | None) -> dict[str, Any]:
        """A system message may name tags such as `<tool_call>`, since its author means the model's own."""
        tokens = self._special if message.role == "system" else self._control
        chat: dict[str, Any] = {"role": message.role, "content": self._as_text(message.text, tokens)}
        reasoning, answer = self._as_text(split_reasoning(message.text)) if message.role == "assistant" else (None, "")
        if any(isinstance(part, Image) for part in message.content):
            chat["content"] = [
                {"type": "text", "text": self._as_text(part.text, tokens)}
                if isinstance(part, Text)
                else {"type": "image"}
                for part in message.content
            ]
        elif reasoning is not None and self._has_reasoning_field:
            chat |= {"content": answer.lstrip(), **dict.fromkeys(("reasoning_content", "thinking"), reasoning.strip())}
        elif reasoning is not None:
            chat["content"] = f"<think>{reasoning}</think>{answer}"
        for call in message.tool_calls:
            values = self._as_text(call.values or {})
            arguments = json.dumps(values, ensure_ascii=False) if use and use.arguments_as_text else values
            function = {"name": self._as_text(call.name), "arguments": arguments}
            entry = {"id": self._as_text(call.id), "type": "function", "function": function}
            chat.setdefault("tool_calls", []).append(entry)
        if message.tool_call_id is not None:
            chat["tool_call_id"] = self._as_text(message.tool_call_id)
        return chat

    def _as_text(self, value: Any, tokens: tuple[str, ...] | None = None) -> Any:
        """The same value, with a break in each spelling of a control token."""
        if isinstance(value, str):
            spellings = self._control if tokens is None else tokens
            return self._first_characters.sub(
                lambda first: first[0] + _BREAK * value.startswith(spellings, first.start()), value
            )
        if isinstance(value, Mapping):
            return {self._as_text(key): self._as_text(item) for key, item in value.items()}
        return [self._as_text(item) for item in value] if isinstance(value, list | tuple) else value
