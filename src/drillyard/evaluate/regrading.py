"""`regrade`: plays a run's stored replies on its tasks as they now are, with no model, into a new run."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from drillyard.core.errors import ContextOverflow, DrillyardError, TaskError, UsageError
from drillyard.core.files import write_atomic
from drillyard.core.progress import Progress, log
from drillyard.core.protocols import Env, Policy
from drillyard.core.records import Episode, Frozen, Message, Reply, Task
from drillyard.evaluate.evaluation import MAY_CHANGE, EvalSettings, with_fault_error
from drillyard.evaluate.report import Report, Score, summarise
from drillyard.policies.scripted import giving_up
from drillyard.rollout.many import for_each
from drillyard.rollout.run_folder import RunFolder, Slot
from drillyard.rollout.runners import Runner
from drillyard.rollout.task_sets import TaskSet, TaskSource, load_sources


class Change(Frozen):
    slot: Slot
    passed: tuple[bool, bool]
    """Before and after."""
    reward: tuple[float, float]


class Divergence(Frozen):
    slot: Slot
    turn: int
    """The first turn, from 1, after which the agent saw something else than it had. 0 is the opening."""


class RegradeReport(Report):
    changed: tuple[Change, ...]
    diverged: tuple[Divergence, ...]
    """The later replies of these episodes answered something else, so their new grades may not be the model's."""
    skipped: Mapping[str, str]
    """Why a task has episodes that were not played again."""


@dataclass(frozen=True)
class _Replay:
    stored: Episode
    is_oracle: bool

    @contextmanager
    def episode(self, env: Env, seed: int) -> Iterator[Policy]:
        replies = iter([turn.reply for turn in self.stored.turns])
        yield _Replayer(env, replies, self.stored.stop == "context", _reference(env) if self.is_oracle else None)


async def _reference(env: Env) -> AsyncIterator[str]:
    if solution := env.solution():
        with suppress(TaskError):  # it is not the one that is played, and may lose its way
            async for text in solution:
                yield text


@dataclass(frozen=True)
class _Replayer:
    env: Env
    replies: Iterator[Reply]
    ends_with_full_context: bool
    reference: AsyncIterator[str] | None
    """Kept in step for the files that it brings, which an oracle's stored replies may run. Its replies are not used."""

    async def reply(self, prompt: Sequence[Message], *, max_tokens: int, previous: Reply | None) -> Reply:
        if reply := next(self.replies, None):
            if self.reference:
                await anext(self.reference, None)
            return reply
        if self.ends_with_full_context:
            raise ContextOverflow("The stored episode ended here.")
        return giving_up(self.env, prompt)


def stored_settings(run: Path) -> dict[str, Any]:
    """Those of the run that an evaluation also has, by key. A model server's address is of no use to a replay."""
    header = RunFolder(run).header
    if header["kind"] not in ("eval", "train") or "harbor" in header["settings"]:
        raise DrillyardError(f"{run} is no run of `eval` or `train` in drillyard's own sandboxes. Pass one that is.")
    kept = EvalSettings.model_fields.keys() - {
        "base_url",
        "extra_body",
        "headers",
        "token_budget",
        "ray",
        "workers",
        "jobs",
    }
    return by_key({key: value for key, value in header["settings"].items() if key in kept})


def by_key(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With keys such as `limits.max_turns`, so that a change to one setting of a table leaves the others."""
    keys: dict[str, Any] = {}
    for name, value in settings.items():
        is_table = name in ("limits", "sandbox", "options") and isinstance(value, Mapping)
        keys |= {f"{name}.{key}": inner for key, inner in value.items()} if is_table else {name: value}
    return keys


def _world_of(task: Task) -> str:
    return str(task.spec["env"]) if task.servers else task.env


def stored_tasks(run: Path, paths: Sequence[str | Path] = ()) -> TaskSet:
    """The run's tasks as they now are. `paths` say where, and are read for the world that the run was played in."""
    if paths:
        worlds = set(map(_world_of, RunFolder(run).tasks().values()))
        env = worlds.pop() if len(worlds) == 1 else None
        return load_sources([TaskSource(path=str(path), env=env) for path in paths])
    if not (sources := RunFolder(run).header.get("provenance", {}).get("task_sources")):
        raise UsageError(f"{run} does not record where its tasks came from. Pass them, with --tasks PATH.")
    return load_sources([TaskSource(**source) for source in sources])


async def regrade(run: Path, tasks: TaskSet, settings: EvalSettings, out_dir: Path) -> RegradeReport:
    if out_dir.resolve() == run.resolve():
        raise UsageError("regrade writes a new run. Choose another --out-dir.")
    source, now = RunFolder(run), {task.id: task for task in tasks.tasks}
    skipped = {task.id: task.reason for task in tasks.unreadable}
    scores: list[Score] = []
    changed: list[Change] = []
    diverged: list[Divergence] = []

    # Read together, a training task and a held-out one with the same id are both SET/ID. The held-out set comes last.
    namesakes: defaultdict[str, list[Task]] = defaultdict(list)
    for task in tasks.tasks if source.header["kind"] == "train" else ():
        namesakes[task.id.removeprefix(f"{task.labels.get('set')}/")].append(task)

    def task_of(slot: Slot) -> Task | None:
        if slot.task in now or slot.task not in namesakes:
            return now.get(slot.task)
        return namesakes[slot.task][-1 if slot.phase == "eval" else 0]

    def playable() -> Iterator[tuple[Slot, Episode]]:
        for slot, stored in source.current_episodes():
            if not (stored.grade and (task := task_of(slot))):
                skipped.setdefault(slot.task, "It is not among the tasks." if stored.grade else "It had faults.")
            elif (played := _world_of(stored.task)) != _world_of(task):
                skipped.setdefault(slot.task, f"It was played in {played}, and is now of {_world_of(task)}.")
            else:
                yield slot.model_copy(update={"task": task.id, "digest": task.digest}), stored

    async def replay(job: tuple[Slot, Episode]) -> None:
        slot, stored = job
        episode = await runner.run(now[slot.task], _Replay(stored, settings.model == "oracle"), settings)
        new_run.save(slot, episode)
        scores.append(Score.of(episode))
        before, after = stored.grade, episode.grade
        if before and after and (before.passed, before.reward) != (after.passed, after.reward):
            changed.append(
                Change(slot=slot, passed=(before.passed, after.passed), reward=(before.reward, after.reward))
            )
        if after and (turn := _first_difference(stored, episode)) is not None:
            diverged.append(Divergence(slot=slot, turn=turn))
        progress.advance(f"{len(changed)} changed")

    saved = settings.model_dump(mode="json") | {"regraded_from": str(run.resolve())}
    progress = Progress("regrade", len(source.current_lines()))
    async with Runner() as runner:
        runner.check(tasks.tasks, settings)
        with RunFolder.writing(out_dir, "eval", saved, may_change=MAY_CHANGE) as new_run:
            new_run.record(tasks, model_revision=source.header.get("provenance", {}).get("model_revision"))
            await for_each(playable(), replay, jobs=settings.jobs)
            if not scores:
                raise DrillyardError(f"{run} has no graded episode of these tasks. Pass the right ones with --tasks.")
            for name, reason in skipped.items():
                log.warning("Leaving out episodes of %s. %s", name, reason)
            report = RegradeReport(
                **dict(with_fault_error(summarise(scores), settings)),
                changed=tuple(sorted(changed, key=_place)),
                diverged=tuple(sorted(diverged, key=_place)),
                skipped=skipped,
            )
            write_atomic(out_dir / "report.json", report.model_dump_json(indent=2))
    return report


def _place(entry: Change | Divergence) -> tuple[str, int, int, int]:
    return entry.slot.task, entry.slot.step, entry.slot.group, entry.slot.attempt


def _first_difference(stored: Episode, replayed: Episode) -> int | None:
    seen = [[episode.opening, *(turn.step.observation for turn in episode.turns)] for episode in (stored, replayed)]
    if seen[0] == seen[1]:
        return None if stored.stop == replayed.stop else len(stored.turns)
    return next((turn for turn, (old, new) in enumerate(zip(*seen, strict=False)) if old != new), min(map(len, seen)))
