"""From messages to token ids, keeping the ids that were sampled wherever the chat template allows it."""

from collections.abc import Sequence
from typing import Any

import jinja2

from drillyard.core.errors import DrillyardError
from drillyard.core.records import Image, Message, Role, Text, Tokens
from drillyard.policies.vision import Vision


class ChatTokens:
    def __init__(self, tokenizer: Any, vision: Vision | None = None) -> None:
        self._template = vision.processor if vision and vision.processor.chat_template else tokenizer
        if not self._template.chat_template:
            raise DrillyardError(f"{tokenizer.name_or_path} has no chat template. Pass a chat or instruct model.")
        self.tokenizer, self._vision = tokenizer, vision
        self._pieces: dict[int, str] = {}

    def prompt_ids(self, prompt: Sequence[Message], previous: Tokens | None = None) -> tuple[int, ...]:
        """If the prompt's text continues the previous turn's, so do its ids. Otherwise it is tokenised afresh."""
        text = self._render(prompt, reply_follows=True)
        if self._vision and (images := images_of(prompt)):
            text = self.decode(self._vision.expand(text, images))
        if previous:
            ids = previous.prompt_ids + previous.sampled_ids
            if text.startswith(before := self.decode(ids)):
                return ids + self.encode(text[len(before) :])
        return self.encode(text)

    def reply_ids(self, text: str, end_ids: frozenset[int]) -> tuple[int, ...]:
        """The ids by which a model would say `text` and end its turn."""
        question, answer = Message.of("user", "?"), Message.of("assistant", "\u2063")
        before, _, after = self._render([question, answer], reply_follows=False).rpartition("\u2063")
        lead = before.removeprefix(self._render([question], reply_follows=True))  # some templates put a space here
        ending = self.encode(after)
        return (
            *self.encode(lead + text if lead.isspace() else text),
            next((token for token in ending if token in end_ids), min(end_ids)),
        )

    def encode(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False))

    def piece(self, token: int) -> str:
        if token not in self._pieces:
            self._pieces[token] = self.decode([token])
        return self._pieces[token]

    def _render(self, messages: Sequence[Message], *, reply_follows: bool) -> str:
        try:
            return self._apply(messages, reply_follows)
        except jinja2.TemplateError:  # it has no system role, or wants user and assistant to alternate
            merged: list[Message] = []
            for message in messages:
                role: Role = "assistant" if message.role == "assistant" else "user"
                before = (*merged.pop().content, Text(text="\n\n")) if merged and merged[-1].role == role else ()
                merged.append(Message(role=role, content=(*before, *message.content)))
            return self._apply(merged, reply_follows)

    def _apply(self, messages: Sequence[Message], reply_follows: bool) -> str:
        chat = [{"role": m.role, "content": self._vision.parts(m) if self._vision else m.text} for m in messages]
        return str(self._template.apply_chat_template(chat, tokenize=False, add_generation_prompt=reply_follows))


def images_of(prompt: Sequence[Message]) -> tuple[Image, ...]:
    return tuple(part for message in prompt for part in message.content if isinstance(part, Image))
