"""An engine's inference server as a policy, and an episode as the engines' prompt, response and loss mask."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from drillyard.core.errors import FaultError
from drillyard.core.progress import log
from drillyard.core.records import Episode, Fault, Image, Tokens
from drillyard.integrations.lifetime import loop_runner
from drillyard.policies.chat_tokens import ChatTokens
from drillyard.policies.token_policy import Request, Sampler, TokenPolicy
from drillyard.policies.vision import Vision
from drillyard.rollout.rows import read_row
from drillyard.train.samples import Sample

Generate = Callable[[list[int], int, tuple[Image, ...]], Awaitable[tuple[Sequence[int], Sequence[float] | None]]]
"""Given prompt ids, the most tokens to sample and the prompt's images: the sampled ids, and their logprobs."""
NO_IMAGES = "The task shows images. Use --trainer verl with a vision-language model."


class ServerPolicy(TokenPolicy):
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
        chat = _chat(tokenizer, vision.processor, vision.placeholder_id) if vision else _chat(tokenizer, None, 0)
        super().__init__(chat, context_tokens, one_sequence=one_sequence)
        self._generate = generate

    async def play(self, row: Mapping[str, Any]) -> Episode:
        """Run the task of an exported row. A fault is retried, and logged if it lasts."""
        task, settings = read_row(row)
        episode = await (await loop_runner()).run(task, self, settings)
        if isinstance(episode.outcome, Fault):
            log.warning("%s: left out of the loss after a fault: %s", task.id, episode.outcome.error)
        return episode

    def sampler(self) -> AbstractContextManager[Sampler]:
        return nullcontext(self._sample)

    async def _sample(self, request: Request) -> Tokens:
        """The engine's own settings decide the temperature and the seed."""
        ids, images = request.prompt_ids, request.images
        try:
            sampled, logprobs = await self._generate(list(ids), request.max_tokens, images)
        except Exception as error:  # each engine has its own errors for a server that is down
            raise FaultError(f"The inference server failed: {error!r}") from error
        if not sampled:
            raise FaultError("The inference server sampled no token.")
        logprobs = logprobs or [0.0] * len(sampled)
        return Tokens(prompt_ids=ids, sampled_ids=tuple(sampled), logprobs=tuple(logprobs), images=images)


@lru_cache(maxsize=8)
def _chat(tokenizer: Any, processor: Any, placeholder_id: int) -> ChatTokens:
    """An engine makes a policy for each episode, and a template is probed only once."""
    return ChatTokens(tokenizer, Vision(processor, placeholder_id) if processor else None)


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
