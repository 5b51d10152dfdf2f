"""Messages as chat servers and HTTP clients expect them."""

import base64
from collections.abc import Sequence
from typing import Any

from drillyard.core.records import Image, Message, Text


def data_url(image: Image) -> str:
    return f"data:image/png;base64,{base64.b64encode(image.png).decode()}"


def images_in(messages: Sequence[Message]) -> list[Image]:
    return [part for message in messages for part in message.content if isinstance(part, Image)]


def as_text(messages: Sequence[Message]) -> str:
    """A dialogue, such as a worked example, gets its speakers' names."""
    if all(message.role != "assistant" for message in messages):
        return "\n\n".join(message.text for message in messages)
    return "\n\n".join(f"{message.role.capitalize()}: {message.text}" for message in messages)


def as_chat(message: Message) -> dict[str, Any]:
    if not images_in([message]):
        return {"role": message.role, "content": message.text}
    parts = [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": {"url": data_url(part)}}
        for part in message.content
    ]
    return {"role": message.role, "content": parts}
