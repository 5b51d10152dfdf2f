"""Terminal tasks from a grammar, real software, fixed families, a code base or a model. Each loads on first use."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from drillyard.core.generation import Author, GenerateSettings, Generator, Trials
from drillyard.core.records import Task
from drillyard.worlds.terminal.author import STAGES
from drillyard.worlds.terminal.files import write_files
from drillyard.worlds.terminal.generator.family import all_families, make_task
from drillyard.worlds.terminal.spec import Spec


def _fixed() -> dict[str, str]:
    return {name: family.difficulty for name, family in all_families().items()}


def _families() -> dict[str, str]:
    from drillyard.worlds.terminal.generator import grammar, software

    return _fixed() | grammar.FAMILIES | software.FAMILIES


def _usual() -> list[str]:
    """Easy tasks come from the fixed families, and the others from the grammar."""
    from drillyard.worlds.terminal.generator import grammar

    easy = [name for name, level in _fixed().items() if level == "easy"]
    return easy + [name for name, level in grammar.FAMILIES.items() if level != "easy"]


def _ladders() -> Sequence[Sequence[str]]:
    from drillyard.worlds.terminal.generator import grammar, software

    return [*grammar.LADDERS, *software.LADDERS]


def _make(family: str, seed: int) -> Task:
    from drillyard.worlds.terminal.generator import grammar, software

    maker = next((home.make_task for home in (grammar, software) if family in home.FAMILIES), make_task)
    task: Task = maker(family, seed)
    return task


def _write(task: Task, out_dir: Path) -> None:
    write_files(out_dir / task.id, Spec.from_task(task).files)


def _author(settings: GenerateSettings, out_dir: Path, trials: Trials) -> AbstractAsyncContextManager[Author]:
    from drillyard.worlds.terminal.author.author import ModelAuthor

    return ModelAuthor(settings, out_dir, trials)


def _from_repo(settings: GenerateSettings, trials: Trials) -> AbstractAsyncContextManager[Author]:
    from drillyard.worlds.terminal.generator.repository.injecting import RepositorySource

    return RepositorySource(settings, trials)


GENERATOR = Generator(
    _families,
    _make,
    _write,
    shuffled=True,
    author=_author,
    stages=STAGES,
    usual=_usual,
    first=_fixed,
    ladders=_ladders,
    from_repo=_from_repo,
)
