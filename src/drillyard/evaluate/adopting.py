"""`check --adopt`: gives a task that has no reference solution one from an episode that passed."""

from pathlib import Path

from drillyard.core.errors import UsageError
from drillyard.core.records import Task
from drillyard.core.settings import CheckSettings
from drillyard.core.world import Adopter
from drillyard.evaluate.checking import CheckReport, check, check_task
from drillyard.evaluate.filtering import graded_episodes
from drillyard.rollout.many import for_each
from drillyard.rollout.runners import Runner
from drillyard.rollout.task_sets import TaskSet, load_sources
from drillyard.worlds.registry import part

_MAX_EPISODES = 3


async def check_and_adopt(
    tasks: TaskSet, source: Path, run: Path, settings: CheckSettings, out_dir: Path | None = None
) -> CheckReport:
    """`source` is where the tasks were read from. A solution is written there only once it has passed again."""
    adopters: dict[str, Adopter] = {}
    for task in tasks.tasks:
        if not (adopter := part(task, lambda world: world.adopter)):
            raise UsageError(f"A task of {task.env} cannot adopt an episode. Leave out --adopt.")
        adopters[task.env] = adopters.get(task.env) or adopter(source)
    episodes, report = graded_episodes(tasks.tasks, run), await check(tasks, settings)
    verdicts = dict(report.tasks)
    adopted: list[str] = []

    async def adopt(task: Task) -> None:
        passing = sorted((e for e in episodes.get(task.id, ()) if e.passed), key=lambda e: len(e.turns))
        for candidate in adopters[task.env].candidates(task, passing[:_MAX_EPISODES]):
            if (verdict := await check_task(candidate, settings, runner, repeats=settings.repeats)).status != "broken":
                adopters[task.env].save(candidate)
                verdicts[task.id] = verdict
                adopted.append(task.id)
                return

    unproven = [task for task in tasks.tasks if task.id in verdicts and verdicts[task.id].status == "unproven"]
    async with Runner() as runner:
        await for_each(unproven, adopt, jobs=settings.jobs)
    if out_dir:  # the evidence is to be that of the tasks as they now are
        report = await check(load_sources(tasks.sources), settings, out_dir)
        verdicts = dict(report.tasks)
    return report.model_copy(update={"tasks": verdicts, "adopted": tuple(sorted(adopted))})
