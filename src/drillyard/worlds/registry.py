"""Finds a world by its environment name, and the tasks at a path by their format."""

import hashlib
import json
from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import TypeVar

from drillyard.core.errors import DrillyardError, UsageError, suggest
from drillyard.core.generation import Generator
from drillyard.core.protocols import Env
from drillyard.core.records import Task
from drillyard.core.settings import EnvSettings
from drillyard.core.shared import Shared
from drillyard.core.world import Unreadable, World

T = TypeVar("T")
GROUP = "drillyard.worlds"
# A path's format is tried against these in order.
_BUILT_IN = {
    "terminal": "drillyard.worlds.terminal.world:WORLD",
    "agentbench-os": "drillyard.worlds.agentbench.world:WORLD",
    "vimgolf-single-turn": "drillyard.worlds.vimgolf.world:SINGLE_TURN_WORLD",
    "vimgolf-multi-turn": "drillyard.worlds.vimgolf.world:MULTI_TURN_WORLD",
    "vimgolf-gym": "drillyard.worlds.vimgolf.world:GYM_WORLD",
    "android": "drillyard.worlds.android.world:WORLD",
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
    """A part of the task's world. A task on a server, or of a world that is not installed, has none."""
    return field(world(task.env)) if task.env in known_worlds() else None


def generating(name: str) -> tuple[World, Generator]:
    """The world that `generate` knows by this name."""
    names = set()
    for env in known_worlds():
        if generator := world(env).generator:
            if (generator.name or env) == name:
                return world(env), generator
            names.add(generator.name or env)
    raise UsageError(f"Cannot generate {name!r} tasks. {suggest(name, names)}")


def problem_of(task: Task) -> str:
    """Like `Task.digest`, but the same after a task gains a reference solution or other metadata."""
    problem = part(task, lambda home: home.problem)
    return hashlib.sha256(json.dumps(problem(task) if problem else task.spec, sort_keys=True).encode()).hexdigest()[:24]


def open_env(task: Task, settings: EnvSettings, shared: Shared | None = None) -> Env:
    """The task's environment, to enter with `async with`. Its settings always have a turn limit."""
    home = world(task.env)
    if settings.limits.max_turns is None:
        settings = settings.with_limits(max_turns=home.max_turns)
    if home.settings:
        settings.options_for(task.env, home.settings)
    env = home.env(task, settings)
    if shared and isinstance(getattr(env, "shared", None), Shared):  # an older world may have its own use for the name
        env.shared = shared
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
