"""Our worlds as SkyRL environments, for its stock generator.

`run_episode` runs on a thread of its own with the generator as its policy, so it limits turns, grades and closes.
"""

import asyncio
import queue
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from skyrl_gym.envs.base_text_env import BaseTextEnv
from skyrl_gym.envs.registration import register as register_env
from skyrl_gym.envs.registration import registry

from drillyard.core.errors import ContextOverflow, FaultError, TaskError
from drillyard.core.records import Episode, Fault, Message, Reply
from drillyard.envs.registry import known_worlds
from drillyard.export.tables import read_row
from drillyard.integrations.token_server import NO_IMAGES, after_last_reply
from drillyard.policies.chat_tokens import ChatTokens, images_of
from drillyard.rollout.episode import run_episode

# SkyRL counts sampled ids and we count text, so an episode ends a little before SkyRL would cut it off ungraded.
_CONTEXT_SHARE = 0.95
_LOOP = asyncio.new_event_loop()
threading.Thread(target=_LOOP.run_forever, name="drillyard-episodes", daemon=True).start()


def register(tokenizer: Any, max_input_length: int) -> None:
    """Register every world under its name. Call it in the process that generates."""
    bound = type("Env", (Env,), {"chat": ChatTokens(tokenizer), "prompt_tokens": max_input_length * _CONTEXT_SHARE})
    for name in known_worlds():
        registry.pop(name, None)
        register_env(name, entry_point=bound)


def metrics_of(episode: Episode) -> dict[str, float]:
    """SkyRL averages each key over the episodes that have it, so a fault moves no other figure."""
    if not episode.grade:
        return {"fault": 1.0}
    graded = {"passed": float(episode.passed), "reward": episode.grade.reward, "turns": len(episode.turns)}
    return {"fault": 0.0, "out_of_context": float(episode.stop == "context"), **graded}


class Env(BaseTextEnv):
    """The last step pays the whole reward, since step-wise training reads no other."""

    chat: ChatTokens
    prompt_tokens: float

    def __init__(self, env_config: Any, extras: Mapping[str, Any]) -> None:
        super().__init__()
        self._task, self._settings = read_row(extras)
        self._prompts: queue.SimpleQueue[Sequence[Message] | None] = queue.SimpleQueue()
        self._action: Future[str] = Future()
        self._episode: Future[Episode] | None = None
        self._history: list[Message] = []
        self._metrics: dict[str, float] = {}

    def init(self, prompt: Any) -> tuple[list[dict[str, str]], dict[str, Any]]:
        self._episode = asyncio.run_coroutine_threadsafe(self._run(), _LOOP)
        return self._next()["observations"], {}

    def step(self, action: str) -> dict[str, Any]:
        if not self._action.done():
            self._action.set_result(action)
        return self._next()

    def close(self) -> None:
        if self._episode and not self._episode.done():
            self._action.set_exception(FaultError("SkyRL closed the episode."))
            with suppress(FaultError):
                self._next()

    def get_metrics(self) -> dict[str, float]:
        return self._metrics

    async def reply(self, prompt: Sequence[Message], *, max_tokens: int, previous: Reply | None) -> Reply:
        if images_of(prompt):
            raise TaskError(NO_IMAGES)
        new = after_last_reply(prompt) if previous else prompt
        seen = [*self._history, *new]
        if (length := len(self.chat.prompt_ids(seen))) > self.prompt_tokens:
            raise ContextOverflow(f"The prompt has {length} tokens. Raise generator.max_input_length.")
        self._action = Future()
        self._prompts.put(new)
        text = await asyncio.wrap_future(self._action)
        self._history = [*seen, Message.of("assistant", text)]
        return Reply(text=text)

    async def _run(self) -> Episode:
        try:
            return await run_episode(self._task, self, settings=self._settings)
        finally:
            self._prompts.put(None)

    def _next(self) -> dict[str, Any]:
        if (messages := self._prompts.get()) is not None:
            observations = [{"role": message.role, "content": message.text} for message in messages]
            return {"observations": observations, "reward": 0.0, "done": False, "metadata": {}}
        assert self._episode
        episode = self._episode.result()
        if isinstance(episode.outcome, Fault):  # a step cannot mask its episode, and a fault is never a score
            raise FaultError(f"{self._task.id}: {episode.outcome.error} drillyard's Generator would mask this out.")
        self._metrics = metrics_of(episode)
        return {"observations": [], "reward": episode.outcome.reward, "done": True, "metadata": {"stop": episode.stop}}
