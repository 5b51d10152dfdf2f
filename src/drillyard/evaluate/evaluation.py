"""`eval`: runs the episodes that a run folder still lacks, and reports on all of them."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from itertools import takewhile
from pathlib import Path
from typing import Self

from pydantic import Field, PositiveInt, model_validator

from drillyard.core.errors import DrillyardError
from drillyard.core.files import write_atomic
from drillyard.core.progress import Progress, log
from drillyard.core.protocols import AnyPolicy
from drillyard.core.records import Episode, Fault, Task
from drillyard.core.settings import EnvSettings, ModelSettings
from drillyard.core.text import seed_of
from drillyard.evaluate.report import Report, Score, summarise
from drillyard.policies.choose import is_local
from drillyard.rollout.many import for_each
from drillyard.rollout.models import resolve_model, revision_of
from drillyard.rollout.run_folder import RunFolder, Slot
from drillyard.rollout.runners import Runner
from drillyard.rollout.task_sets import TaskSet

# These do not change what an episode means, so a run may be resumed with other values.
MAY_CHANGE = (
    "token_budget",
    "jobs",
    "max_fault_share",
    "base_url",
    "device",
    "cache_mb",
    "ray",
    "workers",
    "limits.retries",
    "limits.reply_timeout_s",
)
_MAX_FAULTS_IN_A_ROW = 32


class RunSettings(EnvSettings, ModelSettings):
    """What `eval` and `train` share."""

    seed: int = 0
    seeds: tuple[int, ...] = Field(default=(), max_length=1000)
    """In place of `seed`: a run for each."""
    jobs: PositiveInt = Field(default=16, le=4096)
    """How many episodes run at once."""
    max_fault_share: float = Field(default=0.1, ge=0, le=1)

    @model_validator(mode="after")
    def _one_way_to_seed(self) -> Self:
        if self.seeds and self.seed:
            raise ValueError("--seeds takes the place of --seed. Leave one of them out.")
        return self


class EvalSettings(RunSettings):
    num_solutions: PositiveInt = Field(default=1, le=100_000)
    token_budget: PositiveInt | None = None
    """No episode starts once the run's prompts and replies add up to this many tokens."""


async def evaluate(
    tasks: TaskSet,
    settings: EvalSettings,
    out_dir: Path | None = None,
    runner: Runner | None = None,
    policy: AnyPolicy | None = None,
) -> Report:
    """`policy` answers in place of `settings.model`, which then only names it."""
    readable = tasks.readable()
    if loads_model := not policy and is_local(settings):
        settings = settings.model_copy(update={"model": resolve_model(settings.model)})
    slots = {Slot.of(task, attempt): task for task in readable for attempt in range(settings.num_solutions)}
    scores: dict[Slot, Score] = {}
    error = run = None
    async with AsyncExitStack() as stack:
        runner = await stack.enter_async_context(runner or Runner())
        runner.check(readable, settings)
        if out_dir:
            saved, may_change = settings.model_dump(mode="json"), {*MAY_CHANGE, "num_solutions"}
            run = stack.enter_context(RunFolder.writing(out_dir, "eval", saved, may_change=may_change))
            run.record(tasks)
            scores = {slot: Score.of(episode) for slot, episode in run.episodes() if slot in slots}
        spent = sum(sum(score.tokens) for score in scores.values())

        def is_spent() -> bool:
            nonlocal error
            if settings.token_budget and spent >= settings.token_budget:
                error = f"Stopped at the token budget, after {spent:,} tokens. Raise --token-budget to run the rest."
            return error is not None

        def keep(slot: Slot, episode: Episode) -> None:
            nonlocal spent
            scores[slot] = Score.of(episode)
            spent += sum(scores[slot].tokens)
            if run:
                run.save(slot, episode)

        if missing := [(slot, slots[slot]) for slot in slots if slot not in scores or scores[slot].reward is None]:
            policy = policy or await runner.open_policy(settings)
            if run and loads_model:
                run.note(model_revision=revision_of(settings.model))
            try:
                await fill_slots(missing, policy, settings, runner, keep, label="eval", until=is_spent)
            except DrillyardError as stopped:
                if not scores:
                    raise
                error = str(stopped)
        facts = {"error": error, "unreadable": {task.id: task.reason for task in tasks.unreadable}}
        report = with_fault_error(summarise(scores.values()).model_copy(update=facts), settings)
        if run:
            write_atomic(run.path / "report.json", report.model_dump_json(indent=2))
    return report


def with_fault_error(report: Report, settings: RunSettings) -> Report:
    if report.error or report.faults <= settings.max_fault_share * report.episodes:
        return report
    last = next(task.error for task in report.tasks.values() if task.error is not None)
    error = f"{report.faults} of {report.episodes} episodes were faults; the same command retries them. One: {last}"
    return report.model_copy(update={"error": error})


async def fill_slots(
    slots: Sequence[tuple[Slot, Task]],
    policy: AnyPolicy,
    settings: RunSettings,
    runner: Runner,
    keep: Callable[[Slot, Episode], None],
    *,
    label: str | None = None,
    until: Callable[[], bool] = lambda: False,
) -> None:
    """Run an episode for each slot, seeded by the slot, and hand it to `keep` as it ends.

    `label` shows progress. No episode starts once `until` holds, and those that have started go on.
    """
    progress = Progress(label, len(slots)) if label else None
    passed = faults_in_a_row = 0

    async def fill(job: tuple[Slot, Task]) -> None:
        nonlocal passed, faults_in_a_row
        slot, task = job
        episode = await runner.run(task, policy, settings, seed_of(settings.seed, *slot.model_dump().values()))
        keep(slot, episode)
        passed += episode.passed
        if episode.stop == "timeout":
            log.warning("%s: attempt %d ran out of time.", task.id, slot.attempt)
        if progress:
            progress.advance(f"{passed} passed")
        if not isinstance(episode.outcome, Fault):
            faults_in_a_row = 0
        elif episode.outcome.retry and (faults_in_a_row := faults_in_a_row + 1) >= _MAX_FAULTS_IN_A_ROW:
            raise DrillyardError(
                f"Stopped after {faults_in_a_row} faults in a row. The last: {episode.outcome.error}\n"
                "Mend that and run the same command to resume."
            )

    await for_each(takewhile(lambda _: not until(), slots), fill, jobs=settings.jobs)
