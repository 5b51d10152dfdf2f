"""What `generate` asks of a world: tasks from a program, and perhaps tasks that a model writes."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from random import Random
from typing import Protocol, Self

from pydantic import Field, PositiveInt, field_serializer, model_validator

from drillyard.core.errors import DrillyardError, UsageError, suggest
from drillyard.core.files import Journal
from drillyard.core.records import Frozen, Task, Verdict
from drillyard.core.settings import CheckSettings, without_password
from drillyard.core.text import seed_of


class GenerateSettings(CheckSettings):
    num_tasks: PositiveInt = Field(default=100, le=10_000_000)
    seed: int = 0
    families: tuple[str, ...] = ()
    """Names, or patterns such as `repair-*`. Empty means the world's usual ones."""
    difficulties: tuple[str, ...] = ()
    """Empty means all."""
    repeats: PositiveInt = Field(default=2, le=1000)
    max_attempts: PositiveInt | None = None
    """None means twice `num_tasks` plus 20, but five times with a model and ten with a code base."""
    format: str | None = None
    """One of the world's export formats. None is the world's own."""
    build_sif: bool = False

    from_repo: Path | None = None
    """A code base whose tests pass, to make repair tasks from."""
    test_command: str | None = None
    setup_command: str | None = None

    model: str | None = None
    """The model that writes the tasks. The settings below apply only with a model."""
    base_url: str | None = None
    temperature: float = Field(default=1.0, ge=0)
    reply_tokens: PositiveInt = 8192
    token_budget: PositiveInt | None = None
    repair_rounds: int = Field(default=3, ge=0, le=100)
    topics: Path | None = None
    avoid: tuple[Path, ...] = ()
    """Benchmarks that no task may overlap."""
    similarity: float = Field(default=0.5, ge=0.3, le=1)
    """Two descriptions that are at least this similar are near duplicates."""

    @field_serializer("base_url", when_used="json")
    def _hide_password(self, url: str | None) -> str | None:
        return without_password(url)

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if not self.model and (self.base_url or self.token_budget or self.topics or self.avoid):
            raise ValueError("--base-url, --token-budget, --topics and --avoid are for a model. Pass --model too.")
        if not self.from_repo and (self.test_command or self.setup_command):
            raise ValueError("--test-command and --setup-command are for a code base. Pass --from-repo too.")
        if self.from_repo and not (self.test_command or "").strip():
            raise ValueError("--from-repo needs the command that runs its tests. Pass --test-command.")
        if self.from_repo and (self.model or self.families):
            raise ValueError("--from-repo makes tasks with no model and no family. Leave out --model and --family.")
        return self


def composition_of(task: Task) -> str | None:
    """The operators that a composed task is made of, whatever their order, since many of them commute."""
    operators = task.labels.get("composition", "").split()
    return f"{task.env}: {' '.join(sorted(operators))}" if operators else None


class Attempt(Frozen):
    id: str
    stage: str
    """The last stage that the attempt reached."""
    verdict: Verdict
    task: Task | None = None
    """Set only if it is accepted."""
    description: str | None = None
    """The task's description. Later attempts must differ from it."""


class StageCounts(Frozen):
    entered: int
    passed: int
    replies: int
    prompt_tokens: int
    completion_tokens: int


class BudgetSpent(DrillyardError):
    """Nothing more may be bought, or is left to try. The attempt stays unfinished, and a later run takes it up."""


class AttemptSource(Protocol):
    async def attempt(self, index: int) -> Attempt:
        """The same seed and index lead to the same attempt. May raise FaultError or BudgetSpent."""

    def stages(self, rejected: Mapping[str, int], accepted: int) -> dict[str, StageCounts]:
        """The counts of each stage, given how many attempts each one rejected."""


class Author(AttemptSource, Protocol):
    """A source that makes its tasks from a model's replies, or from a code base."""

    settings: Mapping[str, str]
    """What a resumed run must repeat, besides the job's settings."""

    def resume(self, attempts: Journal) -> None: ...


@dataclass(frozen=True)
class Trials:
    """How an author tries a task out, wherever the job runs its episodes."""

    set_up: Callable[[Task], Awaitable[None]]
    """Raises TaskError if the task's environment does not start."""
    check: Callable[[Task], Awaitable[Verdict]]


@dataclass(frozen=True)
class Generator:
    """Makes a world's tasks. `generate` keeps those that pass `check`."""

    families: Callable[[], Mapping[str, str]]
    """The difficulty of each family, by its name."""
    make: Callable[[str, int], Task]
    """Given a family and a seed. The same two always give the same task."""
    write: Callable[[Task, Path], None]
    """Adds one task to a folder, whole or not at all, so that the world's `load` finds it there."""
    name: str | None = None
    """What `generate` calls the world, if not by its environment's name."""
    shuffled: bool = False
    """Whether the families take turns in an order that the seed picks, so that a small set is a fair sample."""
    author: Callable[[GenerateSettings, Path, Trials], AbstractAsyncContextManager[Author]] | None = None
    stages: tuple[str, ...] = ()
    """The stages that a model-written attempt goes through, in order."""
    usual: Callable[[], Collection[str]] | None = None
    """The families that are drawn when none is named, if not all."""
    first: Callable[[], Collection[str]] | None = None
    """Those that the first release drew, if not the same. Its runs did not record them."""
    ladders: Callable[[], Sequence[Sequence[str]]] = tuple
    """Rows of families that differ only in depth, the shallowest first. A curriculum moves along them."""
    from_repo: Callable[[GenerateSettings, Trials], AbstractAsyncContextManager[Author]] | None = None
    """Makes tasks from the code base that the settings name."""

    def pool(self) -> list[str]:
        return sorted((self.usual or self.families)())

    def supply(self, settings: GenerateSettings, pool: Collection[str] | None = None) -> Callable[[int], Task]:
        """An endless numbered supply of unchecked tasks. The same seed and `pool` give the same supply."""
        known, named = self.families(), []
        for pattern in settings.families:
            if not (matching := [name for name in known if name == pattern or fnmatchcase(name, pattern)]):
                raise UsageError(f"Unknown family {pattern!r}. {suggest(pattern, known)}")
            named += matching
        if unknown := [level for level in settings.difficulties if level not in known.values()]:
            raise UsageError(f"Unknown difficulty {unknown[0]!r}. {suggest(unknown[0], set(known.values()))}")
        levels = settings.difficulties or known.values()
        if not (names := [name for name in sorted(named or pool or self.pool()) if known[name] in levels]):
            raise UsageError(f"None of these families is {' or '.join(levels)}. Leave out --difficulty or --family.")
        if self.shuffled and not settings.families:
            Random(settings.seed).shuffle(names)
        return lambda index: self.make(names[index % len(names)], seed_of(settings.seed, index) >> 15)
