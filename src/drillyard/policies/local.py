"""A local model as a policy. It gathers the replies that episodes ask for into batches, and keeps exact tokens."""

import asyncio
import random
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Self

from drillyard.core.errors import ContextOverflow
from drillyard.core.protocols import Env, Policy
from drillyard.core.records import Message, Reply, Tokens, Usage
from drillyard.policies.model import Model
from drillyard.policies.sampling import Request, sample


class LocalPolicy:
    """Used with `async with`.

    A batch starts when every running episode has asked for a reply, which makes batches large and repeatable. A slow
    episode holds the others up only until nobody has asked for `patience_s`, and is not waited for again.
    """

    def __init__(self, model: Model, *, temperature: float = 1.0, patience_s: float = 2.0) -> None:
        self.model, self.temperature, self._patience_s = model, temperature, patience_s
        self._awaited: set[_Seat] = set()
        self._asked: list[tuple[Request, asyncio.Future[Tokens]]] = []
        self._changed = asyncio.Event()
        self._closing = threading.Event()

    async def __aenter__(self) -> Self:
        self._server = asyncio.create_task(self._serve())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing.set()
        self._server.cancel()
        with suppress(asyncio.CancelledError):
            await self._server

    @contextmanager
    def episode(self, env: Env, seed: int) -> Iterator[Policy]:
        seat = _Seat(self, seed)
        self._awaited.add(seat)
        try:
            yield seat
        finally:
            self._awaited.discard(seat)
            self._changed.set()

    async def _ask(self, seat: "_Seat", request: Request) -> Tokens:
        answer: asyncio.Future[Tokens] = asyncio.get_running_loop().create_future()
        self._asked.append((request, answer))
        self._awaited.discard(seat)
        self._changed.set()
        try:
            return await answer
        finally:
            self._awaited.add(seat)

    async def _serve(self) -> None:
        while True:
            while self._awaited or not self._asked:
                self._changed.clear()
                try:
                    async with asyncio.timeout(self._patience_s if self._asked else None):
                        await self._changed.wait()
                except TimeoutError:
                    self._awaited.clear()
            batch, self._asked = self._asked, []
            results: Sequence[Tokens | Exception]
            try:
                results = await asyncio.to_thread(sample, self.model, [request for request, _ in batch], self._closing)
            except Exception as error:
                results = [error] * len(batch)
            for index, (_, answer) in enumerate(batch):
                result = results[index]
                if answer.cancelled():
                    continue
                if isinstance(result, Exception):
                    answer.set_exception(result)
                else:
                    answer.set_result(result)
            await asyncio.sleep(0)  # let those episodes take their seats again


class _Seat:
    def __init__(self, policy: LocalPolicy, seed: int) -> None:
        self._policy, self._seeds = policy, random.Random(seed)

    async def reply(self, prompt: Sequence[Message], *, max_tokens: int, previous: Reply | None) -> Reply:
        model = self._policy.model
        ids = model.chat.prompt_ids(prompt, previous.tokens if previous else None)
        room = model.context_tokens - len(ids)
        if room < min(max_tokens, 32):
            raise ContextOverflow(f"The prompt has {len(ids)} tokens, and the context {model.context_tokens}.")
        request = Request(ids, min(max_tokens, room), self._policy.temperature, self._seeds.getrandbits(63))
        tokens = await self._policy._ask(self, request)
        ended = tokens.sampled_ids[-1] in model.end_ids
        return Reply(
            text=model.chat.decode(tokens.sampled_ids[:-1] if ended else tokens.sampled_ids),
            truncated=not ended,
            tokens=tokens,
            usage=Usage(prompt_tokens=len(ids), completion_tokens=len(tokens.sampled_ids)),
        )
