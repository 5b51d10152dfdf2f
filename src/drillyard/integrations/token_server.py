"""An engine's inference server as a policy, and an episode as the engines' prompt, response and loss mask."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from drillyard.core.errors import ContextOverflow, FaultError, TaskError
from drillyard.core.progress import log
from drillyard.core.records import Episode, Fault, Image, Message, Reply, Tokens
from drillyard.integrations.lifetime import loop_runner
from drillyard.policies.chat_tokens import ChatTokens, images_of
from drillyard.policies.vision import Vision
from drillyard.rollout.rows import read_row
from drillyard.train.samples import Sample

Generate = Callable[[list[int], int, tuple[Image, ...]], Awaitable[tuple[Sequence[int], Sequence[float] | None]]]
"""Given prompt ids, the most tokens to sample and the prompt's images: the sampled ids, and their logprobs."""
NO_IMAGES = "The task shows images. Use --trainer verl with a vision-language model."
_MARK = "\u2063"


class ServerPolicy(ChatTokens):
    """With `one_sequence`, tokens are only ever appended, even where the template or the world rewrites history."""

    def __init__(
        self,
        generate: Generate,
        tokenizer: Any,
        context_tokens: int,
        *,
        vision: Vision | None = None,
        one_sequence: bool = False,
    ) -> None:
        super().__init__(tokenizer, vision)
        self._generate, self._context_tokens, self._one_sequence = generate, context_tokens, one_sequence

    async def play(self, row: Mapping[str, Any]) -> Episode:
        """Run the task of an exported row. A fault is retried, and logged if it lasts."""
        task, settings = read_row(row)
        episode = await (await loop_runner()).run(task, self, settings)
        if isinstance(episode.outcome, Fault):
            log.warning("%s: left out of the loss after a fault: %s", task.id, episode.outcome.error)
        return episode

    async def reply(self, prompt: Sequence[Message], *, max_tokens: int, previous: Reply | None) -> Reply:
        if (images := images_of(prompt)) and not self._vision:
            raise TaskError(NO_IMAGES)
        before = previous.tokens if previous else None
        ids = self.prompt_ids(prompt, before)
        if self._one_sequence and before:
            ids = self._appended(ids, prompt, before)
        room = self._context_tokens - len(ids)
        if room < min(max_tokens, max(32, self._context_tokens // 16)):
            raise ContextOverflow(f"The prompt has {len(ids)} tokens, and the context {self._context_tokens}.")
        try:
            sampled, logprobs = await self._generate(list(ids), min(max_tokens, room), images)
        except Exception as error:  # each engine has its own errors for a server that is down
            raise FaultError(f"The inference server failed: {error!r}") from error
        if not sampled:
            raise FaultError("The inference server sampled no token.")
        ended = self._is_special(sampled[-1])
        logprobs = logprobs or [0.0] * len(sampled)
        tokens = Tokens(prompt_ids=ids, sampled_ids=tuple(sampled), logprobs=tuple(logprobs), images=images)
        return Reply(text=self.decode(sampled[:-1] if ended else sampled), truncated=not ended, tokens=tokens)

    def _appended(self, ids: tuple[int, ...], prompt: Sequence[Message], before: Tokens) -> tuple[int, ...]:
        so_far = before.prompt_ids + before.sampled_ids
        if ids[: len(so_far)] == so_far:
            return ids
        frame = [Message.of("user", "?"), Message.of("assistant", _MARK), *after_last_reply(prompt)]
        after = self._render(frame, reply_follows=True).partition(_MARK)[2]
        return so_far + self.encode(after.removeprefix(self.piece(so_far[-1]) if self._is_special(so_far[-1]) else ""))

    def _is_special(self, token: int) -> bool:
        return not self.tokenizer.decode([token], skip_special_tokens=True)


def after_last_reply(prompt: Sequence[Message]) -> Sequence[Message]:
    """In a conversation that has just started afresh, that is all but the system message."""
    return prompt[max(at for at, message in enumerate(prompt) if message.role != "user") + 1 :]


@dataclass(frozen=True)
class EngineSample:
    """A sample, cut where the policy first sampled. `mask` and `logprobs` run along `response`."""

    prompt: list[int]
    response: list[int]
    mask: list[int]
    logprobs: list[float]

    @classmethod
    def of(cls, sample: Sample) -> "EngineSample":
        start, sampled = sample.positions[0], dict(zip(sample.positions, sample.logprobs, strict=True))
        places = range(start, len(sample.ids))
        mask, logprobs = [int(at in sampled) for at in places], [sampled.get(at, 0.0) for at in places]
        return cls(list(sample.ids[:start]), list(sample.ids[start:]), mask, logprobs)

    @classmethod
    def masked(cls, token: int) -> "EngineSample":
        """Holds a fault's place where an engine wants a row for every episode."""
        return cls([token], [token], [0], [0.0])
