"""`export`: splits tasks and writes them in another tool's format. A task that cannot be written stops no other."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveInt, ValidationError

from drillyard.core.errors import DrillyardError, FaultError, TaskError
from drillyard.core.files import read_json, write_atomic
from drillyard.core.progress import Progress, log
from drillyard.core.records import Frozen, Task
from drillyard.core.settings import EnvSettings
from drillyard.envs.registry import TaskSet
from drillyard.export import tables
from drillyard.export.splits import Side, SplitSettings, split
from drillyard.rollout.many import for_each

MANIFEST = "manifest.json"


class ExportSettings(EnvSettings, SplitSettings):
    format: Literal["parquet", "index"]
    jobs: PositiveInt = Field(default=8, le=4096)


class ExportReport(Frozen):
    exported: int
    train: int
    validation: int
    skipped: Mapping[str, str]
    """Why each task that was left out could not be read or written."""
    error: str | None = None


class _Entry(Frozen):
    digest: str
    split: Side


class _Manifest(Frozen):
    format: Literal[1] = 1
    settings: SplitSettings
    tasks: Mapping[str, _Entry]


async def export(
    tasks: TaskSet, settings: ExportSettings, out_dir: Path, *, validation: TaskSet | None = None
) -> ExportReport:
    validation = validation or TaskSet(())
    skipped = {task.id: task.reason for task in (*tasks.unreadable, *validation.unreadable)}
    splitting = SplitSettings(**settings.model_dump(include=set(SplitSettings.model_fields)))
    before = _read_manifest(out_dir)
    earlier = {name: e.split for name, e in before.tasks.items()} if before and before.settings == splitting else {}
    sides = split(tasks.tasks, splitting, validation=validation.tasks, earlier=earlier)
    out_dir.mkdir(parents=True, exist_ok=True)

    async def each(work: Callable[[Side, Task], Awaitable[None]]) -> None:
        """Takes the tasks for which `work` fails out of `sides`."""
        progress = Progress("export", sum(map(len, sides.values())))

        async def one(job: tuple[Side, Task]) -> None:
            try:
                await work(*job)
            except (TaskError, FaultError) as error:
                skipped[job[1].id] = str(error)
            progress.advance()

        await for_each([(side, task) for side in sides for task in sides[side]], one, jobs=settings.jobs)
        sides.update({side: [task for task in sides[side] if task.id not in skipped] for side in sides})

    rows: dict[str, dict[str, Any]] = {}

    async def make_row(_: Side, task: Task) -> None:
        rows[task.id] = await tables.row_of(task, settings)

    if settings.format == "parquet":
        await each(make_row)
    count = sum(map(len, sides.values()))
    if count and settings.format == "parquet":
        tables.write_parquet({side: [rows[task.id] for task in sides[side]] for side in sides}, out_dir)
    elif count:
        tables.write_index(sides, out_dir)
    if count:
        _write_manifest(out_dir, splitting, sides)
    if count and (empty := [side for side in sides if not sides[side]]):
        log.warning("The %s split is empty. Add tasks, or change --train-ratio.", empty[0])
    return ExportReport(
        exported=count,
        train=len(sides["train"]),
        validation=len(sides["validation"]),
        skipped=dict(sorted(skipped.items())),
        error=None if count else f"No task could be exported. {next(iter(skipped.values()), '')}",
    )


def _read_manifest(out_dir: Path) -> _Manifest | None:
    try:
        return _Manifest.model_validate(read_json(out_dir / MANIFEST)) if (out_dir / MANIFEST).exists() else None
    except ValidationError:
        raise DrillyardError(
            f"{out_dir / MANIFEST} is not in a format that this drillyard knows. Choose another --out-dir."
        ) from None


def _write_manifest(out_dir: Path, settings: SplitSettings, sides: Mapping[Side, list[Task]]) -> None:
    entries = {task.id: _Entry(digest=task.digest, split=side) for side in sides for task in sides[side]}
    manifest = _Manifest(settings=settings, tasks=dict(sorted(entries.items())))
    write_atomic(out_dir / MANIFEST, manifest.model_dump_json(indent=1))
