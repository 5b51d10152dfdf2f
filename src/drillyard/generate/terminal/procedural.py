"""Terminal tasks without a model."""

from collections.abc import Callable
from pathlib import Path

from drillyard.core.errors import UsageError, suggest
from drillyard.core.records import Task
from drillyard.core.text import seed_of
from drillyard.envs.terminal.folder import write_files
from drillyard.envs.terminal.spec import Spec
from drillyard.generate.maker import GenerateSettings, Maker
from drillyard.generate.terminal.family import all_families, make_task


def _tasks(settings: GenerateSettings) -> Callable[[int], Task]:
    known = all_families()
    for name in settings.families:
        if name not in known:
            raise UsageError(f"Unknown family {name!r}. {suggest(name, known)}")
    names = sorted(settings.families or known)
    return lambda index: make_task(names[index % len(names)], seed_of(settings.seed, index) >> 15)


def _write(task: Task, out_dir: Path) -> None:
    write_files(out_dir / task.id, Spec.from_task(task).files)


MAKER = Maker(tasks=_tasks, write=_write)
