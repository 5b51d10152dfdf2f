"""Finds the evaluation that a name such as `runs/seeds` or `runs/train:20` means, and reads how each task went."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from drillyard.core.errors import DrillyardError
from drillyard.core.files import Journal
from drillyard.rollout.run_folder import RunFolder

Scope = dict[str, Any]
"""The values of `Slot` that select an evaluation's episodes from those of its run."""


@dataclass(frozen=True, slots=True)
class TaskResult:
    digest: str
    labels: Mapping[str, str]
    passed: int
    graded: int


@dataclass(frozen=True)
class Results:
    folder: RunFolder
    tasks: Mapping[str, TaskResult]


@dataclass(frozen=True)
class Side:
    """One side of a comparison: an evaluation, or one for each of several seeds."""

    name: str
    seeds: Sequence[Results]


def seed_folders(path: Path) -> list[Path]:
    return sorted((file.parent for file in path.glob("seed-*/run.json")), key=lambda p: (len(p.name), p.name))


def split_name(name: str) -> tuple[Path, str]:
    """The folder, and which of a training run's evaluations is meant."""
    folder, colon, which = name.rpartition(":")
    return (Path(folder), which) if colon and not Path(name).exists() and Path(folder).is_dir() else (Path(name), "")


def held_out_scopes(folder: RunFolder) -> dict[str, Scope]:
    """A training run's finished evaluations in order, by their step. The model before a warm start is `base`."""
    scopes: dict[str, Scope] = {}
    for line in Journal(folder.path / "evaluations.jsonl"):
        scope = {"phase": "eval", "step": line["step"], "group": int(line.get("label") == "warm start")}
        if not (scopes or line["step"]):
            scopes["base"] = scope
        scopes[str(line["step"])] = scope
    return scopes


def scope_of(folder: RunFolder, which: str = "") -> Scope:
    if (kind := folder.header["kind"]) == "eval" and not which:
        return {}
    if not kind.startswith("train"):
        advice = f"Leave out `:{which}`" if kind == "eval" else "Pass a run of `eval` or `train`"
        raise DrillyardError(f"{folder.path} is a run of `{kind}`. {advice}.")
    if not (scopes := held_out_scopes(folder)):
        raise DrillyardError(
            f"{folder.path} has no evaluation on held-out tasks. Run `drillyard eval TASKS --model {folder.path} "
            "--out-dir DIR` and compare that."
        )
    if which and which not in scopes:
        raise DrillyardError(f"{folder.path} has no evaluation {which!r}. Choose from: {', '.join(scopes)}.")
    return scopes[which or next(reversed(scopes))]


def read_side(name: str) -> Side:
    path, which = split_name(name)
    folders = [path] if (path / "run.json").exists() else seed_folders(path) or [path]
    return Side(name, [_read(folder, scope_of(folder, which)) for folder in map(RunFolder, folders)])


def _read(folder: RunFolder, scope: Scope) -> Results:
    last = {}
    for line in folder.outcomes():
        slot = line.slot
        if (place := folder.place_of(slot)) and scope.items() <= slot.items():
            last[place] = slot["task"], slot["digest"], line.episode.outcome.passed
    digests = {task: digest for task, digest, _ in last.values()}
    outcomes: defaultdict[str, list[bool | None]] = defaultdict(list)
    for task, _, passed in last.values():
        outcomes[task].append(passed)
    tasks = {}
    for stored in folder.task_labels():
        if digests.get(name := stored.task.id) == stored.digest:
            labels, own = {**stored.task.labels, "world": stored.task.env}, outcomes[name]
            tasks[name] = TaskResult(stored.own_digest, labels, own.count(True), len(own) - own.count(None))
    return Results(folder, tasks)
