"""Shapes a graded episode's reward with the user's functions. Whether it passed stays the grader's verdict."""

import asyncio
import inspect
import math
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

from drillyard.core.errors import DrillyardError, UsageError, suggest
from drillyard.core.records import Episode, Grade
from drillyard.core.settings import RewardFunction

_CHARACTERS_A_TOKEN = 4  # for a policy that does not count its tokens
loading_a_file = ContextVar("loading_a_file", default=False)
"""A run names the script in which its reward function lay. Loading that must not start the script's jobs again."""


class RewardError(DrillyardError):
    """A reward function failed. It stops the job, since every later episode would be scored by it too."""


def _grade(episode: Episode) -> Grade:
    assert episode.grade, "a fault has no reward"
    return episode.grade


def length_penalty(episode: Episode, cost: float = 0.001) -> float:
    """Takes `cost` off for each token of the agent's replies."""
    counts = (turn.reply.completion_tokens or len(turn.reply.text) / _CHARACTERS_A_TOKEN for turn in episode.turns)
    return _grade(episode).reward - cost * sum(counts)


def turn_penalty(episode: Episode, cost: float = 0.02) -> float:
    """Takes `cost` off for each turn."""
    return _grade(episode).reward - cost * len(episode.turns)


def format_penalty(episode: Episode, cost: float = 0.1) -> float:
    """Takes `cost` off for each reply that broke the format."""
    turns = episode.turns[:-1] if episode.stop == "timeout" else episode.turns  # that reply was never judged
    return _grade(episode).reward - cost * sum(turn.step.action is None for turn in turns)


def partial_credit(episode: Episode, most: float = 1.0) -> float:
    """Gives a failed episode `most` times the share of its tests that passed, where the grader lists them."""
    grade = _grade(episode)
    tests = grade.info.get("tests")
    if grade.passed or not isinstance(tests, Mapping) or all(tests.values()):  # then it failed for another reason
        return grade.reward
    return max(grade.reward, most * sum(map(bool, tests.values())) / len(tests))


BUILT_IN: Mapping[str, Callable[..., float]] = {
    "length": length_penalty,
    "turns": turn_penalty,
    "format": format_penalty,
    "tests": partial_credit,
}


class Rewards:
    """One job's reward functions. They run one at a time in a thread, so a slow one delays no other episode's clock."""

    def __init__(self) -> None:
        self._loaded: dict[str, RewardFunction] = {}
        self._thread = ThreadPoolExecutor(1, "drillyard-reward")

    async def aclose(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def load(self, given: str | RewardFunction) -> tuple[str, RewardFunction]:
        """Its name, and the function. Raises UsageError if there is none such."""
        if callable(given):
            return getattr(given, "__name__", type(given).__name__), given
        if given not in self._loaded:
            self._loaded[given] = _from_file(given) if ":" in given else _built_in(given)
        return given.rpartition(":")[2].partition("=")[0], self._loaded[given]

    async def shape(self, episode: Episode, functions: Sequence[str | RewardFunction]) -> Grade:
        """Each function sees the reward that the one before it gave. `info["rewards"]` keeps every figure apart."""
        grade = _grade(episode)
        named: dict[str, Any] = {**named_rewards(grade), "grader": grade.reward}
        for name, function in map(self.load, functions):
            try:
                result = await asyncio.get_running_loop().run_in_executor(self._thread, _call, function, episode)
                parts = _numbers(await result if inspect.isawaitable(result) else result)
            except Exception as error:
                raise RewardError(
                    f"The reward function {name} failed on {episode.task.id}. Mend it, and run the same command to "
                    f"resume.\n{_traceback(error)}"
                ) from error
            reward = parts.pop("reward") if "reward" in parts else sum(parts.values())
            named |= {name: reward, **parts}
            grade = grade.model_copy(update={"reward": reward, "info": {**grade.info, "rewards": dict(named)}})
            episode = episode.model_copy(update={"outcome": grade})
        return grade


def named_rewards(grade: Grade) -> dict[str, float]:
    return _named(grade.info.get("rewards"))


def measures_of(grade: Grade) -> dict[str, float]:
    """What a world counts beside the reward, such as keystrokes."""
    return _named(grade.info.get("measures"))


def _named(named: object) -> dict[str, float]:
    items = named.items() if isinstance(named, Mapping) else ()
    return {name: float(value) for name, value in items if isinstance(value, int | float)}


def _call(function: RewardFunction, episode: Episode) -> Any:
    try:
        return function(episode)
    except (StopIteration, SystemExit) as error:  # neither can be passed through a future
        raise RuntimeError(f"It raised {error!r}.") from error


def _numbers(result: Any) -> dict[str, float]:
    parts = result if isinstance(result, Mapping) and result else {"reward": result}
    if not all(hasattr(value, "__float__") and math.isfinite(value) for value in parts.values()):
        raise ValueError(f"It returned {result!r:.200}, and not a finite number or a dictionary of them.")
    return {str(name): float(value) for name, value in parts.items()}


def _traceback(error: BaseException) -> str:
    """From the user's own code on."""
    entry = error.__traceback__
    while entry and (entry.tb_frame.f_globals.get("__name__") or "").startswith(("drillyard.", "concurrent.")):
        entry = entry.tb_next
    return "".join(traceback.format_exception(type(error), error, entry)).rstrip()


def _built_in(text: str) -> RewardFunction:
    name, has_size, size = text.partition("=")
    if name not in BUILT_IN:
        raise UsageError(f"Unknown reward {name!r}. {suggest(name, BUILT_IN)} For your own, pass FILE:FUNCTION.")
    try:
        sizes = [_numbers(float(size))["reward"]] if has_size else []
    except ValueError:
        raise UsageError(f"The reward {name} takes a number, as in {name}=0.01, not {size!r}.") from None
    return lambda episode: BUILT_IN[name](episode, *sizes)


def _module_of(path: Path) -> ModuleType:
    script = sys.modules["__main__"]
    if (running := getattr(script, "__file__", None)) and Path(running).resolve() == path.resolve():
        return script
    name = f"drillyard_reward_{path.stem}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # as for a script, so that it can import the files beside it
    before = loading_a_file.set(True)
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))  # from source: cached bytecode can miss an edit
    except (Exception, SystemExit) as error:
        raise UsageError(f"The reward's file {path} does not load.\n{_traceback(error)}") from None
    finally:
        loading_a_file.reset(before)
    return module


def _from_file(text: str) -> RewardFunction:
    file, _, name = text.rpartition(":")
    if not (path := Path(file)).is_file():
        raise UsageError(f"The reward's file {file} does not exist. Pass --reward FILE:FUNCTION.")
    module = _module_of(path)
    function: RewardFunction | None = getattr(module, name, None)
    if not callable(function):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise UsageError(f"{file} has no function {name!r}. {suggest(name, own) if own else 'Define it there.'}")
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise UsageError(f"{name} in {file} must take one argument, the episode.") from None
    return function
