"""Policies that are not models: `oracle`, `nop`, and a fixed list of replies."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager

from drillyard.core.errors import TaskError
from drillyard.core.protocols import Env, Policy
from drillyard.core.records import Message, Reply

NO_REFERENCE = "The task has no reference solution."


class Script:
    """Sends these replies in every episode, then gives up. With none it is `nop`."""

    def __init__(self, *replies: str) -> None:
        self._replies = replies

    async def _texts(self, env: Env) -> AsyncIterator[str]:
        for text in self._replies:
            yield text

    @contextmanager
    def episode(self, env: Env, seed: int) -> Iterator[Policy]:
        yield _ScriptPolicy(env, self._texts(env))


class Oracle(Script):
    async def _texts(self, env: Env) -> AsyncIterator[str]:
        if (solution := env.solution()) is None:
            raise TaskError(NO_REFERENCE)
        async for text in solution:
            yield text


class _ScriptPolicy:
    def __init__(self, env: Env, texts: AsyncIterator[str]) -> None:
        self._env, self._texts = env, texts

    async def reply(self, prompt: Sequence[Message], *, max_tokens: int, previous: Reply | None) -> Reply:
        text = await anext(self._texts, None)
        return Reply(text=self._env.give_up() if text is None else text)
