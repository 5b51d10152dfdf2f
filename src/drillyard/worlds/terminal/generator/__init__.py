"""Terminal tasks from a grammar, from fixed families, or written by a model. Each is imported on first use."""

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
    from drillyard.worlds.terminal.generator import grammar

    return _fixed() | grammar.FAMILIES


def _usual() -> list[str]:
    """Easy tasks come from the fixed families, and the others from the grammar."""
    return [name for name, level in _families().items() if (level == "easy") == (name in all_families())]


def _ladders() -> Sequence[Sequence[str]]:
    from drillyard.worlds.terminal.generator import grammar

    return grammar.LADDERS


def _make(family: str, seed: int) -> Task:
    from drillyard.worlds.terminal.generator import grammar

    return (grammar.make_task if family in grammar.FAMILIES else make_task)(family, seed)


def _write(task: Task, out_dir: Path) -> None:
    write_files(out_dir / task.id, Spec.from_task(task).files)


def _author(settings: GenerateSettings, out_dir: Path, trials: Trials) -> AbstractAsyncContextManager[Author]:
    from drillyard.worlds.terminal.author.author import ModelAuthor

    return ModelAuthor(settings, out_dir, trials)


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
)
