"""A local model as a policy. It gathers the replies that episodes ask for into batches, and keeps exact tokens."""

import asyncio
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Self

from drillyard.core.records import Tokens
from drillyard.policies.model import Model
from drillyard.policies.sampling import sample
from drillyard.policies.token_policy import Request, Sampler, TokenPolicy


class LocalPolicy(TokenPolicy):
    """Used with `async with`.

    A batch starts when every running episode has asked for a reply, which makes batches large and repeatable. A slow
    episode holds the others up only until nobody has asked for `patience_s`, and is not waited for again.
    """

    def __init__(self, model: Model, *, patience_s: float = 2.0, **sampling: Any) -> None:
        super().__init__(model.chat, model.context_tokens, **sampling)
        self.model, self._patience_s = model, patience_s
        self._awaited: set[object] = set()
        self._asked: list[tuple[Request, asyncio.Future[Tokens]]] = []
        self._changed = asyncio.Event()
        self._closing = threading.Event()
        self._using_weights = asyncio.Lock()
        self.sampling_s = 0.0
        """The time that the model has been at work."""

    async def __aenter__(self) -> Self:
        self._server = asyncio.create_task(self._serve())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing.set()
        self._server.cancel()
        with suppress(asyncio.CancelledError):
            await self._server

    def paused(self) -> asyncio.Lock:
        """Hold it, with `async with`, while the weights change. Episodes go on until they need a reply."""
        return self._using_weights

    @contextmanager
    def sampler(self) -> Iterator[Sampler]:
        episode = object()
        self._awaited.add(episode)
        try:
            yield partial(self._ask, episode)
        finally:
            self._awaited.discard(episode)
            self._changed.set()

    async def _ask(self, episode: object, request: Request) -> Tokens:
        answer: asyncio.Future[Tokens] = asyncio.get_running_loop().create_future()
        self._asked.append((request, answer))
        self._awaited.discard(episode)
        self._changed.set()
        try:
            return await answer
        finally:
            self._awaited.add(episode)

    async def _serve(self) -> None:
        while True:
            while self._awaited or not self._asked:
                self._changed.clear()
                try:
                    async with asyncio.timeout(self._patience_s if self._asked else None):
                        await self._changed.wait()
                except TimeoutError:
                    self._awaited.clear()
            async with self._using_weights:
                batch, self._asked = self._asked, []
                await self._answer([request for request, _ in batch], [answer for _, answer in batch])
            await asyncio.sleep(0)  # let those episodes be waited for again

    async def _answer(self, requests: Sequence[Request], answers: Sequence[asyncio.Future[Tokens]]) -> None:
        """An episode goes on as soon as its own reply has ended."""
        loop, started = asyncio.get_running_loop(), time.perf_counter()

        def deliver(index: int, tokens: Tokens) -> None:
            if not answers[index].done():
                answers[index].set_result(tokens)

        def ready(index: int, tokens: Tokens) -> None:
            loop.call_soon_threadsafe(deliver, index, tokens)

        try:
            await asyncio.to_thread(sample, self.model, requests, self._closing, ready)
        except Exception as error:
            for answer in answers:
                if not answer.done():
                    answer.set_exception(error)
        self.sampling_s += time.perf_counter() - started
