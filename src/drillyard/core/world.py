"""The parts that a world offers. The jobs know a world by these alone."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel, JsonValue

from drillyard.core.generation import Generator
from drillyard.core.protocols import Env
from drillyard.core.records import Episode, Task, Verdict
from drillyard.core.settings import EnvSettings
from drillyard.core.shared import Shared


@dataclass(frozen=True)
class Unreadable:
    """A task that could not be loaded. It is reported and does not stop the others."""

    id: str
    reason: str


def in_split(found: Iterable[Task | Unreadable], split: str | None) -> list[Task | Unreadable]:
    """With each `split` label in lower case, so that `Test` and `test` are one split. None selects all."""
    kept: list[Task | Unreadable] = []
    for item in found:
        if isinstance(item, Task) and (label := item.labels.get("split", "")) != label.casefold():
            item = item.model_copy(update={"labels": {**item.labels, "split": label.casefold()}})
        if not split or isinstance(item, Unreadable) or item.labels.get("split") == split.casefold():
            kept.append(item)
    return kept


@dataclass(frozen=True)
class ExportJob:
    """The request to export one task to a folder of its own."""

    task: Task
    folder: Path
    settings: EnvSettings
    build_sif: bool = False
    origin: Path | None = None
    """The folder that the task was read from, if the exporter's `find` knows it."""
    episodes: Sequence[Episode] = ()
    """Graded episodes of the task, by `model`, for a format that keeps them."""
    model: str = ""


@dataclass(frozen=True)
class Exporter:
    """A format with a folder for each task. Every world also gets the formats `parquet` and `index`."""

    write: Callable[[ExportJob], Awaitable[None]]
    """Raises TaskError for a task that the format cannot hold."""
    find: Callable[[Path], Iterable[tuple[str, Path]]] = lambda path: ()
    """The id and folder of each task at or below a path."""
    beside: Mapping[str, str] = field(default_factory=dict)
    """Text files that go beside the folders, by name."""
    require_sif: Callable[[], None] | None = None
    """For a format that takes `--build-sif`: raises DrillyardError if this host cannot build one."""


class Adopter(Protocol):
    """Turns passing episodes into the reference solutions of the tasks at one path."""

    def candidates(self, task: Task, passing: Sequence[Episode]) -> Iterable[Task]:
        """Copies of the task that have a solution, the best first."""

    def save(self, task: Task) -> None: ...


@dataclass(frozen=True)
class Hunting:
    """What `check --model` needs of a world."""

    tests: Callable[[Task], Mapping[str, str]]
    """The grader's files by name, the most telling first."""
    review: Callable[[Episode, EnvSettings, Shared], Awaitable[Verdict | None]]
    """Given an episode that passed: a finding, if it left the job undone."""


@dataclass(frozen=True)
class World:
    """What drillyard needs to know about one environment name. Packages offer theirs under `drillyard.worlds`."""

    env: Callable[[Task, EnvSettings], Env]
    load: Callable[[Path, str | None], Iterable[Task | Unreadable] | None]
    """Given a path and a split name: the tasks there, or None if the path is not in this world's format."""
    max_turns: int = 16
    audit: Callable[[Task, EnvSettings], Awaitable[Verdict | None]] | None = None
    """Like `probes`, which replaces it, but without what the job's episodes share."""
    columns: Callable[[Task], Mapping[str, JsonValue]] | None = None
    """What a task's row in an exported table holds besides the columns that every world has."""
    probes: Callable[[Task, EnvSettings, Shared], Awaitable[Verdict | None]] | None = None
    """Looks for wrong results that pass. `check` calls it once the reference passes and doing nothing fails."""
    pack: Callable[[Task], Task] | None = None
    """Given a task whose `folder` is set: a copy that holds its files, to send to another machine."""
    warnings: Callable[[Task], Iterable[str]] | None = None
    """What `check` tells a task's author without running anything."""
    is_benchmark: Callable[[Task], bool] | None = None
    """Whether the task carries a mark, such as a canary, that asks to keep it out of training."""
    problem: Callable[[Task], JsonValue] | None = None
    """The part of `spec` that makes two tasks the same problem, if that is not all of it."""
    parts: Callable[[Task], Iterable[str]] | None = None
    """The families that a task is composed from, besides its own."""
    settings: type[BaseModel] | None = None
    """The model of the user's `options.<name>` table, which is checked before an episode starts."""
    generator: Generator | None = None
    exporters: Mapping[str, Exporter] = field(default_factory=dict)
    """The world's exporters, by the name of their format."""
    adopter: Callable[[Path], Adopter] | None = None
    hunting: Hunting | None = None
    suspicions: Callable[[Episode], Iterable[str]] | None = None
    """Names the signs of cheating in a graded episode. Reports count them, and they change no reward."""
    portable: bool = False
    """Whether its episodes may be spread over worker processes, each with a `Shared` of its own."""
    constant_policies: Callable[[Task, EnvSettings], Mapping[str, Sequence[str]]] | None = None
    """Short lists of replies, by name, that ignore what the task asks. `check` warns if one solves a whole family."""
