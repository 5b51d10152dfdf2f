"""Finds a world by its environment name, and the tasks at a path by their format."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from drillyard.core.errors import DrillyardError, UsageError, suggest
from drillyard.core.progress import log
from drillyard.core.protocols import Env, Unreadable, World
from drillyard.core.records import Task
from drillyard.core.settings import EnvSettings
from drillyard.envs import index

GROUP = "drillyard.worlds"
# A path's format is tried against these in order.
_BUILT_IN = {
    "terminal": "drillyard.envs.terminal:WORLD",
    "agentbench-os": "drillyard.envs.agentbench:WORLD",
    "remote": "drillyard.envs.remote:WORLD",
    "vimgolf-single-turn": "drillyard.envs.vimgolf:SINGLE_TURN_WORLD",
    "vimgolf-multi-turn": "drillyard.envs.vimgolf:MULTI_TURN_WORLD",
    "vimgolf-gym": "drillyard.envs.vimgolf:GYM_WORLD",
    "android": "drillyard.envs.android:WORLD",
}


@dataclass(frozen=True)
class TaskSet:
    tasks: tuple[Task, ...]
    unreadable: tuple[Unreadable, ...] = ()

    def readable(self) -> tuple[Task, ...]:
        """For a job that has no report in which to name the others."""
        for task in self.unreadable:
            log.warning("Skipping %s", task.reason)
        if not self.tasks:
            raise DrillyardError("No task could be read. Run `drillyard check` on them.")
        return self.tasks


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


def open_env(task: Task, settings: EnvSettings) -> Env:
    """The task's environment, to enter with `async with`. Its settings always have a turn limit."""
    home = world(task.env)
    if settings.limits.max_turns is None:
        settings = settings.with_limits(max_turns=home.max_turns)
    return home.env(task, settings)


def packed(task: Task) -> Task:
    """A copy that another machine can run without the task's folder."""
    pack = world(task.env).pack
    return pack(task) if pack and task.folder else task


def warn_of_benchmarks(tasks: Iterable[Task]) -> None:
    """For the tasks that a model is about to be trained on."""
    if marked := [task.id for task in tasks if (is_benchmark := world(task.env).is_benchmark) and is_benchmark(task)]:
        log.warning(
            "%d training tasks, such as %s, carry a canary, by which a benchmark asks never to be trained on. "
            "A score on that benchmark will mean nothing afterwards.",
            len(marked),
            marked[0],
        )


def load_tasks(path: str | Path, *, env: str | None = None, split: str | None = None) -> TaskSet:
    """One task, a folder of tasks, a data set as its publisher ships it, or the URLs of servers, joined by commas.

    `env` picks among worlds that read it. `split` is a split's name, or the path of an index file.
    """
    if split and index.is_index(split):
        everything = _find(path, env, None)
        return collect(everything and index.select(everything, Path(split)), str(path))
    return collect(_find(path, env, split), str(path))


def _find(source: str | Path, env: str | None, split: str | None) -> list[Task | Unreadable]:
    if re.match(r"https?:/", str(source)):
        from drillyard.envs.remote.catalog import fetch_tasks

        return list(fetch_tasks(str(source), env, split))
    if not (path := Path(source)).exists():
        raise DrillyardError(f"{path} does not exist. Check the path, or make tasks with `drillyard generate`.")
    for name in [env] if env else known_worlds():
        if (found := world(name).load(path, split)) is not None:
            return list(found)
    raise DrillyardError(f"Found no {env or 'known kind of'} task in {path}. See docs/formats.md for what is read.")


def collect(found: Iterable[Task | Unreadable], source: str) -> TaskSet:
    items = list(found)
    if not items:
        raise DrillyardError(f"No task in {source} is selected. Check --split.")
    if repeated := [name for name, count in Counter(item.id for item in items).items() if count > 1]:
        raise DrillyardError(f"Several tasks in {source} have the id {repeated[0]!r}. Rename one of them.")
    tasks = tuple(item for item in items if isinstance(item, Task))
    return TaskSet(tasks, tuple(item for item in items if isinstance(item, Unreadable)))
