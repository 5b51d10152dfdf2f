"""Keeps text as text for a tokenizer that we cannot see, such as a server's.

A tokenizer makes a control token of any text that spells one. A word joiner, which has no width, breaks the spelling.
"""

import re
from typing import Any

_CONTROL = re.compile(
    r"<(?=[|\uff5c][^\s<>]{1,60}>|\w{1,30}\|>|(start|end)_of_\w{1,20}>|[be]os>|/?(s|think|tool_call|tool_response)>)"
    r"|\[(?=/?(INST|SYSTEM_PROMPT|THINK|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS)\])"
)
_ESCAPED = re.compile(r"(?<=[<\[])(\u2060|\\{1,2}u2060)")


def escaped(chat: dict[str, Any]) -> dict[str, Any]:
    """A chat message that cannot end its own turn. The system's and the model's own may use the model's tags."""
    if chat["role"] in ("system", "assistant"):
        return chat
    if isinstance(content := chat["content"], str):
        return chat | {"content": _escaped(content)}
    return chat | {"content": [part | {"text": _escaped(part["text"])} if "text" in part else part for part in content]}


def unescaped(text: str) -> str:
    """Text or JSON without the joiners that a model has copied from its prompt."""
    return _ESCAPED.sub("", text)


def _escaped(text: str) -> str:
    return _CONTROL.sub("\\g<0>\u2060", text)
