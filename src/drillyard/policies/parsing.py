"""From the text that a model sampled to its reasoning, its answer and its tool calls."""

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from drillyard.core.records import Tool, ToolCall

_OTHER_REASONING_TAGS = {
    "<|channel|>analysis<|message|>": "<|end|>",
    "<|channel>thought\n": "<channel|>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
}
_CHANNEL_HEADER = re.compile(r"<\|start\|>assistant|<\|channel\|>final<\|message\|>")
_OPENERS = "|".join(re.escape(tag.strip()) for tag in ("<think>", *_OTHER_REASONING_TAGS))
_OPEN_AT_END = re.compile(rf"(?:{_OPENERS})\s*\Z")
_NAMED = {"function": {"name": "{name}", "arguments": "{content}"}}


def left_open(prompt_text: str) -> str:
    """The tag by which a rendered prompt ends inside a block of reasoning, or nothing."""
    found = _OPEN_AT_END.search(prompt_text[-100:])
    return found[0] if found else ""


def with_think_tags(text: str) -> str:
    """A reply whose reasoning, however its model marks it, stands in `<think>` tags."""
    for opening, closing in _OTHER_REASONING_TAGS.items():
        if text.lstrip().startswith(opening):
            text = text.replace(opening, "<think>", 1).replace(closing, "</think>", 1)
    return _CHANNEL_HEADER.sub("", text)


@dataclass(frozen=True)
class CallFormat:
    field: Mapping[str, Any]
    """The `tool_calls` field of a transformers response template."""

    def read(self, text: str, tools: Sequence[Tool], *, cut: bool = False) -> tuple[str, list[ToolCall]]:
        """The text outside the calls, and the calls. Each is parsed alone, so that a torn one spoils no other."""
        opening, closing = (re.compile(self._pattern(side), re.DOTALL) for side in ("open", "close"))
        outside, calls, at = "", [], 0
        while (opened := opening.search(text, at)) and opened.end() > at:
            outside += text[at : opened.start()]
            closed = closing.search(text, opened.end())
            body = text[opened.end() : closed.start() if closed else None]
            at = closed.end() if closed else len(text)
            name = opened.groupdict().get("name")
            whole = self._parsed(text[opened.start() : at], tools) if closed or not cut else None
            calls.append(whole or _as_written(name, body))
        return ((outside + text[at:]).rstrip() if calls else text), calls

    def _pattern(self, side: str) -> str:
        literals = self.field.get(side, r"\Z")
        spelled = "|".join(map(re.escape, [literals] if isinstance(literals, str) else literals))
        return str(self.field.get(f"{side}_pattern", spelled))

    def _parsed(self, region: str, tools: Sequence[Tool]) -> ToolCall | None:
        try:
            from transformers.utils.chat_parsing import parse_response

            template = {"start_anchor": "\0", "fields": {"call": {"transform": _NAMED, **self.field, "repeats": True}}}
            function = parse_response(region, template, prefix="", tools=list(tools))["call"][0]["function"]
            return ToolCall.of(function["name"], **function.get("arguments", {}))
        except (ImportError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return None  # the call is torn, or an engine has pinned a transformers that is older than its parser


def _as_written(name: str | None, body: str) -> ToolCall:
    """A call that the parser gave up on keeps its text, and is whole only if that is JSON."""
    if name is None:
        try:
            call = json.loads(body, strict=False)
            given = call.get("arguments", {})
            return ToolCall.of(call["name"], **(json.loads(given) if isinstance(given, str) else given))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            named = re.search(r'"name":\s*"([\w.-]{1,64})"', body)
            name, body = named[1] if named else "", body.partition('"arguments":')[2] or body
    return ToolCall(name=name, arguments=body.strip() or "(nothing)")


FORMATS = {
    name: CallFormat(field)
    for name, field in tomllib.loads(Path(__file__).with_name("call_formats.toml").read_text("utf-8")).items()
}
