"""Finds a world by its environment name, and the tasks at a path by their format."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import TypeVar

from drillyard.core.errors import DrillyardError, UsageError, suggest
from drillyard.core.protocols import Env, Unreadable, World
from drillyard.core.records import Task
from drillyard.core.settings import EnvSettings
from drillyard.core.shared import Shared

T = TypeVar("T")
GROUP = "drillyard.worlds"
# A path's format is tried against these in order.
_BUILT_IN = {
    "terminal": "drillyard.envs.terminal:WORLD",
    "agentbench-os": "drillyard.envs.agentbench:WORLD",
    "vimgolf-single-turn": "drillyard.envs.vimgolf:SINGLE_TURN_WORLD",
    "vimgolf-multi-turn": "drillyard.envs.vimgolf:MULTI_TURN_WORLD",
    "vimgolf-gym": "drillyard.envs.vimgolf:GYM_WORLD",
    "android": "drillyard.envs.android:WORLD",
}


@cache
def known_worlds() -> dict[str, EntryPoint]:
    ours = {name: EntryPoint(name, value, GROUP) for name, value in _BUILT_IN.items()}
    return ours | {entry.name: entry for entry in entry_points(group=GROUP) if entry.name not in ours}


@cache
def world(name: str) -> World:
    if name not in known_worlds():
        raise UsageError(f"Unknown environment {name!r}. {suggest(name, known_worlds())}")
    found: World = known_worlds()[name].load()
    return found


def part(task: Task, field: Callable[[World], T | None]) -> T | None:
    """One of the optional parts of the task's world. A task on a server has none here."""
    return None if task.servers else field(world(task.env))


def open_env(task: Task, settings: EnvSettings, shared: Shared | None = None) -> Env:
    """The task's environment, to enter with `async with`. Its settings always have a turn limit."""
    home = world(task.env)
    if settings.limits.max_turns is None:
        settings = settings.with_limits(max_turns=home.max_turns)
    env = home.env(task, settings)
    env.shared = shared or env.shared
    return env


def packed(task: Task) -> Task:
    """A copy that another machine can run without the task's folder."""
    pack = world(task.env).pack if task.folder else None
    return pack(task) if pack else task


def find_tasks(path: Path, env: str | None = None, split: str | None = None) -> list[Task | Unreadable]:
    """The tasks at a path, as the first world that knows its format reads them."""
    if not path.exists():
        raise DrillyardError(f"{path} does not exist. Check the path, or make tasks with `drillyard generate`.")
    for name in [env] if env else known_worlds():
        if (found := world(name).load(path, split)) is not None:
            return list(found)
    raise DrillyardError(f"Found no {env or 'known kind of'} task in {path}. See docs/formats.md for what is read.")
