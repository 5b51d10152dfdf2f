"""`export`: splits tasks and writes them in another tool's format. A task that cannot be written stops no other."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveInt, ValidationError

from drillyard.core.errors import DrillyardError, FaultError, TaskError, UsageError, suggest
from drillyard.core.files import read_json, write_atomic
from drillyard.core.progress import Progress, log
from drillyard.core.records import Frozen, Task
from drillyard.core.settings import EnvSettings
from drillyard.core.world import Exporter, ExportJob
from drillyard.evaluate.filtering import graded_episodes
from drillyard.export import tables
from drillyard.export.splits import Side, SplitSettings, split
from drillyard.rollout.many import for_each
from drillyard.rollout.run_folder import RunFolder
from drillyard.rollout.runners import Runner
from drillyard.rollout.task_sets import TaskSet, TaskSource
from drillyard.worlds.registry import known_worlds, part, world

MANIFEST = "manifest.json"
_TABLES = ("parquet", "index")


class ExportSettings(EnvSettings, SplitSettings):
    RUNS_AGENTS = False

    format: str
    """`parquet`, `index`, or a format of the tasks' world."""
    build_sif: bool = False
    jobs: PositiveInt = Field(default=8, le=4096)


class ExportReport(Frozen):
    exported: int
    train: int
    validation: int
    skipped: Mapping[str, str]
    """Why each task that was left out could not be read or written."""
    error: str | None = None


class _ManifestEntry(Frozen):
    digest: str
    split: Side


class _Manifest(Frozen):
    format: Literal[1] = 1
    settings: SplitSettings
    tasks: Mapping[str, _ManifestEntry]


async def export(
    tasks: TaskSet,
    settings: ExportSettings,
    out_dir: Path,
    *,
    validation: TaskSet | None = None,
    run: Path | None = None,
) -> ExportReport:
    """A format that keeps episodes gets those recorded where the tasks came from, and in `run`."""
    folder_format = None if settings.format in _TABLES else settings.format
    worlds = known_worlds() if folder_format or settings.build_sif else ()
    offered = {name: one for env in worlds for name, one in world(env).exporters.items()}
    exporter = exporter_of(offered, folder_format, build_sif=settings.build_sif, others=_TABLES)
    validation = validation or TaskSet(())
    async with Runner() as runner:
        runner.check([*tasks.tasks, *validation.tasks], settings)
    if settings.format != "parquet" and (settings.reward or settings.system_prompt):
        raise UsageError("Only parquet rows carry a reward or a system prompt. Pass --format parquet, or leave it out.")
    skipped = {task.id: task.reason for task in (*tasks.unreadable, *validation.unreadable)}
    splitting = SplitSettings(**settings.model_dump(include=set(SplitSettings.model_fields)))
    divided = bool(validation.tasks) or not exporter or splitting != SplitSettings(seed=splitting.seed)
    before = _read_manifest(out_dir)
    earlier = {name: e.split for name, e in before.tasks.items()} if before and before.settings == splitting else {}
    sides: dict[Side, list[Task]] = {"train": list(tasks.tasks), "validation": []}
    if divided:
        sides = split(tasks.tasks, splitting, validation=validation.tasks, earlier=earlier)
    out_dir.mkdir(parents=True, exist_ok=True)

    async def each(work: Callable[[Task], Awaitable[None]]) -> None:
        """Runs `work` on every task, and removes from `sides` the tasks for which it fails."""
        progress = Progress("export", sum(map(len, sides.values())))

        async def one(task: Task) -> None:
            try:
                await work(task)
            except (TaskError, FaultError) as error:
                skipped[task.id] = str(error)
            progress.advance()

        await for_each([task for side in sides for task in sides[side]], one, jobs=settings.jobs)
        sides.update({side: [task for task in sides[side] if task.id not in skipped] for side in sides})

    rows: dict[str, dict[str, Any]] = {}

    async def make_row(task: Task) -> None:
        rows[task.id] = await tables.row_of(task, settings, runner)

    stale: dict[str, _ManifestEntry] = {}
    if exporter:
        places = {task.id: out_dir / (side if divided else "") / task.id for side in sides for task in sides[side]}
        _refuse_strangers(exporter, out_dir, places, before)
        write = _folder_writer(exporter, settings, places, [*tasks.tasks, *validation.tasks], tasks.sources, run)
        _write_manifest(out_dir, splitting, sides)  # first, so that the folders are known as ours after a kill
        await each(write)
        known = before.tasks if before else {}  # a task that failed this time keeps the folder that it had
        stale = {name: known[name] for name in skipped if name in known and name in places and places[name].exists()}
    elif settings.format == "parquet":
        async with Runner() as runner:
            await each(make_row)
    if count := sum(map(len, sides.values())):
        if settings.format == "parquet":
            tables.write_parquet({side: [rows[task.id] for task in sides[side]] for side in sides}, out_dir)
        elif settings.format == "index":
            tables.write_index(sides, out_dir)
        for name, text in exporter.beside.items() if exporter else ():
            write_atomic(out_dir / name, text)
        _write_manifest(out_dir, splitting, sides, stale)
        if divided and (empty := [side for side in sides if not sides[side]]):
            log.warning("The %s split is empty. Add tasks, or change --train-ratio.", empty[0])
    return ExportReport(
        exported=count,
        train=len(sides["train"]),
        validation=len(sides["validation"]),
        skipped=dict(sorted(skipped.items())),
        error=None if count else f"No task could be exported. {next(iter(skipped.values()), '')}",
    )


def exporter_of(
    offered: Mapping[str, Exporter], name: str | None, *, build_sif: bool, others: Sequence[str] = ()
) -> Exporter | None:
    """Raises unless the format exists and can do what is asked. `others` are formats that need no exporter."""
    if name and name not in offered:
        choices = [*offered, *others]
        raise UsageError(f"Unknown format {name!r}. {suggest(name, choices) if choices else 'Leave out --format.'}")
    exporter = offered.get(name or "")
    if build_sif:
        if not (exporter and exporter.require_sif):
            able = " or ".join(f"--format {key}" for key, other in offered.items() if other.require_sif)
            advice = f"Pass {able} with --build-sif." if able else "Leave out --build-sif."
            raise UsageError(f"That format holds no SIF. {advice}")
        exporter.require_sif()
    return exporter


def _folder_writer(
    exporter: Exporter,
    settings: ExportSettings,
    places: Mapping[str, Path],
    tasks: list[Task],
    sources: Sequence[TaskSource],
    run: Path | None,
) -> Callable[[Task], Awaitable[None]]:
    origins = {name: folder for source in sources for name, folder in exporter.find(Path(source.path))}
    episodes = graded_episodes(tasks, run) if run else {}
    model = RunFolder(run).header["settings"].get("model", "") if run else ""

    async def write(task: Task) -> None:
        if not (own := part(task, lambda world: world.exporters.get(settings.format))):
            raise TaskError(f"A task of {task.env} has no {settings.format} folder. Use --format parquet or index.")
        if Path(task.id).name != task.id or task.id.startswith("."):
            raise TaskError("Its id cannot be the name of a folder. Rename it.")
        recorded = origins.get(task.id), episodes.get(task.id, ()), model
        await own.write(ExportJob(task, places[task.id], settings, settings.build_sif, *recorded))

    return write


def _refuse_strangers(exporter: Exporter, out_dir: Path, places: Mapping[str, Path], before: _Manifest | None) -> None:
    """A task left from another export could be on the wrong side, and a folder that is not ours must not be lost."""
    ours = before.tasks if before else {}
    found = [*exporter.find(out_dir), *((name, place) for name, place in places.items() if place.exists())]
    for name, folder in found:
        if name not in ours or places.get(name) != folder:
            raise DrillyardError(f"{folder} is not part of this export. Choose an empty --out-dir.")


def _read_manifest(out_dir: Path) -> _Manifest | None:
    try:
        return _Manifest.model_validate(read_json(out_dir / MANIFEST)) if (out_dir / MANIFEST).exists() else None
    except ValidationError:
        raise DrillyardError(
            f"{out_dir / MANIFEST} is not in a format that this drillyard knows. Choose another --out-dir."
        ) from None


def _write_manifest(
    out_dir: Path, settings: SplitSettings, sides: Mapping[Side, list[Task]], more: Mapping[str, _ManifestEntry] = {}
) -> None:
    entries = dict(more) | {
        task.id: _ManifestEntry(digest=task.digest, split=side) for side in sides for task in sides[side]
    }
    manifest = _Manifest(settings=settings, tasks=dict(sorted(entries.items())))
    write_atomic(out_dir / MANIFEST, manifest.model_dump_json(indent=1))
