"""Policies that are not models: `oracle`, `nop`, and a fixed list of replies."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager

from drillyard.core.chat import numbered, tools_of
from drillyard.core.errors import TaskError
from drillyard.core.protocols import Env, Policy
from drillyard.core.records import Message, Reply
from drillyard.core.tools import ToolEnv

NO_REFERENCE = "The task has no reference solution."


class Script:
    """Sends these replies in every episode, then gives up. With none it is `nop`.

    Where the prompt offers tools, a reply that is given as text is sent as the call that it stands for.
    """

    def __init__(self, *replies: str | Reply) -> None:
        self._replies = replies

    async def _texts(self, env: Env) -> AsyncIterator[str | Reply]:
        for reply in self._replies:
            yield reply

    @contextmanager
    def episode(self, env: Env, seed: int) -> Iterator[Policy]:
        yield _ScriptPolicy(env, self._texts(env))


class Oracle(Script):
    async def _texts(self, env: Env) -> AsyncIterator[str | Reply]:
        if (solution := env.solution()) is None:
            raise TaskError(NO_REFERENCE)
        async for text in solution:
            yield text


def giving_up(env: Env, prompt: Sequence[Message]) -> Reply:
    return Reply(text="" if tools_of(prompt) else env.give_up())


class _ScriptPolicy:
    def __init__(self, env: Env, texts: AsyncIterator[str | Reply]) -> None:
        self._env, self._texts = env, texts

    async def reply(self, prompt: Sequence[Message], *, max_tokens: int, previous: Reply | None) -> Reply:
        if (reply := await anext(self._texts, None)) is None:
            return giving_up(self._env, prompt)
        if isinstance(reply, str):
            env = self._env
            reply = await env.as_calls(reply) if tools_of(prompt) and isinstance(env, ToolEnv) else Reply(text=reply)
        return reply.model_copy(update={"tool_calls": numbered(reply.tool_calls, prompt)})
