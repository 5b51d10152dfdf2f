"""From messages to token ids, keeping the ids that were sampled wherever the chat template allows it."""

from collections.abc import Sequence
from typing import Any

import jinja2

from drillyard.core.errors import DrillyardError
from drillyard.core.records import Message, Tokens


class ChatTokens:
    def __init__(self, tokenizer: Any) -> None:
        if not tokenizer.chat_template:
            raise DrillyardError(f"{tokenizer.name_or_path} has no chat template. Pass a chat or instruct model.")
        self.tokenizer = tokenizer

    def prompt_ids(self, prompt: Sequence[Message], previous: Tokens | None = None) -> tuple[int, ...]:
        """If the prompt's text continues the previous turn's, so do its ids. Otherwise it is tokenised afresh."""
        text = self._render(prompt, reply_follows=True)
        if previous:
            ids = previous.prompt_ids + previous.sampled_ids
            if text.startswith(before := self.decode(ids)):
                return ids + self.encode(text[len(before) :])
        return self.encode(text)

    def reply_ids(self, text: str, end_ids: frozenset[int]) -> tuple[int, ...]:
        """The ids by which a model would say `text` and end its turn."""
        question, answer = Message.of("user", "?"), Message.of("assistant", "\u2063")
        ending = self.encode(self._render([question, answer], reply_follows=False).rpartition("\u2063")[2])
        return (*self.encode(text), next((token for token in ending if token in end_ids), min(end_ids)))

    def encode(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False))

    def _render(self, messages: Sequence[Message], *, reply_follows: bool) -> str:
        chat = [{"role": message.role, "content": message.text} for message in messages]
        options = {"tokenize": False, "add_generation_prompt": reply_follows}
        try:
            return str(self.tokenizer.apply_chat_template(chat, **options))
        except jinja2.TemplateError:  # it has no system role, or wants user and assistant to alternate
            merged: list[dict[str, str]] = []
            for entry in chat:
                role = "assistant" if entry["role"] == "assistant" else "user"
                before = merged.pop()["content"] + "\n\n" if merged and merged[-1]["role"] == role else ""
                merged.append({"role": role, "content": before + entry["content"]})
            return str(self.tokenizer.apply_chat_template(merged, **options))
