"""How a run under an engine gets the episodes and metrics of one of ours.

An engine's processes may be on several machines, where appends to one file would collide. So each writes to a file of
its own in `incoming/`, and the process that launched the engine, which holds the run's lock, moves what it finds there
into the run's files.
"""

import json
import math
import os
import shutil
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any
from uuid import uuid4

from drillyard.core.files import Journal, write_atomic
from drillyard.core.records import Episode, Task
from drillyard.evaluate.report import Score, summarise
from drillyard.rollout.episode_lines import episode_of, stored
from drillyard.rollout.run_folder import RunFolder, Slot
from drillyard.train.figures import Figures, describe, evaluation_line

RUN_KEY = "drillyard.run"
"""The key by which an entry point learns the run folder. The engine never reads it."""
_INCOMING = "incoming"
_appending = threading.Lock()


def is_held_out(row: Mapping[str, Any]) -> bool:
    return bool(row["extra_info"]["split"] == "validation")


def record_episode(run: str | None, row: Mapping[str, Any], step: int, episode: Episode) -> None:
    """A training episode's step is the one that it is for. A held-out one's is the last that was taken."""
    phase = "eval" if is_held_out(row) else "train"
    _append(
        run,
        {"phase": phase, "step": int(step), "task": episode.task.model_dump(mode="json"), "episode": stored(episode)},
    )


def record_step(run: str | None, step: int, metrics: Mapping[str, Any], names: Mapping[str, str]) -> None:
    """Keeps the engine's numbers under `engine/`. `names` says which of them are metrics of ours too."""
    own = {key: float(value) for key, value in metrics.items() if isinstance(value, Real) and math.isfinite(value)}
    shared = {name: own[key] for name, key in names.items() if key in own}
    _append(run, {"step": step, "metrics": shared | {f"engine/{key}": value for key, value in own.items()}})


def _append(run: str | None, line: Mapping[str, Any]) -> None:
    if run:
        with _appending:
            _own_file(run, os.getpid()).append(line)


@cache
def _own_file(run: str, pid: int) -> Journal:
    (folder := Path(run, _INCOMING)).mkdir(exist_ok=True)
    return Journal(folder / f"{pid}-{uuid4().hex}.jsonl")


class Collector:
    """Lines of different files come in any order, so a step's figures are worked out again whenever it gains one."""

    def __init__(self, run: RunFolder, training: Sequence[Task], held_out: int) -> None:
        self._run, self._held_out = run, held_out
        self._groups = {task.id: index for index, task in enumerate(training)}
        self._evaluations_file = Journal(run.path / "evaluations.jsonl")
        self._metrics = {line["step"]: line for line in run.metrics}
        self._evaluations = {line["step"]: line for line in self._evaluations_file}
        self._offsets: Counter[Path] = Counter()
        self._attempts: Counter[tuple[str, int, str]] = Counter()
        self._figures: defaultdict[int, defaultdict[str, list[Figures]]] = defaultdict(lambda: defaultdict(list))
        self._scores: defaultdict[int, list[Score]] = defaultdict(list)
        self._reported: dict[int, dict[str, float]] = {}
        self.faults_in_a_row: list[str] = []
        """The errors of the latest episodes, back to the last one that was graded."""

    def collect(self) -> None:
        steps = set()
        for line in self._new_lines():
            steps.add(step := line["step"])
            if "metrics" not in line:
                self._keep(line["phase"], step, episode_of(line, Task(**line["task"])))
            elif step:
                if not self._reported:  # the engine resumed here, and takes the later steps again
                    self._metrics = {at: old for at, old in self._metrics.items() if at < step}
                    self._evaluations = {at: old for at, old in self._evaluations.items() if at < step}
                    steps |= self._scores.keys()
                self._reported[step] = line["metrics"]
        for step in steps:
            self._work_out(step)
        for journal, lines in ((self._run.metrics, self._metrics), (self._evaluations_file, self._evaluations)):
            if steps:
                write_atomic(journal.path, "".join(f"{json.dumps(line)}\n" for _, line in sorted(lines.items())))

    def _new_lines(self) -> Iterator[dict[str, Any]]:
        for path in sorted((self._run.path / _INCOMING).glob("*.jsonl")):
            with path.open("rb") as file:
                file.seek(self._offsets[path])
                while (line := file.readline()).endswith(b"\n"):
                    self._offsets[path] += len(line)
                    yield json.loads(line)

    def _keep(self, phase: str, step: int, episode: Episode) -> None:
        task, score = episode.task, Score.of(episode)
        self.faults_in_a_row = [] if score.fault is None else [*self.faults_in_a_row, score.fault]
        group = self._groups.get(task.id, 0) if phase == "train" else 0
        self._run.save(
            Slot.of(task, self._attempts[phase, step, task.id], phase=phase, step=step, group=group), episode
        )
        self._attempts[phase, step, task.id] += 1
        if phase == "train":
            self._figures[step][task.id].append(Figures.of(episode))
        else:
            self._scores[step].append(score)

    def _work_out(self, step: int) -> None:
        scores = self._scores[step]
        # An engine may leave out the held-out tasks that do not fill a batch, and it reports after it has evaluated.
        if scores and (step in self._reported or len({score.task for score in scores}) >= self._held_out):
            self._evaluations[step] = evaluation_line(step, summarise(scores), None if step else "base")
        if step in self._reported:
            line = {"step": step, **describe(list(self._figures[step].values())), **self._reported[step]}
            self._metrics[step] = line
        if step in self._metrics and step in self._evaluations:
            self._metrics[step]["eval_pass_rate"] = self._evaluations[step]["pass_rate"]


@contextmanager
def collecting(run: RunFolder, training: Sequence[Task], held_out: int) -> Iterator[Collector]:
    """Call `collect` while the engine runs. It is called once more at the end, however that comes."""
    if (run.path / _INCOMING).exists():  # the last launch was killed
        Collector(run, training, held_out).collect()
        shutil.rmtree(run.path / _INCOMING)
    collector = Collector(run, training, held_out)
    try:
        yield collector
    finally:
        collector.collect()
        shutil.rmtree(run.path / _INCOMING, ignore_errors=True)
