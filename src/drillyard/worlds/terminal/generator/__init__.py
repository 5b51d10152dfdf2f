"""Terminal tasks from fixed families, or written by a model. The families and the author are imported on first use."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path

from drillyard.core.generation import Author, GenerateSettings, Generator, Trials
from drillyard.core.records import Task
from drillyard.worlds.terminal.author import STAGES
from drillyard.worlds.terminal.files import write_files
from drillyard.worlds.terminal.generator.family import all_families, make_task
from drillyard.worlds.terminal.spec import Spec


def _families() -> dict[str, str]:
    return {name: family.difficulty for name, family in all_families().items()}


def _write(task: Task, out_dir: Path) -> None:
    write_files(out_dir / task.id, Spec.from_task(task).files)


def _author(settings: GenerateSettings, out_dir: Path, trials: Trials) -> AbstractAsyncContextManager[Author]:
    from drillyard.worlds.terminal.author.author import ModelAuthor

    return ModelAuthor(settings, out_dir, trials)


GENERATOR = Generator(_families, make_task, _write, shuffled=True, author=_author, stages=STAGES)
