"""Terminal tasks without a model."""

from collections.abc import Callable
from pathlib import Path
from random import Random

from drillyard.core.errors import UsageError, suggest
from drillyard.core.records import Task
from drillyard.core.text import seed_of
from drillyard.envs.terminal.files import write_files
from drillyard.envs.terminal.spec import Spec
from drillyard.generate.maker import GenerateSettings, Maker
from drillyard.generate.terminal.family import DIFFICULTIES, all_families, make_task


def _tasks(settings: GenerateSettings) -> Callable[[int], Task]:
    known = all_families()
    for what, given, choices in (
        ("family", settings.families, known),
        ("difficulty", settings.difficulties, DIFFICULTIES),
    ):
        if unknown := [name for name in given if name not in choices]:
            raise UsageError(f"Unknown {what} {unknown[0]!r}. {suggest(unknown[0], choices)}")
    levels = settings.difficulties or DIFFICULTIES
    names = [name for name in sorted(settings.families or known) if known[name].difficulty in levels]
    if not names:
        raise UsageError(f"None of these families is {' or '.join(levels)}. Leave out --difficulty or --family.")
    if not settings.families:  # so that a small set is a fair sample
        Random(settings.seed).shuffle(names)
    return lambda index: make_task(names[index % len(names)], seed_of(settings.seed, index) >> 15)


def _write(task: Task, out_dir: Path) -> None:
    write_files(out_dir / task.id, Spec.from_task(task).files)


MAKER = Maker(tasks=_tasks, write=_write)
