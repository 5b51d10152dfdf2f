"""The tasks that a job is given: from a path, from task servers or from a list."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from drillyard.core.errors import DrillyardError
from drillyard.core.progress import log
from drillyard.core.records import Task
from drillyard.core.world import Unreadable
from drillyard.rollout import index
from drillyard.worlds.registry import find_tasks, part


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
        return collect(everything and index.select(everything, Path(split)), str(path))
    return collect(_find(path, env, split), str(path))


def _find(source: str | Path, env: str | None, split: str | None) -> list[Task | Unreadable]:
    if re.match(r"https?:/", str(source)):
        from drillyard.rollout.runners.server.catalog import fetch_tasks

        return list(fetch_tasks(str(source), env, split))
    return find_tasks(Path(source), env, split)


def collect(found: Iterable[Task | Unreadable], source: str) -> TaskSet:
    items = list(found)
    if not items:
        raise DrillyardError(f"No task in {source} is selected. Check --split.")
    if repeated := [name for name, count in Counter(item.id for item in items).items() if count > 1]:
        raise DrillyardError(f"Several tasks in {source} have the id {repeated[0]!r}. Rename one of them.")
    tasks = tuple(item for item in items if isinstance(item, Task))
    return TaskSet(tasks, tuple(item for item in items if isinstance(item, Unreadable)))
