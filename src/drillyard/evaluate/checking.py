"""`check`: a task is proven when it sets up, doing nothing always fails and its reference solution always passes."""

from collections import Counter
from collections.abc import Mapping

from pydantic import Field, PositiveInt

from drillyard.core.errors import FaultError, TaskError
from drillyard.core.progress import Progress
from drillyard.core.records import Fault, Frozen, Task, Verdict
from drillyard.core.settings import EnvSettings
from drillyard.envs.cluster.env import audit
from drillyard.envs.registry import TaskSet
from drillyard.policies.scripted import NO_REFERENCE, Oracle, Script
from drillyard.rollout.many import for_each, run_with_retries


class CheckSettings(EnvSettings):
    jobs: PositiveInt = Field(default=8, le=4096)
    repeats: PositiveInt = Field(default=3, le=1000)
    """Runs of doing nothing, and of the reference solution, that must agree."""


class ConstantAnswer(Frozen):
    """The one answer that is right most often: what a policy earns without looking."""

    answer: str
    passed: int
    pass_rate: float
    """Among the tasks that are not broken."""


class CheckReport(Frozen):
    tasks: Mapping[str, Verdict]
    faults: Mapping[str, str] = {}
    """The tasks that have no verdict, because something of ours failed."""
    adopted: tuple[str, ...] = ()
    """The tasks that were given a passing episode as their reference solution."""
    constant_answer: ConstantAnswer | None = None
    """For worlds whose grades name an `expected` answer."""
    error: str | None = None


async def check(tasks: TaskSet, settings: CheckSettings) -> CheckReport:
    verdicts = {task.id: Verdict(status="broken", reason=task.reason) for task in tasks.unreadable}
    faults: dict[str, str] = {}
    expected: dict[str, str] = {}
    progress = Progress("check", len(tasks.tasks))

    async def one(task: Task) -> None:
        try:
            verdicts[task.id] = await check_task(task, settings, expected)
        except FaultError as fault:
            faults[task.id] = str(fault)
        progress.advance()

    await for_each(tasks.tasks, one, jobs=settings.jobs)
    error = f"{len(faults)} tasks have no verdict. {next(iter(faults.values()))}" if faults else None
    usable = sorted(name for name, verdict in verdicts.items() if verdict.status != "broken")
    constant = None
    for answer, count in Counter(expected[name] for name in usable if name in expected).most_common(1):
        constant = ConstantAnswer(answer=answer, passed=count, pass_rate=count / len(usable))
    return CheckReport(tasks=dict(sorted(verdicts.items())), faults=faults, constant_answer=constant, error=error)


async def check_task(task: Task, settings: EnvSettings, expected: dict[str, str] | None = None) -> Verdict:
    """Raises FaultError if something of ours fails, since that says nothing about the task.

    If a grade names the answer that it expected, that is noted in `expected` under the task's id.
    """
    unproven = False
    for run in range((settings if isinstance(settings, CheckSettings) else CheckSettings()).repeats):
        for policy, must_pass in ((Script(), False), (Oracle(), True))[: 1 if unproven else 2]:
            outcome = (await run_with_retries(task, policy, settings)).outcome
            if isinstance(outcome, Fault):
                if outcome.retry:
                    raise FaultError(f"Could not check {task.id}: {outcome.error}")
                if outcome.error != NO_REFERENCE:
                    return broken(outcome.error)
                unproven = True
            elif outcome.passed != must_pass:
                reason = "The reference solution fails" if must_pass else "Doing nothing passes"
                if run:
                    reason = f"Repeated runs disagree. {reason} in run {run + 1}, but not before"
                return Verdict(status="broken", reason=f"{reason}.", evidence=outcome.evidence)
            elif expected is not None and "expected" in outcome.info:
                expected.setdefault(task.id, str(outcome.info["expected"]))
    if unproven:
        return Verdict(status="unproven", reason=NO_REFERENCE)
    try:
        finding = await audit(task, settings)
    except TaskError as error:
        return broken(str(error))
    return finding or Verdict(status="ok", reason="Doing nothing fails and the reference solution passes.")


def broken(error: str) -> Verdict:
    reason, _, evidence = error.partition("\n")
    return Verdict(status="broken", reason=reason, evidence=evidence)
