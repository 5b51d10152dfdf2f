"""`generate`: makes attempts at tasks until enough have passed `check`, or a budget ends."""

from collections import Counter
from collections.abc import Mapping
from contextlib import AsyncExitStack
from itertools import takewhile
from pathlib import Path

from drillyard.core.errors import FaultError, TaskError, UsageError
from drillyard.core.files import Journal
from drillyard.core.progress import Progress, log
from drillyard.core.records import Frozen, Task
from drillyard.envs.terminal.files import write_files
from drillyard.evaluate.checking import check_task
from drillyard.export import sif
from drillyard.export.folders import endless_files
from drillyard.generate.attempts import Attempt, BudgetSpent, Source, Stage
from drillyard.generate.maker import GenerateSettings, maker
from drillyard.rollout.many import for_each
from drillyard.rollout.run_folder import RunFolder
from drillyard.rollout.runners import Runner

# These do not change which task an index gives, so a run may be resumed with other values.
_MAY_CHANGE = (
    *("jobs", "num_tasks", "max_attempts", "token_budget", "reply_tokens"),
    *("base_url", "ray", "topics", "limits.retries"),
)
_MAX_FAULTS_IN_A_ROW = 8


class GenerateReport(Frozen):
    generated: int
    rejected: int
    stages: Mapping[str, Stage] = {}
    """With a model: yield and tokens, over all runs on this folder."""
    stopped: str | None = None
    """Why there are fewer tasks than were asked for."""
    error: str | None = None


class _Program:
    def __init__(self, kind: str, settings: GenerateSettings, runner: Runner) -> None:
        self._supply, self._settings, self._runner = maker(kind).tasks(settings), settings, runner

    async def attempt(self, index: int) -> Attempt:
        task = self._supply(index)
        verdict = await check_task(task, self._settings, self._runner, repeats=self._settings.repeats)
        return Attempt(id=task.id, stage="check", verdict=verdict, task=task if verdict.status == "ok" else None)

    def stages(self, rejected: Mapping[str, int], accepted: int) -> dict[str, Stage]:
        return {}


async def generate(kind: str, settings: GenerateSettings, out_dir: Path) -> GenerateReport:
    maker(kind)
    if kind != "terminal" and (settings.model or settings.format):
        raise UsageError(f"--model and --format are for terminal tasks. Leave them out to generate {kind} tasks.")
    if settings.build_sif:
        sif.require_apptainer()
    saved = {"world": kind, **settings.model_dump(mode="json")}
    journal = Journal(out_dir / "generation.jsonl")
    async with AsyncExitStack() as stack:
        runner = await stack.enter_async_context(Runner())
        source: Source
        if settings.model:
            from drillyard.generate.written.author import Author

            source = author = await stack.enter_async_context(Author(settings, out_dir, runner))
            saved["topics_digest"] = author.topics.digest
        else:
            source = _Program(kind, settings, runner)
        stack.enter_context(RunFolder.writing(out_dir, "generate", saved, may_change=_MAY_CHANGE))
        if settings.model:
            author.resume(journal)
        return await _fill(kind, source, settings, journal)


async def _fill(kind: str, source: Source, settings: GenerateSettings, journal: Journal) -> GenerateReport:
    ended = {line["index"]: None if line["status"] == "ok" else line.get("stage", "check") for line in journal}
    budget = settings.max_attempts or (5 if settings.model else 2) * settings.num_tasks + 20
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
                    await _write(kind, attempt.task, settings, journal.path.parent)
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
    # A model's budget may well end first. A program that cannot make enough tasks has a bug.
    failed = halt and (not accepted or not settings.model or isinstance(halt, FaultError))
    return GenerateReport(
        generated=accepted,
        rejected=rejected.total(),
        stages=source.stages(rejected, accepted),
        stopped=stopped,
        error=f"Accepted {accepted} of {settings.num_tasks} tasks; see {journal.path}. {stopped}" if failed else None,
    )


async def _write(kind: str, task: Task, settings: GenerateSettings, out_dir: Path) -> None:
    try:
        if settings.build_sif:
            await sif.write_with_sif(task, endless_files(task), out_dir / task.id, settings)
        elif settings.format == "endless":
            write_files(out_dir / task.id, endless_files(task))
        else:
            maker(kind).write(task, out_dir)
    except TaskError as error:
        raise FaultError(f"Could not write {task.id}: {error}") from None
