"""`generate`: makes attempts at tasks until enough have passed `check`, or a budget ends."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from drillyard.core.errors import FaultError, TaskError, UsageError
from drillyard.core.files import Journal
from drillyard.core.generation import (
    Attempt,
    AttemptSource,
    BudgetSpent,
    GenerateSettings,
    Generator,
    StageCounts,
    Trials,
)
from drillyard.core.progress import Progress, log
from drillyard.core.records import Frozen, Task
from drillyard.core.world import ExportJob
from drillyard.evaluate.checking import check_task
from drillyard.export.exporting import exporter_of
from drillyard.rollout.many import for_each
from drillyard.rollout.options import check_options
from drillyard.rollout.run_folder import RunFolder
from drillyard.rollout.runners import Runner
from drillyard.worlds.registry import generating, known_worlds
from drillyard.worlds.registry import world as world_named

# These do not change which task an index gives, so a run may be resumed with other values.
_MAY_CHANGE = (
    *("jobs", "num_tasks", "max_attempts", "token_budget", "reply_tokens"),
    *("base_url", "ray", "workers", "topics", "from_repo", "limits.retries"),
)
_MAX_FAULTS_IN_A_ROW = 8


class GenerateReport(Frozen):
    generated: int
    rejected: int
    stages: Mapping[str, StageCounts] = {}
    """The yield and the tokens of each stage, over all runs on this folder. It is empty without a model."""
    stopped: str | None = None
    """Why there are fewer tasks than were asked for."""
    error: str | None = None


@dataclass(frozen=True)
class _FamilySource:
    runner: Runner
    env: str
    recipe: tuple[str, GenerateSettings, Any]
    """The arguments of `_draw`."""

    async def attempt(self, index: int) -> Attempt:
        return await self.runner.spread(self.env, _draw, *self.recipe, index)

    def stages(self, rejected: Mapping[str, int], accepted: int) -> dict[str, StageCounts]:
        return {}


async def _supply(runner: Runner, kind: str, settings: GenerateSettings, pool: Any) -> Callable[[int], Task]:
    async def make() -> Callable[[int], Task]:
        return generating(kind)[1].supply(settings, pool)

    return await runner.shared.once(_supply, make)


async def _draw(runner: Runner, kind: str, settings: GenerateSettings, pool: Any, index: int) -> Attempt:
    task = (await _supply(runner, kind, settings, pool))(index)
    verdict = await check_task(task, settings, runner, repeats=settings.repeats)
    return Attempt(id=task.id, stage="check", verdict=verdict, task=task if verdict.status == "ok" else None)


async def generate(kind: str, settings: GenerateSettings, out_dir: Path) -> GenerateReport:
    world, generator = generating(kind)
    if settings.model and not generator.author:
        raise UsageError(f"No model writes {kind} tasks. Leave out --model.")
    if settings.from_repo and not generator.from_repo:
        raise UsageError(f"No {kind} tasks come from a code base. Leave out --from-repo.")
    if settings.from_repo and (settings.format not in (None, "harbor") or settings.build_sif):
        raise UsageError("Only Harbor's format has the separate verifier that --from-repo needs. Leave out --format.")
    exporter = exporter_of(world.exporters, settings.format, build_sif=settings.build_sif)
    check_options(envs := [env for env in known_worlds() if world_named(env).generator is generator], settings)
    saved = {"world": kind, **settings.model_dump(mode="json")}
    journal = Journal(out_dir / "generation.jsonl")

    async def write(task: Task) -> None:
        try:
            if exporter:
                await exporter.write(ExportJob(task, out_dir / task.id, settings, settings.build_sif))
            else:
                generator.write(task, out_dir)
        except TaskError as error:
            raise FaultError(f"Could not write {task.id}: {error}") from None

    async with AsyncExitStack() as stack:
        runner = await stack.enter_async_context(Runner())
        runner.use_workers(envs, settings)
        trials, author = _trials(runner, settings), None
        if settings.model and generator.author:
            author = await stack.enter_async_context(generator.author(settings, out_dir, trials))
        elif settings.from_repo and generator.from_repo:
            author = await stack.enter_async_context(generator.from_repo(settings, trials))
        elif not settings.families:
            saved["pool"] = _pool(generator, out_dir)
        saved |= author.settings if author else {}
        recipe = kind, settings, saved.get("pool")
        if not author:
            await _supply(runner, *recipe)  # refuses wrong settings before the folder is written to
        source = author or _FamilySource(runner, envs[0], recipe)
        stack.enter_context(RunFolder.writing(out_dir, "generate", saved, may_change=_MAY_CHANGE))
        if author:
            author.resume(journal)
        return await _fill(source, write, settings, journal)


def _pool(generator: Generator, out_dir: Path) -> list[str]:
    """The families to draw from when none is named. A run that is resumed keeps those that it began with."""
    if not (out_dir / "run.json").is_file():
        return generator.pool()
    stored = RunFolder(out_dir).header["settings"].get("pool") or (generator.first or generator.pool)()
    return sorted(generator.families().keys() & stored)


def _trials(runner: Runner, settings: GenerateSettings) -> Trials:
    async def set_up(task: Task) -> None:
        async with runner.session(task, settings) as session:
            await session.start()

    return Trials(set_up, lambda task: check_task(task, settings, runner, repeats=settings.repeats))


async def _fill(
    source: AttemptSource, write: Callable[[Task], Awaitable[None]], settings: GenerateSettings, journal: Journal
) -> GenerateReport:
    ended = {line["index"]: None if line["status"] == "ok" else line.get("stage", "check") for line in journal}
    budget = (
        settings.max_attempts or (10 if settings.from_repo else 5 if settings.model else 2) * settings.num_tasks + 20
    )
    indices = (index for index in range(budget) if index not in ended)
    wanted = settings.num_tasks - list(ended.values()).count(None)
    progress = Progress("generate", wanted)
    halt: BudgetSpent | FaultError | None = None
    faults_in_a_row, last = 0, ""

    async def make_one(_: int) -> None:
        """No more are under way than are still needed, so the outcome does not depend on which ends first."""
        nonlocal halt, faults_in_a_row, last
        while not halt and (index := next(indices, None)) is not None:
            try:
                attempt = await source.attempt(index)
                if attempt.task:
                    await write(attempt.task)
            except BudgetSpent as spent:
                halt = spent
            except FaultError as fault:
                log.warning("Attempt %d is left for the next run: %s", index, fault)
                last = f" The last fault: {fault}"
                if (faults_in_a_row := faults_in_a_row + 1) >= _MAX_FAULTS_IN_A_ROW:
                    halt = FaultError(f"{faults_in_a_row} faults in a row. The same command resumes.")
            else:
                faults_in_a_row, ended[index] = 0, None if attempt.task else attempt.stage
                about = attempt.model_dump(include={"id", "stage", "description"}, exclude_none=True)
                journal.append({"index": index, **about, **attempt.verdict.model_dump()})
                if attempt.task:
                    return progress.advance()
                last = f" The last reject: {attempt.verdict.reason}"
        halt = halt or BudgetSpent(f"All {budget} attempts are used; --max-attempts allows more.")
        return None

    await for_each(takewhile(lambda _: not halt, range(wanted)), make_one, jobs=settings.jobs)
    rejected = Counter(stage for stage in ended.values() if stage)
    accepted = len(ended) - rejected.total()
    stopped = f"{halt}{last}" if halt else None
    # A model's budget, or a code base's faults, may well end first. A program that cannot make enough tasks has a bug.
    failed = halt and (not accepted or not (settings.model or settings.from_repo) or isinstance(halt, FaultError))
    return GenerateReport(
        generated=accepted,
        rejected=rejected.total(),
        stages=source.stages(rejected, accepted),
        stopped=stopped,
        error=f"Accepted {accepted} of {settings.num_tasks} tasks; see {journal.path}. {stopped}" if failed else None,
    )
