"""The tasks that a job is given: from a path, from task servers or from a list."""

import fnmatch
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import model_validator

from drillyard.core.errors import DrillyardError, UsageError, suggest
from drillyard.core.progress import log
from drillyard.core.records import Task
from drillyard.core.settings import Settings
from drillyard.core.world import Unreadable, in_split
from drillyard.rollout import index
from drillyard.rollout.rows import parquet_files, read_parquet
from drillyard.worlds.registry import find_tasks, part


class TaskSource(Settings):
    """Where a set of tasks lies. A bare string is a path."""

    path: str
    env: str | None = None
    split: str | None = None
    name: str | None = None
    """The `set` label of its tasks, where a job has several sets. None is the last part of `path`."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


@dataclass(frozen=True)
class TaskSet:
    tasks: tuple[Task, ...]
    unreadable: tuple[Unreadable, ...] = ()
    sources: tuple[TaskSource, ...] = field(default=(), compare=False)
    """Empty for tasks that were given as a list."""

    @property
    def ids(self) -> list[str]:
        return [task.id for task in self.tasks] + [task.id for task in self.unreadable]

    def where(self, ids: Sequence[str] = (), labels: Sequence[str] = ()) -> "TaskSet":
        """Those with any of these ids or patterns and, for each key in `labels` (KEY=VALUE), any of its values."""
        wanted: dict[str, set[str]] = {}
        for key, has_value, value in (pair.partition("=") for pair in labels):
            found = {task.labels[key].casefold() for task in self.tasks if key in task.labels}
            if not (has_value and found):
                keys = {key for task in self.tasks for key in task.labels}
                raise UsageError(
                    f"--label takes KEY=VALUE with a label of these tasks, not {key!r}. {suggest(key, keys)}"
                )
            if value.casefold() not in found:
                raise UsageError(f"No task has the label {key}={value}. {suggest(value, found)[:300]}")
            wanted.setdefault(key, set()).add(value.casefold())
        names = self.ids
        chosen = set() if ids else set(names)
        for pattern in ids:
            if not (matching := [pattern] if pattern in names else fnmatch.filter(names, pattern)):
                raise UsageError(f"There is no task {pattern!r}. {suggest(pattern, names)[:300]}")
            chosen.update(matching)
        labelled = (t for t in self.tasks if all(t.labels.get(key, "").casefold() in wanted[key] for key in wanted))
        tasks = tuple(task for task in labelled if task.id in chosen)
        unreadable = tuple(task for task in self.unreadable if task.id in chosen)
        if not (tasks or unreadable):
            raise UsageError("No task has all of these ids and labels. Leave out a --task or a --label.")
        return replace(self, tasks=tasks, unreadable=unreadable)

    def readable(self) -> tuple[Task, ...]:
        """For a job that has no report in which to name the others."""
        for task in self.unreadable:
            log.warning("Skipping %s", task.reason)
        if not self.tasks:
            raise DrillyardError(f"No task could be read. {self.unreadable[0].reason if self.unreadable else ''}")
        return self.tasks


def own_digest(task: Task) -> str:
    """The same for a task whether it was read from its files or offered by a server."""
    return str(task.spec["digest"]) if task.servers else task.digest


def warn_of_benchmarks(tasks: Iterable[Task]) -> None:
    """For the tasks that a model is about to be trained on."""
    if marked := [task.id for task in tasks if (test := part(task, lambda w: w.is_benchmark)) and test(task)]:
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
        found = collect(everything and index.select(everything, Path(split)), str(path))
    else:
        found = collect(_find(path, env, split), str(path))
    return replace(found, sources=(TaskSource(path=_whole(str(path)), env=env, split=_whole_if_index(split)),))


def load_sources(sources: Sequence[TaskSource]) -> TaskSet:
    loaded = [(source, load_tasks(source.path, env=source.env, split=source.split)) for source in sources]
    return joined([replace(one, sources=(one.sources[0].model_copy(update={"name": s.name}),)) for s, one in loaded])


def joined(sets: Sequence[TaskSet]) -> TaskSet:
    """Each task is labelled with its `set`. An id that is in several sets becomes `SET/ID`."""
    if len(sets) == 1:
        return sets[0]
    names = _names(sets)
    counts = Counter(id for one in sets for id in one.ids)
    items: list[Task | Unreadable] = []
    for name, one in zip(names, sets, strict=True):
        ids = {id: f"{name}/{id}" if counts[id] > 1 else id for id in one.ids}
        labels = [{"set": name, **task.labels} for task in one.tasks]
        items += [
            t.model_copy(update={"id": ids[t.id], "labels": own}) for t, own in zip(one.tasks, labels, strict=True)
        ]
        items += [replace(task, id=ids[task.id]) for task in one.unreadable]
    return replace(collect(items, "these sets"), sources=tuple(source for one in sets for source in one.sources))


def _names(sets: Sequence[TaskSet]) -> list[str]:
    """Each is the last part of the set's path, with a number after any that would repeat."""
    sources = [one.sources[0] if one.sources else TaskSource(path="tasks") for one in sets]
    names = [source.name or Path(source.path).name for source in sources]
    return [f"{name}-{names[:at].count(name) + 1}" if name in names[:at] else name for at, name in enumerate(names)]


def _is_url(source: str) -> bool:
    return bool(re.match(r"https?:/", source))


def _whole(path: str) -> str:
    return path if _is_url(path) else os.path.abspath(path)


def _whole_if_index(split: str | None) -> str | None:
    return _whole(split) if split and index.is_index(split) else split


def _find(source: str | Path, env: str | None, split: str | None) -> list[Task | Unreadable]:
    if _is_url(str(source)):
        from drillyard.rollout.runners.server.catalog import fetch_tasks

        return list(fetch_tasks(str(source), env, split))
    if files := parquet_files(Path(source)):
        tasks = (task for file in files for task in read_parquet(file) if env in (None, task.env))
        return in_split(tasks, split)
    return find_tasks(Path(source), env, split)


def collect(found: Iterable[Task | Unreadable], source: str) -> TaskSet:
    items = list(found)
    if not items:
        raise DrillyardError(f"No task in {source} is selected. Check --split.")
    if repeated := [name for name, count in Counter(item.id for item in items).items() if count > 1]:
        raise DrillyardError(f"Several tasks in {source} have the id {repeated[0]!r}. Rename one of them.")
    tasks = tuple(item for item in items if isinstance(item, Task))
    return TaskSet(tasks, tuple(item for item in items if isinstance(item, Unreadable)))
