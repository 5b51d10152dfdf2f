"""Messages as chat servers and HTTP clients write them."""

import base64
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from drillyard.core.records import Image, Message, Reply, Text, Tool, ToolCall
from drillyard.core.text import split_reasoning

_REASONING_KEYS = ("reasoning_content", "reasoning")
_IMAGE_KINDS = {b"\xff\xd8": "jpeg", b"GI": "gif", b"RI": "webp"}


class Prompt(list[Message]):
    """An outside agent's messages, with the fields of its request that shape the reply, such as `stop`."""

    def __init__(self, messages: Iterable[Message], options: Mapping[str, Any]) -> None:
        super().__init__(messages)
        self.options = options


def options_of(prompt: Sequence[Message]) -> Mapping[str, Any]:
    return prompt.options if isinstance(prompt, Prompt) else {}


def tools_of(prompt: Sequence[Message]) -> tuple[Tool, ...]:
    return prompt[0].tools if prompt else ()


def offering(tools: Sequence[Tool], prompt: Sequence[Message]) -> list[Message]:
    return [prompt[0].model_copy(update={"tools": tuple(tools)}), *prompt[1:]] if tools else list(prompt)


def numbered(calls: Iterable[ToolCall], prompt: Sequence[Message]) -> tuple[ToolCall, ...]:
    """Gives an id to each call that lacks one of its own. Mistral's templates want nine letters and digits."""
    before = sum(len(message.tool_calls) for message in prompt)
    found: dict[str, ToolCall] = {}
    for number, call in enumerate(calls, before + 1):
        if not call.id or call.id in found:
            call = call.model_copy(update={"id": f"call{number:05d}"})
        found[call.id] = call
    return tuple(found.values())


def says_the_same(first: Message, second: Message) -> bool:
    """Whether two messages differ only in their reasoning, their calls' ids and their spacing."""

    def gist(message: Message) -> object:
        calls = [(call.name, call.values or {}) for call in message.tool_calls]
        return message.role, split_reasoning(message.text)[1].strip(), calls

    return gist(first) == gist(second)


def data_url(image: Image) -> str:
    return f"data:image/{_IMAGE_KINDS.get(image.png[:2], 'png')};base64,{base64.b64encode(image.png).decode()}"


def images_in(messages: Sequence[Message]) -> list[Image]:
    return [part for message in messages for part in message.content if isinstance(part, Image)]


def as_text(messages: Sequence[Message]) -> str:
    """A dialogue, such as a worked example, gets its speakers' names."""
    if all(message.role != "assistant" for message in messages):
        return "\n\n".join(message.text for message in messages)
    return "\n\n".join(f"{message.role.capitalize()}: {message.text}" for message in messages)


def as_chat(message: Message) -> dict[str, Any]:
    chat: dict[str, Any] = {"role": message.role, "content": message.text}
    if images_in([message]):
        chat["content"] = [
            {"type": "text", "text": part.text}
            if isinstance(part, Text)
            else {"type": "image_url", "image_url": {"url": data_url(part)}}
            for part in message.content
        ]
    elif message.reasoning_key and (parts := split_reasoning(message.text))[0] is not None:
        chat[message.reasoning_key], chat["content"] = parts
    if message.tool_calls:
        chat["tool_calls"] = [
            {
                **call.extra,
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for call in message.tool_calls
        ]
    if message.tool_call_id is not None:
        chat["tool_call_id"] = message.tool_call_id
    return chat


def from_chat(chat: Any) -> Message:
    """Raises ValueError, LookupError, TypeError or AttributeError for anything but a chat message."""
    given = chat.get("content") or ""
    content = [_part(part) for part in ([{"type": "text", "text": given}] if isinstance(given, str) else given)]
    key = next((key for key in _REASONING_KEYS if chat.get(key) and isinstance(chat[key], str)), None)
    if key:  # a tag within it would end the block early, and what follows would be carried out
        reasoning = re.sub(r"<(?=/?think>)", "< ", _whole(chat[key]))
        content.insert(0, Text(text=f"<think>{reasoning}</think>"))
    if len(content) > 1 and all(isinstance(part, Text) for part in content):
        content = [Text(text="".join(part.text for part in content if isinstance(part, Text)))]
    return Message(
        role="system" if chat["role"] == "developer" else chat["role"],
        content=tuple(content),
        tool_calls=tuple(map(_call, chat.get("tool_calls") or ())),
        tool_call_id=chat.get("tool_call_id"),
        reasoning_key=key,
    )


def reply_from(message: Message, **facts: Any) -> Reply:
    return Reply(text=message.text, tool_calls=message.tool_calls, reasoning_key=message.reasoning_key, **facts)


def _part(part: Any) -> Text | Image:
    if part["type"] == "text":
        return Text(text=_whole(part["text"]))
    if part["type"] != "image_url" or not (url := part["image_url"]["url"]).startswith("data:image/"):
        raise ValueError("A part must be text, or an image in a data: URL.")
    return Image(png=base64.b64decode(url.partition(",")[2]))


def _call(call: Any) -> ToolCall:
    arguments = call["function"].get("arguments") or ""
    return ToolCall(
        id=_whole(str(call.get("id") or "")),
        name=_whole(call["function"].get("name") or ""),
        arguments=_whole(arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)),
        extra={key: value for key, value in call.items() if value and key not in ("id", "type", "function", "index")},
    )


def _whole(text: str) -> str:
    return text.encode(errors="replace").decode()  # JSON can carry half a surrogate pair
