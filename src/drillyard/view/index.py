"""A table of a run's episodes: a few facts about each, and where in the file it lies. Episodes are read on demand."""

import json
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from drillyard.core.records import Episode, Task
from drillyard.evaluate.failures import failure_kinds
from drillyard.rollout.run_folder import Slot

LABELS = ("env", "family", "category", "difficulty")
FILTERS = ("phase", "step", "grp", "task", "result", "stop", *LABELS)
PHASES = ("reset", "policy", "step", "grade")
_SLOT = "phase, step, grp, task, digest, attempt"
_SCHEMA = f"""
create table tasks (task, digest, offset, {", ".join(LABELS)}, primary key (task, digest));
create table episodes (offset integer primary key, phase, step integer, grp integer, task, digest, attempt, result,
    reward, stop, turns, failures, {", ".join(f"{phase}_s" for phase in PHASES)}, unique ({_SLOT}));
create table credit (offset, {_SLOT}, primary key ({_SLOT}));
create view labelled as select episodes.*, {", ".join(LABELS)} from episodes left join tasks using (task, digest);
"""
_NO_TASK = Task(id="", env="", spec={})
_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class StoredEpisode:
    slot: Slot
    episode: Episode
    credit: list[dict[str, list[Any]]]
    """For each turn, if the episode was trained on: `tokens` and `advantages`."""


class Index:
    """Safe to use from several threads. A later episode in a slot replaces the earlier one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._db = sqlite3.connect("", check_same_thread=False)  # private, and spills to disk when it grows
        self._db.row_factory = sqlite3.Row
        self._db.executescript(_SCHEMA)
        self._lock = threading.Lock()
        self._read = dict.fromkeys(("tasks", "episodes", "credit"), 0)
        self.damaged = 0
        """How many lines could not be read."""

    def advance(self) -> bool:
        """Take in about a MiB more of each file. False if there was nothing new."""
        with self._lock:
            before = dict(self._read)
            for name, add in (("tasks", self._add_task), ("episodes", self._add_episode), ("credit", self._add_credit)):
                for offset, line in self._new_lines(name):
                    try:
                        add(offset, json.loads(line))
                    except (ValueError, LookupError, TypeError, RecursionError, OverflowError, sqlite3.Error):
                        self.damaged += bool(line.strip())
            return self._read != before

    @property
    def progress(self) -> float:
        path = self._folder / "episodes.jsonl"
        size = path.stat().st_size if path.exists() else 0
        return 1.0 if size - self._read["episodes"] < _CHUNK_BYTES else self._read["episodes"] / size

    @property
    def version(self) -> int:
        return sum(self._read.values())

    def query(self, select: str, filters: Mapping[str, Any], rest: str = "") -> list[sqlite3.Row]:
        """`select` and `rest` are SQL of ours. `filters` may come from a user."""
        terms = {f"{name} = ?": filters[name] for name in FILTERS if name in filters}
        if "failure" in filters:
            terms["instr(failures, ?)"] = filters["failure"]
        if "after" in filters:
            terms["offset > cast(? as integer)"] = filters["after"]
        return self._ask(f"select {select} from labelled where {' and '.join(terms) or 1} {rest}", *terms.values())

    def search(self, filters: Mapping[str, Any], limit: int) -> list[sqlite3.Row]:
        """The first episodes that match. The filter `q` is looked for in all that was said, seen and found."""
        if not (words := filters.get("q", "").casefold()):
            return self.query("*", filters, f"order by offset limit {limit}")
        hits: list[sqlite3.Row] = []
        while len(hits) < limit and (rows := self.query("*", filters, "order by offset limit 500")):
            for row in rows:
                texts = _texts(self._line("episodes", row["offset"])["episode"])
                if any(words in text.casefold() for text in (row["task"], *texts)):
                    hits.append(row)
            filters = {**filters, "after": rows[-1]["offset"]}
        return hits[:limit]

    def episode(self, offset: int) -> StoredEpisode | None:
        if not (rows := self._ask(f"select {_SLOT} from episodes where offset = ?", offset)):
            return None
        line = self._line("episodes", offset)
        slot = Slot(**line["slot"])
        tasks = self._ask("select offset from tasks where task = ? and digest = ?", slot.task, slot.digest)
        credit = self._ask(f"select offset from credit where ({_SLOT}) = (?, ?, ?, ?, ?, ?)", *rows[0])
        task = self._line("tasks", tasks[0][0])["task"] if tasks else _NO_TASK
        episode = Episode.model_validate({**line["episode"], "task": task})
        return StoredEpisode(slot, episode, self._line("credit", credit[0][0])["turns"] if credit else [])

    def _ask(self, sql: str, *values: Any) -> list[sqlite3.Row]:
        with self._lock:
            return self._db.execute(sql, values).fetchall()

    def _line(self, name: str, offset: int) -> Any:
        with (self._folder / f"{name}.jsonl").open("rb") as file:
            file.seek(offset)
            return json.loads(file.readline())

    def _new_lines(self, name: str) -> Iterator[tuple[int, bytes]]:
        if not (path := self._folder / f"{name}.jsonl").exists():
            return
        with path.open("rb") as file:
            file.seek(self._read[name])
            for line in file.readlines(_CHUNK_BYTES):
                if line.endswith(b"\n"):  # or else it is still being written
                    yield self._read[name], line
                    self._read[name] += len(line)

    def _insert(self, table: str, *values: Any) -> None:
        self._db.execute(f"insert or replace into {table} values ({', '.join('?' * len(values))})", values)

    def _add_task(self, offset: int, line: Any) -> None:
        labels = {**line["task"]["labels"], "env": line["task"]["env"]}
        self._insert("tasks", line["task"]["id"], line["digest"], offset, *map(labels.get, LABELS))

    def _add_episode(self, offset: int, line: Any) -> None:
        episode = Episode.model_validate({**line["episode"], "task": _NO_TASK})
        grade = episode.grade
        result = ("passed" if grade.passed else "failed", grade.reward) if grade else ("fault", None)
        facts = episode.stop, len(episode.turns), " ".join(failure_kinds(episode))
        self._insert("episodes", offset, *_key(line["slot"]), *result, *facts, *map(episode.seconds.get, PHASES))

    def _add_credit(self, offset: int, line: Any) -> None:
        self._insert("credit", offset, *_key(line["slot"]))


def _key(slot: Mapping[str, Any]) -> list[Any]:
    return [slot[name] for name in ("phase", "step", "group", "task", "digest", "attempt")]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            if key in ("text", "evidence", "error") and isinstance(inner, str):
                yield inner
            elif key != "tokens":
                yield from _texts(inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _texts(inner)
