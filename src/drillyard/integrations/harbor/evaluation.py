"""`eval --harbor`: the usual evaluation, with its run folder and report, in which each episode is a Harbor trial."""

import csv
import io
import tempfile
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from pydantic import JsonValue

from drillyard.core.errors import DrillyardError, UsageError
from drillyard.core.files import write_atomic
from drillyard.core.protocols import AnyPolicy
from drillyard.core.records import Episode, Task
from drillyard.core.settings import EnvSettings, Settings
from drillyard.evaluate.evaluation import EvalSettings, evaluate
from drillyard.evaluate.report import Report
from drillyard.rollout.rewards import Rewards
from drillyard.rollout.runners import Runner
from drillyard.rollout.task_sets import TaskSet


class HarborSettings(Settings):
    env: str = "drillyard"
    """Our sandbox, the name of one of Harbor's environments, or `module:Class`."""
    options: Mapping[str, JsonValue] = {}
    """For that environment, as Harbor's `--ek` gives them."""
    registry: Path | None = None
    """A registry file to look the data set up in, in place of Harbor's."""


class HarborEvalSettings(EvalSettings):
    RUNS_AGENTS = False

    harbor: HarborSettings = HarborSettings()


class HarborRunner(Runner):
    """Harbor sets each episode up and grades it, around our agent."""

    def __init__(self, settings: HarborEvalSettings, folders: Mapping[str, Path], trials_dir: Path) -> None:
        super().__init__()
        self._settings, self._folders, self._trials_dir = settings, folders, trials_dir

    async def attempt(self, task: Task, policy: AnyPolicy, settings: EnvSettings, seed: int = 0) -> Episode:
        from drillyard.integrations.harbor.trials import run_trial

        episode = await run_trial(task, self._folders[task.id], policy, self._settings, seed, self._trials_dir)
        if not (episode.grade and settings.reward):
            return episode
        return episode.model_copy(update={"outcome": await self.shared.get(Rewards).shape(episode, settings.reward)})


async def evaluate_on_harbor(
    dataset: str, settings: HarborEvalSettings, out_dir: Path | None, *, split: str | None, count: int | None
) -> Report:
    if settings.ray:
        raise UsageError("Harbor places its own environments. Leave out --ray, or choose one with --harbor-env.")
    if not ((package := find_spec("harbor")) and package.origin):  # a folder of that name has no origin
        raise DrillyardError("--harbor needs Harbor, on Python 3.12 or later. Run `pip install 'harbor==0.26.*'`.")
    from drillyard.integrations.harbor import datasets, trials

    trials.environment_of(settings)
    folders = await datasets.folders_of(dataset, settings.harbor.registry)
    found = datasets.read(folders, dataset, split)
    tasks = TaskSet(found.tasks[:count], found.unreadable)
    with tempfile.TemporaryDirectory(prefix="drillyard-trials-") as scratch:
        runner = HarborRunner(settings, dict(folders), out_dir / "trials" if out_dir else Path(scratch))
        report = await evaluate(tasks, settings, out_dir, runner)
    if out_dir:
        write_atomic(out_dir / "results.csv", _table(report, tasks))
    return report


def _table(report: Report, tasks: TaskSet) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(("task", "category", "difficulty", "attempts", "passed", "faults", "mean_reward"))
    for task in tasks.tasks:
        if score := report.tasks.get(task.id):
            names = (task.id, task.labels.get("category", ""), task.labels.get("difficulty", ""))
            # A spreadsheet would take some names for formulas.
            cells = [f"'{name}" if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name for name in names]
            writer.writerow((*cells, score.attempts, score.passed, score.faults, score.mean_reward))
    return text.getvalue()
