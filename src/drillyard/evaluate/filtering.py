"""Keeps the tasks whose pass rate in an earlier `eval` lies in a range. Faults count neither for nor against a task."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from drillyard.core.errors import DrillyardError, UsageError
from drillyard.core.progress import log
from drillyard.core.records import Episode, Task
from drillyard.rollout.run_folder import RunFolder, Slot
from drillyard.rollout.task_sets import TaskSet
from drillyard.worlds.registry import problem_of


def graded_episodes(tasks: Iterable[Task], run: Path) -> dict[str, list[Episode]]:
    """By task id. An episode counts only if its task still has the same content."""
    folder = RunFolder(run)
    if folder.header["kind"] != "eval":
        raise DrillyardError(f"{run} holds a run of `{folder.header['kind']}`. Pass the --out-dir of an `eval`.")
    wanted = {(task.id, task.env, problem_of(task)) for task in tasks}
    current = {key for key, task in folder.tasks().items() if (task.id, task.env, problem_of(task)) in wanted}
    latest: dict[Slot, Episode] = {
        slot: episode for slot, episode in folder.episodes() if (slot.task, slot.digest) in current
    }
    found: defaultdict[str, list[Episode]] = defaultdict(list)
    for slot in sorted(latest, key=lambda slot: slot.attempt):
        if latest[slot].grade:
            found[slot.task].append(latest[slot])
    return dict(found)


def filter_by_pass_rate(tasks: TaskSet, run: Path, *, low: float | None = None, high: float | None = None) -> TaskSet:
    """Both bounds are inclusive. Without `low`, a task must have been solved at least once."""
    top = 1 if high is None else high
    if not 0 <= (low or 0) <= top <= 1:
        raise UsageError("Pass rates lie between 0 and 1, and --min-pass-rate cannot be above --max-pass-rate.")
    rates = {
        name: fmean(episode.passed for episode in episodes)
        for name, episodes in graded_episodes(tasks.tasks, run).items()
    }
    if not rates:
        raise DrillyardError(f"{run} has no graded episode of these tasks as they are now. Run `eval` on them first.")
    if unscored := len(tasks.tasks) - len(rates):
        log.warning("Leaving out %d tasks that have no graded episode in %s, or have changed since.", unscored, run)
    inside = {name for name, rate in rates.items() if (rate > 0 if low is None else rate >= low) and rate <= top}
    if not inside:
        raise DrillyardError(
            f"No task's pass rate is in the range; those in {run} run from {min(rates.values()):g} to "
            f"{max(rates.values()):g}. Change --min-pass-rate or --max-pass-rate."
        )
    log.info("Keeping %d of %d tasks by their pass rate.", len(inside), len(tasks.tasks))
    return replace(tasks, tasks=tuple(task for task in tasks.tasks if task.id in inside))
