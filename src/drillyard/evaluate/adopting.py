"""Makes a passing episode the reference solution of a terminal task that has none."""

from pathlib import Path

from drillyard.core.errors import UsageError
from drillyard.core.files import write_atomic
from drillyard.core.records import Episode, Task
from drillyard.envs.terminal import folder, protocol, reference
from drillyard.envs.terminal.spec import SOLUTION, Spec
from drillyard.evaluate.checking import CheckReport, CheckSettings, check, check_task
from drillyard.evaluate.filtering import graded_episodes
from drillyard.rollout.many import for_each
from drillyard.rollout.runners import Runner
from drillyard.rollout.task_sets import TaskSet
from drillyard.sandbox.file import File

_MAX_EPISODES = 3


async def check_and_adopt(tasks: TaskSet, source: Path, run: Path, settings: CheckSettings) -> CheckReport:
    """`source` is where the tasks were read from. A solution is written there only once it has passed again."""
    if any(task.env != "terminal" for task in tasks.tasks):
        raise UsageError("Only a terminal task can adopt an episode. Leave out --adopt.")
    episodes, places = graded_episodes(tasks.tasks, run), dict(folder.find(source))
    report = await check(tasks, settings)
    verdicts = dict(report.tasks)
    adopted: list[str] = []

    async def adopt(task: Task) -> None:
        spec = Spec.from_task(task)
        if SOLUTION in (files := spec.files) or spec.config.steps:
            return
        passing = sorted((e for e in episodes.get(task.id, ()) if e.passed), key=lambda e: len(e.turns))
        for script in dict.fromkeys(script for episode in passing[:_MAX_EPISODES] for script in _scripts(episode)):
            solved = Spec.from_files({**files, SOLUTION: File(script.encode(), 0o755)})
            candidate = solved.to_task(task.id, task.folder)
            if (verdict := await check_task(candidate, settings, runner, repeats=settings.repeats)).status != "broken":
                path = places[task.id] / ("solution.sh" if spec.is_terminal_bench else SOLUTION)
                path.parent.mkdir(exist_ok=True)
                write_atomic(path, script)
                path.chmod(0o755)
                verdicts[task.id] = verdict
                adopted.append(task.id)
                return

    unproven = [task for task in tasks.tasks if task.id in verdicts and verdicts[task.id].status == "unproven"]
    async with Runner() as runner:
        await for_each(unproven, adopt, jobs=settings.jobs)
    return report.model_copy(update={"tasks": verdicts, "adopted": tuple(sorted(adopted))})


def _scripts(episode: Episode) -> list[str]:
    sent = ((protocol.parse(turn.reply.text).command, turn.step.info.get("exit_code") == 0) for turn in episode.turns)
    return reference.scripts_from([(command, fine) for command, fine in sent if command])
