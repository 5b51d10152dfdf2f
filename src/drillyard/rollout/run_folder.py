"""The folder of one run: its settings, tasks and episodes. docs/formats.md describes the files."""

import json
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import filelock

from drillyard.core.errors import DrillyardError
from drillyard.core.files import Journal, read_json, write_atomic
from drillyard.core.progress import log
from drillyard.core.records import Episode, Frozen, Task
from drillyard.core.text import seed_of
from drillyard.rollout.episode_lines import episode_of, stored
from drillyard.rollout.skimming import EpisodeLine, TaskLine, skimmed
from drillyard.rollout.task_sets import TaskSet

FORMAT = 2
_FORMER_DEFAULTS = {
    "limits.episode_timeout_s": 300,
    "sandbox.command_timeout_s": 30,
    "sandbox.memory_mb": 2048,
    "sandbox.disk_mb": 1024,
}
"""The first release stored these where the user gave none. Later ones store null, and leave them to each task."""
_ADDED_LATER: dict[str, Any] = {"protocol": "text", "top_p": 1.0, "stop": [], "reward": []} | dict.fromkeys(
    ("system_prompt", "agent_command", "agent_setup", "reasoning_effort", "limits.episode_tokens")
)
"""What a run of the first release had in place of these settings."""
STORED_IF_GIVEN = ("options.", "image_options.", "extra_body.", "chat_template_kwargs.", "agent_files.")


class Slot(Frozen):
    """An episode's place in a run. A later episode in the same slot replaces an earlier one."""

    task: str
    digest: str
    attempt: int
    phase: Literal["eval", "train"] = "eval"
    step: int = 0
    group: int = 0

    @classmethod
    def of(cls, task: Task, attempt: int, **place: Any) -> "Slot":
        return cls(task=task.id, digest=task.digest, attempt=attempt, **place)


class RunFolder:
    def __init__(self, path: Path) -> None:
        """Opens an existing run for reading. `RunFolder.writing` creates or continues one."""
        self.path = path
        if not (path / "run.json").is_file():
            refuse_seeds(path)
            raise DrillyardError(f"{path} is not a run folder. Pass the --out-dir of a run.")
        self.header: dict[str, Any] = read_json(path / "run.json")
        if not isinstance(self.header, dict) or self.header.get("format") not in (1, FORMAT):
            raise DrillyardError(f"{path} is in a format that this drillyard does not know. Upgrade drillyard.")
        self.metrics = Journal(path / "metrics.jsonl")
        self._episodes, self._tasks = Journal(path / "episodes.jsonl"), Journal(path / "tasks.jsonl")
        self._saved: dict[tuple[str, str], Mapping[str, str]] | None = None

    @classmethod
    @contextmanager
    def writing(
        cls, path: Path, kind: str, settings: Mapping[str, Any], *, may_change: Collection[str] = ()
    ) -> Iterator["RunFolder"]:
        """Lock the folder. If it holds a run, the settings must be the same, but for the keys in `may_change`."""
        header = {"format": FORMAT, "kind": kind, "settings": settings}
        try:
            path.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(path / ".lock").acquire(timeout=0.2)  # a viewer holds it for an instant
        except filelock.Timeout:
            raise DrillyardError(
                f"Another process is writing to {path}. Wait for it or choose another --out-dir."
            ) from None
        except OSError as error:
            raise DrillyardError(f"Cannot write to {path}: {error.strerror}. Choose another --out-dir.") from None
        with lock:
            if (path / "run.json").exists():
                _refuse_changes(path, earlier := cls(path).header, header, may_change)
                header = earlier | header
            elif any((path / name).exists() for name in ("episodes.jsonl", "metrics.jsonl", "tasks.jsonl", "model")):
                raise DrillyardError(f"{path} holds files that a run would write over. Choose another --out-dir.")
            write_atomic(path / "run.json", json.dumps(header, indent=2))
            yield cls(path)

    def record(self, tasks: TaskSet, **facts: Any) -> None:
        """Note what a report of the run must be able to name: the versions of drillyard, the model and the tasks."""
        hashes = {task.id: task.digest for task in tasks.tasks}
        write_atomic(self.path / "task-hashes.json", json.dumps(hashes, indent=0))
        # New labels apply to the episodes that are already here. A power cut may have torn the line of a task.
        played = {(line.slot["task"], line.slot["digest"]) for line in self.outcomes()} if tasks.tasks else set()
        for task in tasks.tasks:
            if (key := (task.id, task.digest)) in played and self._labels().get(key) != task.labels:
                self._save_task(task.digest, task)
        known = {
            "drillyard": version("drillyard"),
            "tasks_hash": f"{seed_of(*sorted(hashes.values())):016x}",
            "task_sources": [source.model_dump(exclude_none=True) for source in tasks.sources],
        }
        self.note(**known, **facts)

    def note(self, **facts: Any) -> None:
        self.header["provenance"] = self.header.get("provenance", {}) | facts
        write_atomic(self.path / "run.json", json.dumps(self.header, indent=2))

    def save(self, slot: Slot, episode: Episode) -> None:
        """The task is stored once, apart from its episodes."""
        if (slot.task, slot.digest) not in self._labels():
            self._save_task(slot.digest, episode.task)
        self._episodes.append({"slot": slot.model_dump(), "episode": stored(episode)})

    def _labels(self) -> dict[tuple[str, str], Mapping[str, str]]:
        if self._saved is None:
            self._saved = {(line.task.id, line.digest): line.task.labels for line in self.task_labels()}
        return self._saved

    def _save_task(self, digest: str, task: Task) -> None:
        self._tasks.append({"digest": digest, "task": task.model_dump(mode="json")})
        self._labels()[task.id, digest] = task.labels

    def tasks(self) -> dict[tuple[str, str], Task]:
        """By id and digest."""
        return {(line["task"]["id"], line["digest"]): Task(**line["task"]) for line in self._tasks}

    def episodes(self) -> Iterator[tuple[Slot, Episode]]:
        """In the order they ended, replaced ones included."""
        return ((slot, episode) for _, slot, episode in self.numbered_episodes())

    def numbered_episodes(self) -> Iterator[tuple[int, Slot, Episode]]:
        tasks, lost = self.tasks(), set()
        for number, line in enumerate(self._episodes):
            slot = Slot(**line["slot"])
            if (key := (slot.task, slot.digest)) not in tasks and key not in lost:
                tasks = self.tasks()  # the run may still be going
                if key not in tasks:
                    log.warning("%s has lost the task %s. Resume the run to mend it.", self._tasks.path, slot.task)
                    lost.add(key)
            if key in tasks:
                yield number, slot, episode_of(line, tasks[key])

    def outcomes(self) -> Iterator[EpisodeLine]:
        """As `episodes()`, but many times quicker."""
        return skimmed(self._episodes, EpisodeLine)

    def task_labels(self) -> Iterator[TaskLine]:
        return skimmed(self._tasks, TaskLine)

    @property
    def is_being_written(self) -> bool:
        try:
            import fcntl

            with (self.path / ".lock").open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except ImportError:  # on Windows, the file goes when its lock does
            return (self.path / ".lock").exists()
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    @cached_property
    def asked(self) -> dict[str, str | None] | None:
        """The tasks that an evaluation was last asked for, with their digests where the run has them."""
        if self.header["kind"] != "eval":
            return None
        if (hashes := self.path / "task-hashes.json").exists():
            return dict(read_json(hashes))
        report = self.path / "report.json"  # the first release kept no hashes
        return dict.fromkeys(read_json(report)["tasks"]) if report.exists() else None

    def place_of(self, slot: Mapping[str, Any]) -> tuple[str, int, str, int, int] | None:
        """Of the episodes that have one place, the last counts. Every figure of a run is made of those that count.

        An episode has no place if the evaluation was last run without its task, with another version of the task, or
        with fewer attempts.
        """
        settings = self.header["settings"]
        if self.asked is not None and self.asked.get(slot["task"], "") not in (None, slot["digest"]):
            return None
        if "regraded_from" not in settings and slot["attempt"] >= settings.get("num_solutions", math.inf):
            return None
        return slot["task"], slot["attempt"], slot["phase"], slot["step"], slot["group"]

    def current_lines(self) -> set[int]:
        """The numbers of the episodes that count."""
        places = {self.place_of(line.slot): at for at, line in enumerate(self.outcomes())}
        return {at for place, at in places.items() if place}

    def current_episodes(self) -> Iterator[tuple[Slot, Episode]]:
        current = self.current_lines()
        return ((slot, episode) for number, slot, episode in self.numbered_episodes() if number in current)


def refuse_seeds(path: Path) -> None:
    if first := min(path.glob("seed-*/run.json"), default=None):
        raise DrillyardError(f"{path} holds a run for each of several seeds. Pass one, such as {first.parent}.")


def _refuse_changes(path: Path, old: Mapping[str, Any], new: Mapping[str, Any], may_change: Collection[str]) -> None:
    if old["kind"] != new["kind"]:
        raise DrillyardError(f"{path} holds a run of `{old['kind']}`. Choose another --out-dir.")
    before, after = dict(flat(old["settings"])), dict(flat(new["settings"]))
    # A setting that only one side has was added by a later release. Options are stored only when given.
    options = {key for key in before | after if key.startswith(STORED_IF_GIVEN)}
    before = {key: value for key, value in _ADDED_LATER.items() if key in after} | before
    options |= {key for key in before | after if key.startswith("weights.")}
    for key in sorted(before.keys() & after.keys() | options):
        if key in _FORMER_DEFAULTS and (before[key], after[key]) == (_FORMER_DEFAULTS[key], None):
            continue
        if key not in may_change and before.get(key) != after.get(key):
            raise DrillyardError(
                f"{path} was run with {key} = {before.get(key)!r:.200}, not {after.get(key)!r:.200}. "
                "Repeat its settings to resume it, or choose another --out-dir."
            )


def flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
