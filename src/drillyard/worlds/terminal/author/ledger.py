"""Asks the model for replies and records each at once, so that a resumed run pays for none of them twice."""

from collections import Counter, defaultdict
from collections.abc import Container
from pathlib import Path
from typing import Any

from drillyard.core.files import Journal
from drillyard.core.generation import BudgetSpent, GenerateSettings
from drillyard.core.protocols import Policy
from drillyard.core.records import Message, Reply, Usage

_CHARS_A_TOKEN = 4  # for a server that does not count


class ReplyLog:
    def __init__(self, path: Path, model: Policy, settings: GenerateSettings) -> None:
        self._journal, self._model, self._settings = Journal(path), model, settings
        self._bought: dict[tuple[int, str, int], Reply] = {}
        self.spent: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """By stage: `replies`, `prompt_tokens` and `completion_tokens`."""

    def resume(self, finished: Container[int]) -> None:
        for line in self._journal:
            self._count(line)
            if line["index"] not in finished:
                self._bought[line["index"], line["stage"], line["round"]] = Reply(**line["reply"])

    async def ask(self, index: int, stage: str, round: int, prompt: str) -> Reply:
        """A reply is known by its place, since a prompt may quote an error that is worded differently each time."""
        if reply := self._bought.pop((index, stage, round), None):
            return reply
        used = sum(spent["prompt_tokens"] + spent["completion_tokens"] for spent in self.spent.values())
        if (budget := self._settings.token_budget) and used >= budget:
            raise BudgetSpent(f"The budget of {budget} tokens is spent; --token-budget allows more.")
        reply = await self._model.reply(
            [Message.of("user", prompt)], max_tokens=self._settings.reply_tokens, previous=None
        )
        guess = Usage(prompt_tokens=len(prompt) // _CHARS_A_TOKEN, completion_tokens=len(reply.text) // _CHARS_A_TOKEN)
        kept = {"text": reply.text, "truncated": reply.truncated, "usage": (reply.usage or guess).model_dump()}
        self._journal.append(line := {"index": index, "stage": stage, "round": round, "reply": kept})
        self._count(line)
        return reply

    def _count(self, line: dict[str, Any]) -> None:
        self.spent[line["stage"]].update(line["reply"]["usage"], replies=1)
