"""`check`: a task is proven when it sets up, doing nothing fails and its reference solution passes."""

from collections.abc import Mapping

from pydantic import Field, PositiveInt

from drillyard.core.errors import FaultError
from drillyard.core.progress import Progress
from drillyard.core.records import Fault, Frozen, Task, Verdict
from drillyard.core.settings import EnvSettings
from drillyard.envs.registry import TaskSet, world
from drillyard.policies.scripted import NO_REFERENCE, Oracle, Script
from drillyard.rollout.many import for_each, run_with_retries


class CheckSettings(EnvSettings):
    jobs: PositiveInt = Field(default=8, le=4096)


class CheckReport(Frozen):
    tasks: Mapping[str, Verdict]


async def check(tasks: TaskSet, settings: CheckSettings) -> CheckReport:
    verdicts = {task.id: Verdict(status="broken", reason=task.reason) for task in tasks.unreadable}
    progress = Progress("check", len(tasks.tasks))

    async def one(task: Task) -> None:
        verdicts[task.id] = await check_task(task, settings)
        progress.advance()

    await for_each(tasks.tasks, one, jobs=settings.jobs)
    return CheckReport(tasks=dict(sorted(verdicts.items())))


async def check_task(task: Task, settings: EnvSettings) -> Verdict:
    """Raises FaultError if something of ours fails, since that says nothing about the task."""
    for policy, must_pass in ((Script(), False), (Oracle(), True)):
        outcome = (await run_with_retries(task, policy, settings)).outcome
        if isinstance(outcome, Fault):
            if outcome.retry:
                raise FaultError(f"Could not check {task.id}: {outcome.error}")
            reason, _, evidence = outcome.error.partition("\n")
            return Verdict(status="unproven" if reason == NO_REFERENCE else "broken", reason=reason, evidence=evidence)
        if outcome.passed != must_pass:
            reason = "The reference solution fails." if must_pass else "Doing nothing passes."
            return Verdict(status="broken", reason=reason, evidence=outcome.evidence)
    audit = world(task.env).audit
    finding = await audit(task, settings) if audit else None
    return finding or Verdict(status="ok", reason="Doing nothing fails and the reference solution passes.")
