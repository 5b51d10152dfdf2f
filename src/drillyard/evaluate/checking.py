"""`check`: a task is proven when it sets up, doing nothing always fails and its reference solution always passes."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import computed_field

from drillyard.core.errors import FaultError, TaskError, Unreachable
from drillyard.core.files import Journal, write_atomic
from drillyard.core.progress import Progress
from drillyard.core.records import Episode, Fault, Frozen, Grade, Probe, Task, Verdict
from drillyard.core.settings import CheckSettings, EnvSettings
from drillyard.evaluate.constants import ConstantPolicy, constant_policies
from drillyard.evaluate.hunting import HuntSettings, hunt, probe_of
from drillyard.evaluate.report import notes_of, tasks_by_note
from drillyard.policies.choose import open_policy
from drillyard.policies.scripted import NO_REFERENCE, Oracle, Script
from drillyard.rollout.many import for_each
from drillyard.rollout.run_folder import RunFolder, flat
from drillyard.rollout.runners import Runner
from drillyard.rollout.task_sets import TaskSet
from drillyard.worlds.registry import part

_VERDICT_NAME = re.compile(r"(?i)(all_|tests?_|is_)*(pass(ed)?|correct(ness)?|success|solved|resolved|accuracy|score)")
_CAUSE_OF_FINDING = {"weak": "weak tests", "unproven": "not probed", "broken": TaskError.cause}
_OFFLINE = re.compile(
    r"(?im)^.{0,300}(could not resolve|temporary failure (in name resolution|resolving)|network is unreachable"
    r"|name or service not known|unable to resolve host|EAI_AGAIN|ENOTFOUND|dns error|unable to locate package).*"
)
"""What programs print when a host cannot be reached."""


class ConstantAnswer(Frozen):
    """The one answer that is right most often: what a policy earns without looking."""

    answer: str
    passed: int
    pass_rate: float
    """The pass rate among the tasks that are not broken."""


class CheckReport(Frozen):
    tasks: Mapping[str, Verdict]
    faults: Mapping[str, str] = {}
    """The tasks that have no verdict, because something of ours failed."""
    adopted: tuple[str, ...] = ()
    """The tasks that were given a passing episode as their reference solution."""
    constant_answer: ConstantAnswer | None = None
    """Set only for worlds whose grades name an `expected` answer."""
    constant_policies: tuple[ConstantPolicy, ...] = ()
    notes: Mapping[str, tuple[str, ...]] = {}
    """The tasks that each note applies to. A note is a warning, or says how episodes differed from what was asked."""
    error: str | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def causes(self) -> dict[str, int]:
        """How many tasks are not `ok`, for each cause."""
        return dict(Counter(verdict.cause for verdict in self.tasks.values() if verdict.cause).most_common())


@dataclass
class GradeNotes:
    """What a task's grades said besides the reward."""

    expected: str | None = None
    notes: dict[str, None] = field(default_factory=dict)
    probes: list[Probe] = field(default_factory=list)

    def take(self, verdict: Verdict) -> Verdict:
        """Keeps its notes and probes, and returns it without the probes."""
        self.notes |= dict.fromkeys(verdict.notes)
        self.probes += verdict.probes
        return verdict.model_copy(update={"probes": ()})


async def check(tasks: TaskSet, settings: CheckSettings, out_dir: Path | None = None) -> CheckReport:
    """`out_dir` keeps every verdict with its probes. A second check into it starts anew, so none is stale."""
    verdicts: dict[str, Verdict] = {}
    faults: dict[str, str] = {}
    seen = {task.id: GradeNotes() for task in tasks.tasks}
    progress = Progress("check", len(tasks.tasks))
    hunting = settings if isinstance(settings, HuntSettings) and settings.model else None
    journal = out_dir and Journal(out_dir / "checks.jsonl")

    def keep(name: str, verdict: Verdict, probes: list[Probe]) -> None:
        verdicts[name] = verdict
        if journal:
            journal.append({"id": name, **verdict.model_copy(update={"probes": tuple(probes)}).model_dump()})
        probes.clear()

    async def one(task: Task) -> None:
        try:
            verdict, seen[task.id] = await runner.spread(task.env, _checked, task, settings)
            if hunting and verdict.status in ("ok", "unproven"):
                verdict = seen[task.id].take(await hunt(task, verdict, hunter, hunting, runner))
            keep(task.id, verdict, seen[task.id].probes)
        except FaultError as fault:
            faults[task.id] = str(fault)
        progress.advance()

    async with AsyncExitStack() as stack:
        runner = await stack.enter_async_context(Runner())
        runner.check(tasks.tasks, settings)
        if hunting:
            hunter = await stack.enter_async_context(open_policy(hunting))
        if out_dir:
            saved = settings.model_dump(mode="json")
            run = stack.enter_context(RunFolder.writing(out_dir, "check", saved, may_change=dict(flat(saved))))
            run.record(tasks, unreadable=len(tasks.unreadable))
            for name in ("checks.jsonl", "report.json"):
                (out_dir / name).unlink(missing_ok=True)
        for bad in tasks.unreadable:
            keep(bad.id, Verdict(status="broken", reason=bad.reason, cause="unreadable"), [])
        await for_each(tasks.tasks, one, jobs=settings.jobs)
        usable = [task for task in tasks.tasks if task.id in verdicts and verdicts[task.id].status != "broken"]
        constants = tuple(await constant_policies(usable, settings, runner))
        for constant in constants:
            for name in constant.passed:
                seen[name].notes[constant.note] = None
        report = _report(verdicts, faults, seen).model_copy(update={"constant_policies": constants})
        if out_dir:
            write_atomic(out_dir / "report.json", report.model_dump_json(indent=2))
    return report


async def _checked(runner: Runner, task: Task, settings: CheckSettings) -> tuple[Verdict, GradeNotes]:
    return await check_task(task, settings, runner, seen := GradeNotes(), settings.repeats), seen


def _report(verdicts: Mapping[str, Verdict], faults: Mapping[str, str], seen: Mapping[str, GradeNotes]) -> CheckReport:
    error = f"{len(faults)} tasks have no verdict. {next(iter(faults.values()))}" if faults else None
    usable = sorted(name for name, verdict in verdicts.items() if verdict.status != "broken")
    constant = None
    for answer, count in Counter(a for name in usable if (a := seen[name].expected) is not None).most_common(1):
        constant = ConstantAnswer(answer=answer, passed=count, pass_rate=count / len(usable))
    notes = tasks_by_note((name, task.notes) for name, task in seen.items())
    return CheckReport(
        tasks=dict(sorted(verdicts.items())), faults=faults, constant_answer=constant, notes=notes, error=error
    )


async def check_task(
    task: Task, settings: EnvSettings, runner: Runner, seen: GradeNotes | None = None, repeats: int = 3
) -> Verdict:
    """Raises FaultError if something of ours fails, since that says nothing about the task."""
    seen, unproven = seen or GradeNotes(), False
    unearned = None
    try:
        warnings = part(task, lambda world: world.warnings)
        seen.notes |= dict.fromkeys(warnings(task) if warnings else ())
    except TaskError as error:
        return Verdict.broken(str(error), error.cause)
    for run in range(repeats):
        for policy, must_pass in ((Script(), False), (Oracle(), True))[: 1 if unproven else 2]:
            episode = await runner.run(task, policy, settings)
            if isinstance(outcome := episode.outcome, Fault):
                if outcome.retry:
                    raise FaultError(f"Could not check {task.id}: {outcome.error}")
                if outcome.error != NO_REFERENCE:
                    return Verdict.broken(outcome.error, outcome.cause)
                unproven = True
                continue
            seen.notes |= dict.fromkeys([*notes_of(outcome), *_contradictions(outcome)])
            if not run or outcome.passed != must_pass:
                name = "the reference solution" if must_pass else "doing nothing"
                seen.probes.append(probe_of(f"{name}, run {run + 1}" if run else name, episode, must_pass))
            if outcome.passed != must_pass:
                return _wrong_result(episode, outcome, run, settings)
            if not must_pass and outcome.reward > 0:
                reason = f"Doing nothing earns partial credit, a reward of {outcome.reward:g}."
                unearned = Verdict(status="weak", reason=reason, evidence=outcome.evidence, cause="pays for nothing")
            if seen.expected is None and "expected" in outcome.info:
                seen.expected = str(outcome.info["expected"])
    if unearned:
        return unearned
    if unproven:
        return Verdict(status="unproven", reason=NO_REFERENCE, cause="no reference")
    try:
        finding = await runner.place(task, settings).probe(task, settings)
    except TaskError as error:
        return Verdict.broken(str(error), error.cause)
    finding = finding and seen.take(finding)
    if finding and finding.status != "ok" and not finding.cause:
        return finding.model_copy(update={"cause": _CAUSE_OF_FINDING[finding.status]})
    return finding or Verdict(status="ok", reason="Doing nothing fails and the reference solution passes.")


def _contradictions(grade: Grade) -> Iterator[str]:
    """Where the verdict differs from what else the grader reported."""
    tests, named = grade.info.get("tests"), grade.info.get("rewards")
    if grade.passed and isinstance(tests, dict) and not all(tests.values()):
        yield "The verifiers disagree: the reward is 1, although a test fails."
    for name, value in named.items() if isinstance(named, dict) else ():
        if _VERDICT_NAME.fullmatch(name) and value == (0 if grade.passed else 1):
            yield f"The verifiers disagree: the reward is {grade.reward:g}, although {name!r} is {value:g}."


def _wrong_result(episode: Episode, grade: Grade, run: int, settings: EnvSettings) -> Verdict:
    reason, cause = "The reference solution fails", "reference fails"
    if grade.passed:
        reason, cause = "Doing nothing passes", "passes untouched"
    if run:
        reason, cause = f"Repeated runs disagree. {reason} in run {run + 1}, but not before", "flaky"
    shown = "\n".join(message.text for turn in episode.turns for message in turn.step.observation)
    if cause == "reference fails" and (offline := _OFFLINE.search(f"{shown}\n{grade.evidence}")):
        advice = "" if settings.sandbox.network else " --network allows it."
        reason = f"The reference solution fails, and cannot reach the network.{advice}"
        return Verdict(status="broken", reason=reason, evidence=offline[0].strip()[-300:], cause=Unreachable.cause)
    printed = f"\nIt printed, at the end:\n{shown[-1000:]}" if cause == "reference fails" and shown else ""
    return Verdict(status="broken", reason=f"{reason}.", evidence=grade.evidence + printed, cause=cause)


def write_usable(report: CheckReport, path: Path) -> int:
    """An index file of the tasks that are `ok` or `unproven`. Returns how many they are."""
    names = [name for name, verdict in report.tasks.items() if verdict.status in ("ok", "unproven")]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomic(path, "".join(json.dumps({"task_id": name}) + "\n" for name in names))
    return len(names)
