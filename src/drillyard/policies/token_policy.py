"""The one policy over a sampler, which takes token ids and gives token ids: a local model's, or an engine's."""

import random
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from drillyard.core.chat import options_of
from drillyard.core.protocols import Env, Policy
from drillyard.core.records import Image, Message, Reply, Tokens
from drillyard.policies.chat_tokens import ChatTokens
from drillyard.policies.transcript import Transcript


@dataclass(frozen=True)
class Request:
    prompt_ids: tuple[int, ...]
    max_tokens: int
    temperature: float
    """0 takes the likeliest token."""
    seed: int
    images: tuple[Image, ...] = ()
    top_p: float = 1.0
    """Only the likeliest tokens that make up this share are drawn. Logprobs stay those of the whole distribution."""
    stop: tuple[str, ...] = ()
    """The reply ends with the token that completes one of these texts."""


Sampler = Callable[[Request], Awaitable[Tokens]]
"""Samples at least one token, and keeps the one that ends the turn. Raises FaultError if it cannot."""


class TokenPolicy(ABC):
    def __init__(
        self,
        chat: ChatTokens,
        context_tokens: int,
        *,
        temperature: float = 1.0,
        top_p: float = 1.0,
        stop: Sequence[str] = (),
        one_sequence: bool = False,
    ) -> None:
        self.chat, self.context_tokens, self.one_sequence = chat, context_tokens, one_sequence
        self.temperature, self.top_p, self.stop = temperature, top_p, stop

    @abstractmethod
    def sampler(self) -> AbstractContextManager[Sampler]:
        """Entered for the length of one episode, which asks it for one reply at a time."""

    @contextmanager
    def episode(self, env: Env, seed: int) -> Iterator[Policy]:
        with self.sampler() as sampler:
            transcript = Transcript(self.chat, self.context_tokens, one_sequence=self.one_sequence)
            yield _EpisodePolicy(self, sampler, transcript, random.Random(seed))


@dataclass(frozen=True)
class _EpisodePolicy:
    policy: TokenPolicy
    sampler: Sampler
    transcript: Transcript
    seeds: random.Random

    async def reply(self, prompt: Sequence[Message], *, max_tokens: int, previous: Reply | None) -> Reply:
        policy, asked = self.policy, self.transcript.ask(prompt, max_tokens)
        seed, stop = (
            self.seeds.getrandbits(63),
            tuple(filter(None, [*policy.stop, *options_of(prompt).get("stop", ())])),
        )
        tokens = await self.sampler(
            Request(asked.ids, asked.room, policy.temperature, seed, asked.images, policy.top_p, stop)
        )
        return self.transcript.read(asked, tokens, stop)
