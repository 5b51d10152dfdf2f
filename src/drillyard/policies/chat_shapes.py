"""Plainer shapes of a chat, for templates that refuse or ignore part of it."""

import json
from collections.abc import Sequence
from typing import Any

from drillyard.core.records import Tool
from drillyard.core.text import render

Chat = list[dict[str, Any]]


def as_parts(content: Any) -> list[Any]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def tools_in_text(chat: Chat, tools: Sequence[Tool]) -> Chat:
    """For a template that knows no tools. Calls are written as Qwen and Hermes models write them."""
    plain: Chat = []
    if tools:
        offer = render("drillyard.policies", "tools", functions=[_json(tool["function"]) for tool in tools])
        if chat[0]["role"] == "system":
            offer, chat = _joined(chat[0]["content"], offer), chat[1:]
        plain.append({"role": "system", "content": offer})
    for message, before in zip(chat, [{}, *chat], strict=False):
        content = message["content"]
        for call in message.get("tool_calls", ()):
            content = _joined(content, f"<tool_call>{_json(call['function'])}</tool_call>", "\n")
        if message["role"] == "tool" and before.get("role") == "tool":
            content = _joined(plain.pop()["content"], content)
        kept = {key: value for key, value in message.items() if not key.startswith("tool_")}
        plain.append(kept | {"role": "user" if message["role"] == "tool" else message["role"], "content": content})
    return plain


def _one_call_a_message(chat: Chat) -> Chat:
    """Llama 3 takes one call in a message, and gpt-oss no text beside a call and its reasoning."""
    results = {message.get("tool_call_id"): message for message in chat if message["role"] == "tool"}
    if len(results) < sum(message["role"] == "tool" for message in chat):
        return chat  # the ids do not tell which call a result answers
    shaped: Chat = []
    for message in chat:
        for number, call in enumerate(message.get("tool_calls", ())):
            shaped.append({**({} if number else message), "role": "assistant", "content": "", "tool_calls": [call]})
            shaped += [results.pop(call["id"])] if call["id"] in results else []
        if not message.get("tool_calls") and (message["role"] != "tool" or message.get("tool_call_id") in results):
            shaped.append(message)
    return shaped


def _alternating(chat: Chat) -> Chat:
    """For a template that has no system role, or wants user and assistant to take turns."""
    merged: Chat = []
    for message in chat:
        message = message | {"role": "user"} if message["role"] == "system" else message
        if merged and merged[-1]["role"] == message["role"] != "tool":
            message = message | {"content": _joined(merged.pop()["content"], message["content"])}
        merged.append(message)
    return merged


def _joined(first: Any, second: Any, gap: str = "\n\n") -> Any:
    if isinstance(first, str) and isinstance(second, str):
        return gap.join(filter(None, (first, second)))
    return [*as_parts(first), *as_parts(gap), *as_parts(second)]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


IN_ORDER = (list, _one_call_a_message, _alternating)
"""Each is applied to the result of the one before, until the template accepts the chat."""
