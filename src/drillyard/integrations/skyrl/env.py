"""Our worlds as SkyRL environments, for its stock generator, which pushes each reply into a session."""

import asyncio
import atexit
import threading
from collections.abc import Coroutine, Mapping, Sequence
from typing import Any, TypeVar

from skyrl_gym.envs.base_text_env import BaseTextEnv
from skyrl_gym.envs.registration import register as register_env
from skyrl_gym.envs.registration import registry

from drillyard.core.chat import images_in
from drillyard.core.errors import FaultError, TaskError, UsageError
from drillyard.core.records import Episode, Message, Reply
from drillyard.integrations.token_server import NO_IMAGES
from drillyard.policies.chat_tokens import ChatTokens
from drillyard.rollout.rows import read_row
from drillyard.rollout.runners import Runner
from drillyard.rollout.runners.server.client import NAME as SERVED
from drillyard.worlds.registry import known_worlds

T = TypeVar("T")
# SkyRL counts sampled ids and we count text, so an episode ends a little before SkyRL would cut it off ungraded.
_CONTEXT_SHARE = 0.95


class _RunnerThread:
    """A runner on an event loop in a thread of its own, since SkyRL's environments are not asynchronous."""

    def __init__(self) -> None:
        self.runner, self._loop = Runner(), asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="drillyard-episodes", daemon=True).start()
        atexit.register(lambda: self.wait(self.runner.__aexit__()))

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


def register(tokenizer: Any, max_input_length: int) -> None:
    """Register every world under its name. Call it in the process that generates."""
    given = {
        "thread": _RunnerThread(),
        "chat": ChatTokens(tokenizer),
        "prompt_tokens": max_input_length * _CONTEXT_SHARE,
    }
    for name in (*known_worlds(), SERVED):
        registry.pop(name, None)
        register_env(name, entry_point=type("Env", (Env,), given))


def metrics_of(episode: Episode) -> dict[str, float]:
    """SkyRL averages each key over the episodes that have it, so a fault moves no other figure."""
    if not episode.grade:
        return {"fault": 1.0}
    graded = {"passed": float(episode.passed), "reward": episode.grade.reward, "turns": len(episode.turns)}
    return {"fault": 0.0, "out_of_context": float(episode.stop == "context"), **graded}


class Env(BaseTextEnv):
    """The last step pays the whole reward, since step-wise training reads no other."""

    thread: _RunnerThread
    chat: ChatTokens
    prompt_tokens: float

    def __init__(self, env_config: Any, extras: Mapping[str, Any]) -> None:
        super().__init__()
        task, settings = read_row(extras)
        if settings.protocol == "tools":
            raise UsageError("SkyRL's stock generator passes on no tool calls. Use drillyard's Generator.")
        self._session = self.thread.runner.session(task, settings)
        self._history: list[Message] = []

    def init(self, prompt: Any) -> tuple[list[dict[str, str]], dict[str, Any]]:
        return self._answer(self._start())["observations"], {}

    def step(self, action: str) -> dict[str, Any]:
        return self._answer(self._step(action))

    def close(self) -> None:
        self.thread.wait(self._session.__aexit__(None, None, None))

    def get_metrics(self) -> dict[str, float]:
        return metrics_of(self._session.episode()) if self._session.outcome else {}

    def _answer(self, work: Coroutine[Any, Any, Sequence[Message]]) -> dict[str, Any]:
        session = self._session
        try:
            messages = self.thread.wait(work)
            grade = self.thread.wait(session.grade()) if session.stop else None
        except (FaultError, TaskError) as error:  # a step cannot mask its episode, and a fault is never a score
            self.close()
            raise FaultError(f"{session.env.task.id}: {error} drillyard's Generator would mask this out.") from None
        except BaseException:
            self.close()
            raise
        if grade:
            self.close()
            return {"observations": [], "reward": grade.reward, "done": True, "metadata": {"stop": session.stop}}
        observations = [{"role": message.role, "content": message.text} for message in messages]
        return {"observations": observations, "reward": 0.0, "done": False, "metadata": {}}

    async def _start(self) -> Sequence[Message]:
        await self._session.__aenter__()
        if not self._fits(opening := await self._session.start()):
            raise TaskError("The task alone does not fit the model's context. Raise generator.max_input_length.")
        return opening

    async def _step(self, action: str) -> Sequence[Message]:
        self._history.append(Message.of("assistant", action))
        step = await self._session.step(Reply(text=action))
        if not (self._session.stop or self._fits(step.observation)):
            self._session.stop = "context"
        return step.observation

    def _fits(self, new: Sequence[Message]) -> bool:
        if images_in(new):
            raise TaskError(NO_IMAGES)
        self._history += new
        return len(self.chat.prompt_ids(self._history)) <= self.prompt_tokens
